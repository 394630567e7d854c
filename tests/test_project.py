"""The layout, the docs, and the ways to install and deploy."""

import ast
import functools
import gc
import graphlib
import json
import os
import re
import shutil
import site
import socket
import subprocess
import sys
import tomllib
from pathlib import Path
from unittest import mock

import httpx2
import pytest
import transformers
from huggingface_hub import RepoCard, errors
from packaging.requirements import Requirement
from playwright.sync_api import expect

from scripts import deploy
from tests.harness.browser import TABS, Visitor
from tests.harness.server import ROOT, Server
from tokenglass.runtime.base.config import Config
from tokenglass.runtime.base.limits import Limits
from tokenglass.runtime.base.schema import parse
from tokenglass.service.services import services
from tokenglass.ui import page
from tokenglass.ui.api import ENDPOINTS
from tokenglass.ui.command import main

REQUIREMENTS = {
    requirement.name: requirement for requirement in map(Requirement, (ROOT / "requirements.txt").read_text().split())
}
# Each layer imports only those before it, and so does each folder or file within a layer.
ORDER = {
    "runtime": "base text requests serving models interventions adapters tools generation attention layers "
    "causes steering changes",
    "rl": "budget parquet regular_csv tabbed tables conversations episodes objectives rewards settings presets "
    "advantages group batch scoring critics rollouts learner algorithms requests preview problems logs training "
    "changes export",
    "service": "services startup replaying gpu stored loans followed lookup prompts lenses lens trying chatting "
    "inspecting explaining steering inside pairs comparing together grouping rescoring learning training",
    "ui": "server framework viewer tabs sharing posts bar api opening page python report command",
}
ORDER = {package: names.split() for package, names in ORDER.items()}
SOURCES = [path for layer in ORDER for path in (ROOT / layer).rglob("*.py") if path.parent.name != "templates"]


def modules(path):
    """Each imported name with its whole path."""
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def imports(path):
    return {module.split(".")[0] for module in modules(path)}


def blocks(name, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / name).read_text(), re.DOTALL)


def own_modules(path):
    return [module.split(".")[1:] for module in modules(path) if module.startswith("tokenglass.")]


def test_imports_run_one_way():
    layers = list(ORDER)
    for path in SOURCES:
        layer = path.relative_to(ROOT).parts[0]
        assert {names[0] for names in own_modules(path)} <= set(layers[: layers.index(layer) + 1]), path
        assert not imports(path) & {"app", "tests", "bench", *layers, *(["gradio"] if layer != "ui" else [])}, path
    assert [path.relative_to(ROOT) for path in SOURCES if "spaces" in imports(path)] == [Path("service/gpu.py")]
    assert sum(path.read_text().count("@spaces.GPU") for path in SOURCES) == 1


@pytest.mark.parametrize("package", ORDER)
def test_folders_import_only_those_before_them(package):
    order = ORDER[package]
    for path in (ROOT / package).rglob("*.py"):
        name = path.relative_to(ROOT / package).parts[0].removesuffix(".py")
        if name != "__init__":
            used = {names[1] for names in own_modules(path) if names[0] == package}
            assert used <= set(order[: order.index(name) + 1]), path


def test_no_files_import_each_other_in_a_circle():
    def file_of(names):
        candidates = (ROOT.joinpath(*names[:size]).with_suffix(".py") for size in range(len(names), 0, -1))
        return next((path for path in candidates if path.exists()), None)

    graph = {path: set(filter(None, map(file_of, own_modules(path)))) for path in SOURCES}
    assert len(list(graphlib.TopologicalSorter(graph).static_order())) == len(SOURCES)


def test_importing_builds_nothing():
    code = (
        "import tokenglass.ui.page; from tokenglass.service.services import services;"
        "from transformers import AttentionInterface;"
        "print(vars(services), [name for name in AttentionInterface() if 'tokenglass' in name])"
    )
    environment = os.environ | {"TOKENGLASS_CONFIG": "missing.toml"}
    printed = subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, env=environment, text=True)
    assert printed == "{} []\n"


def test_the_map_has_every_folder_and_names_only_files_that_exist():
    text = (ROOT / "docs/architecture.md").read_text()
    folders = {f"{path.parent.relative_to(ROOT)}/" for path in SOURCES if path.parts[-3] != "tabs"}
    assert [folder for folder in folders if f"| `{folder}` |" not in text] == []
    assert [
        name for name in re.findall(r"`([\w/]+\.(?:py|js))`", text) if "/" in name and not (ROOT / name).exists()
    ] == []


def test_all_that_is_imported_is_required():
    used = set().union(*map(imports, SOURCES)) - sys.stdlib_module_names - {"tokenglass"}
    used.remove("peft")  # only for a model that its user has made with it
    assert {
        {
            "PIL": "pillow",
            "google": "protobuf",
            "re2": "google-re2",
            "pydantic_core": "pydantic",
            "markdown_it": "markdown-it-py",
        }.get(name, name.replace("mdit_py_", "mdit-py-"))
        for name in used
    } <= set(REQUIREMENTS)


def test_the_browser_never_parses_text_as_html():
    for path in (ROOT / "assets").rglob("*.js"):
        assert not re.search(r"innerHTML|insertAdjacentHTML|document\.write|eval\(", path.read_text()), path


def test_the_front_matter_fits_the_requirements():
    card = RepoCard((ROOT / "README.md").read_text()).data
    assert (card["sdk"], card["python_version"], card["app_file"]) == ("gradio", "3.12.12", "app.py")
    assert card["sdk_version"] in REQUIREMENTS["gradio"].specifier
    assert len(card["short_description"]) <= 60
    assert not REQUIREMENTS["spaces"].specifier


def test_the_docs_name_every_endpoint_and_limit():
    assert set(re.findall(r"`/(\w+)`", (ROOT / "docs/api.md").read_text())) == set(ENDPOINTS)
    assert set(Limits.model_fields) <= set(re.findall(r"`(\w+)`", (ROOT / "docs/configuration.md").read_text()))
    assert parse(Config, tomllib.loads(blocks("configuration.md", "toml")[0])).models[0].id == "mine"


def test_the_api_examples_run(server, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    exec("\n".join(blocks("api.md", "python")).replace("http://127.0.0.1:7860/", server.url), {})
    assert " Paris" in capsys.readouterr().out


def test_what_is_deployed_starts_as_a_space(tmp_path, folders):
    with mock.patch.object(deploy, "HfApi", autospec=True) as hub:
        upload = hub.return_value.upload_folder
        upload.side_effect = lambda folder_path, **_: shutil.copytree(folder_path, tmp_path, dirs_exist_ok=True)
        deploy.main(["owner/name"])
    assert hub.return_value.create_repo.call_args.kwargs["space_hardware"] == "zero-a10g"
    pins = (tmp_path / "requirements.txt").read_text().split()
    assert f"transformers=={transformers.__version__}" in pins
    assert {"spaces", "torch>=2.8"} <= set(pins)
    assert RepoCard.load(tmp_path / "README.md").data["preload_from_hub"][0].startswith("Qwen/Qwen3.5-2B *.json,")
    assert not (tmp_path / "tests").exists()
    with Server([folders["llama"]], command=[sys.executable, "app.py"], cwd=tmp_path, SPACE_ID="owner/name") as space:
        assert not space.call("status")["open_models"]
        assert space.call("chat", text="Hi", max_new_tokens=2)["tokens"]


@pytest.mark.parametrize(("status", "advice"), [(401, "hf auth login"), (402, "paid plan"), (403, "may not write")])
def test_the_hubs_refusal_to_deploy_is_explained(status, advice):
    response = httpx2.Response(status, request=httpx2.Request("POST", "http://127.0.0.1/"))
    with (
        mock.patch.object(deploy, "HfApi") as hub,
        pytest.raises(SystemExit, match=f"(?s){status}.*its reason.*{advice}"),
    ):
        hub.return_value.create_repo.side_effect = errors.HfHubHTTPError("its reason", response=response)
        deploy.main(["owner/name"])


def test_the_gpu_check_runs_without_gradio_a_browser_or_the_optional_classes():
    code = """
import sys
sys.modules.update(dict.fromkeys(["gradio", "gradio_client", "playwright"]))
from transformers import cache_utils, modeling_layers
del cache_utils.MtpCache, modeling_layers.MtpModel
import tests.conftest, tests.runtime.test_cuda, bench.gpu_check
bench.gpu_check.main(tests=False)
"""
    printed = subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, env=os.environ | {"HF_HUB_OFFLINE": "1"})
    assert printed.count(b"s requested") >= 7


@pytest.mark.parametrize(
    ("has_gpu", "is_available", "attempts"), [(False, True, 1), (False, False, 1), (True, True, 0)]
)
@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere the usual torch has no CUDA libraries")
def test_the_cpu_build_of_torch_is_tried_only_without_a_gpu(has_gpu, is_available, attempts, tmp_path):
    python = (
        f'echo "$@" >> {tmp_path}/calls; case "$*" in *import*) exit 1;; *backend*) exit {int(not is_available)};; esac'
    )
    for name, body in (("python", python), ("nvidia-smi", f"exit {int(not has_gpu)}")):
        (tmp_path / name).write_text(f"#!/bin/sh\n{body}\n")
        (tmp_path / name).chmod(0o755)
    (tmp_path / "calls").touch()
    environment = os.environ | {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    printed = subprocess.check_output(["sh", ROOT / "scripts/cpu_torch.sh", tmp_path / "python"], env=environment)
    assert (tmp_path / "calls").read_text().count("--torch-backend cpu") == attempts
    assert (b"usual one" in printed) == (not is_available)


def install(source, folder):
    def run(*command, cwd=folder):
        subprocess.run(command, cwd=cwd, check=True, capture_output=True)

    untracked = shutil.ignore_patterns(".*", "__pycache__", "build", "node_modules")
    checkout = shutil.copytree(ROOT, folder / "checkout", ignore=untracked)
    if source == "wheel":
        run(sys.executable, "-m", "build", "--wheel", "--no-isolation", cwd=checkout)
        target = next((checkout / "dist").glob("*.whl"))
    else:
        run("git", "init", cwd=checkout)
        run("git", "add", ".", cwd=checkout)
        run("git", "-c", "user.name=test", "-c", "user.email=test@localhost", "commit", "-m", "All", cwd=checkout)
        target = f"git+{checkout.as_uri()}"
    # An environment of its own, which borrows this one's packages rather than install torch again.
    run(sys.executable, "-m", "venv", "--without-pip", "env")
    (next(folder.glob("env/lib/*/site-packages")) / "borrowed.pth").write_text("\n".join(site.getsitepackages()))
    run(folder / "env/bin/python", "-m", "pip", "install", "--no-deps", "--no-build-isolation", target)
    shutil.rmtree(checkout)
    installed = {path.name.partition("-")[0] for path in folder.glob("env/lib/*/site-packages/*")}
    assert installed == {"tokenglass", "borrowed.pth"}
    return folder / "env/bin"


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """The folder of commands in an environment that has the package, from a wheel or from git."""
    return functools.cache(lambda source: install(source, tmp_path_factory.mktemp(source)))


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_installed_command_serves_every_tab(source, installed, tmp_path, folders, browser):
    for name in ORDER:  # a user's own folders of the same names
        (tmp_path / name).mkdir()
        (tmp_path / name / "__init__.py").write_text("raise ImportError")

    (tmp_path / "own.toml").write_text("[limits]\nbeams = 3")
    command = [installed(source) / "tokenglass", "--model", folders["llama"], "--config", "own.toml"]
    server = Server(
        [], command=command, cwd=tmp_path, GRADIO_SERVER_PORT="1", GRADIO_SERVER_NAME="127.0.0.2", PYTHONPATH="."
    )
    command += ["--host", "127.0.0.1", "--port", str(server.port)]
    with server, Visitor(browser, server.url) as visitor:
        assert server.call("status")["limits"]["beams"] == 3
        for title in TABS:
            picture = ".tg-strip" if title in ("Chat", "GRPO") else ".main-svg, .tg-heads, .tg-graph svg, .tg-bars"
            expect(visitor.open(title).panel.locator(picture).first).to_be_visible()


def test_the_notebook_runs_from_the_wheel_and_shows_with_no_kernel(installed, tmp_path, folders, browser):
    notebook = json.loads((ROOT / "examples/own_model.ipynb").read_text())
    cells = [cell for cell in notebook["cells"] if cell["cell_type"] == "code"]
    assert not any(cell["outputs"] for cell in cells)
    cells[0]["source"] = f"import tokenglass; assert '/env/lib/' in tokenglass.__file__; MODEL = '{folders['llama']}'"
    (tmp_path / "own.ipynb").write_text(json.dumps(notebook))
    command = [installed("wheel") / "python", "-m", "nbconvert", "--execute", "--to=html", "--template=basic"]
    own = {name: str(tmp_path / "settings") for name in ("JUPYTER_DATA_DIR", "JUPYTER_CONFIG_DIR", "IPYTHONDIR")}
    own |= {"PYTHONPATH": "", "JUPYTER_PATH": f"{sys.prefix}/share/jupyter"}  # which has nbconvert's templates
    subprocess.run([*command, "own.ipynb"], cwd=tmp_path, env=os.environ | own, check=True)

    with browser.new_context(java_script_enabled=False, offline=True) as context:
        requests = []
        context.on("request", lambda request: requests.append(request.url))
        shown = context.new_page()
        shown.set_content((tmp_path / "own.html").read_text())
        cards = shown.locator(".tokenglass")
        expect(cards).to_contain_text(["less likely", "of its attention", "add up to", "Samples of step 4", "nats"])
        pictures = cards.locator("img").all()
        assert len(pictures) >= 3
        assert [picture.bounding_box()["width"] for picture in pictures] == [640] * len(pictures)
        assert not requests
        shown.screenshot(path=tmp_path / "notebook.png", full_page=True)
    assert (tmp_path / "own.html").stat().st_size < 300_000


def test_a_port_that_is_taken_is_a_message(monkeypatch):
    monkeypatch.setattr(page.opening, "prepare", lambda: None)
    monkeypatch.setattr(page.opening, "warm_up", lambda: None)
    monkeypatch.setattr("tokenglass.service.startup.start", lambda _: None)
    monkeypatch.setattr(services.catalogue, "prepare", lambda: None)
    monkeypatch.setattr(gc, "freeze", lambda: None)
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(SystemExit, match=r"Cannot serve: .*port"):
        main(["--port", str(taken.getsockname()[1])])
