import os
import threading

import pytest
import transformers
from hypothesis import HealthCheck, settings

from tests import tiny
from tests.harness.server import GPT2, SMOL, UNCACHED, VLM, Server
from tokenglass.runtime.base import config
from tokenglass.runtime.layers.lens import Lens
from tokenglass.runtime.models.catalogue import Entry
from tokenglass.service.services import services
from tokenglass.service.startup import start

settings.register_profile(
    "quick", derandomize=True, deadline=None, max_examples=60, suppress_health_check=list(HealthCheck), database=None
)
settings.load_profile("quick")
transformers.logging.disable_progress_bar()
Server.forks = True


def pytest_addoption(parser):
    parser.addoption("--firefox", action="store_true", help="drive Firefox in place of Chromium")


@pytest.hookimpl(tryfirst=True)  # before xdist reads the groups
def pytest_collection_modifyitems(items):
    """One worker takes all that needs the real models' server, and a file's other tests stay together.

    The long groups go first, so that the workers end together.
    """
    for item in items:
        item.add_marker(pytest.mark.xdist_group("server" if "server" in item.fixturenames else item.path.stem))
    items.sort(key=lambda item: ("server" not in item.fixturenames, item.path.parent.name not in ("browser", "tests")))


@pytest.fixture(scope="session")
def folders(tmp_path_factory):
    root = tmp_path_factory.mktemp("models")
    return {name: tiny.save(*build(), root / name) for name, build in tiny.ARCHITECTURES.items()}


@pytest.fixture(scope="session", autouse=True)
def _catalogue(folders, tmp_path_factory):
    """In this process: every tiny model under its family's name, then the real ones, all on the CPU."""
    scratch = tmp_path_factory.mktemp("app")
    sources = {"llama": folders["llama"]} | folders | {name: name for name in (SMOL, GPT2, VLM)}
    tables = (f"[[models]]\nid = '{name}'\nsource = '{source}'\ndevice = 'cpu'\n" for name, source in sources.items())
    (scratch / "config.toml").write_text("open_models = false\nwork = ''\nlenses = ''\n" + "".join(tables))
    for name in [name for name in os.environ if name.startswith("TOKENGLASS_")]:
        del os.environ[name]
    os.environ["GRADIO_TEMP_DIR"] = str(scratch / "uploads")
    start(config.load_config(str(scratch / "config.toml")))


@pytest.fixture(autouse=True)
def _no_cached_results():
    """Otherwise a test that repeats a request would compare a result with itself."""
    services.cache.forget_jobs()
    services.prefixes.forget()
    services.store.drop(lambda record: isinstance(record, Lens))


@pytest.fixture
def limit(monkeypatch):
    return lambda **values: [monkeypatch.setattr(services.limits, name, value) for name, value in values.items()]


@pytest.fixture
def offer(monkeypatch):
    """Adds a model to the catalogue for one test."""

    def add(name, source, **options):
        spec = config.ModelSpec(id=name, source=str(source), **{"device": "cpu"} | options)
        monkeypatch.setitem(services.catalogue._entries, name, Entry(spec))
        return name

    return add


@pytest.fixture
def lens_folder(monkeypatch, tmp_path):
    monkeypatch.setattr(services.config, "lenses", str(tmp_path / "lenses"))
    return tmp_path / "lenses"


@pytest.fixture
def gate():
    """An event for holding up a job, which is set at the latest when the test ends."""
    event = threading.Event()
    yield event
    event.set()


@pytest.fixture(scope="session")
def browser(request):
    from tests.harness.browser import chromium, firefox  # here, so that `make gpu-check` needs no Playwright

    with firefox() if request.config.getoption("firefox") else chromium() as launched:
        yield launched


@pytest.fixture(scope="session")
def server(folders):
    config = "[limits]\npost_card_kb = 12\npost_card_seconds = 8"  # enough for a short text's single clicks
    with Server([SMOL, GPT2, folders["qwen3_5_moe"]], config=config, python=UNCACHED) as running:
        yield running


@pytest.fixture(scope="session")
def tiny_server(folders):
    """Quick enough for many presses: a model that only reads, and one that also sees."""
    with Server([folders["llama"], folders["gemma3"]], python=UNCACHED, PASS_SECONDS="0.015") as running:
        yield running


@pytest.fixture
def tiny_visitor(browser, tiny_server):
    """In Chat, for a test that needs no real model's numbers."""
    from tests.harness.browser import Visitor

    with Visitor(browser, tiny_server.url) as visitor:
        yield visitor.at("chat")
