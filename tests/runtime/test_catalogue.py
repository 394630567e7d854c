"""Configuration, loading and unloading."""

import gc
import json
import shutil
import weakref
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace
from unittest import mock

import httpx2
import huggingface_hub
import pytest
import safetensors.torch
import torch
import transformers
from huggingface_hub import errors

from tests.harness.server import SMOL, Server, wait_until
from tests.helpers import Page, assert_predicts_like, call, next_probabilities, refused
from tests.runtime.test_adapters import trained
from tokenglass.runtime.base import config
from tokenglass.runtime.base.errors import Refusal
from tokenglass.runtime.base.tasks import finish
from tokenglass.runtime.models.catalogue import Catalogue
from tokenglass.runtime.models.hub import data_file, remove_from_disk
from tokenglass.runtime.models.memory import require_memory
from tokenglass.service.services import services

RAW = {"mode": "raw", "text": "The kettle is on"}


def catalogue_of(specs):
    return Catalogue(config.Config(models=specs), services.queue, services.prefixes)


@pytest.fixture
def settings_from(monkeypatch, tmp_path):
    def read(text="", hardware="cpu", encoding="utf-8", **variables):
        (tmp_path / "own.toml").write_text(text, encoding)
        monkeypatch.setattr(config, "hardware", lambda: hardware)
        for name, value in ({"TOKENGLASS_CONFIG": str(tmp_path / "own.toml")} | variables).items():
            monkeypatch.setenv(name, value)
        return config.load_config()

    return read


@pytest.fixture
def copy(folders, tmp_path):
    return shutil.copytree(folders["llama"], tmp_path / "copy")


def test_the_catalogue_follows_the_hardware(settings_from):
    def offered(**options):
        return [(spec.id, spec.device) for spec in settings_from(**options).models]

    assert offered()[0] == (SMOL, "cpu")
    for hardware in ("zerogpu", "cuda"):
        assert offered(hardware=hardware)[::4] == [("Qwen/Qwen3.5-2B", "cuda"), (SMOL, "cpu")]
    assert [spec.id for spec in settings_from(hardware="zerogpu").models if not spec.packed] == [
        "google/gemma-4-E2B-it"
    ]
    assert offered(TOKENGLASS_MODELS=" a/b, ./c,") == [("a/b", "cpu"), ("./c", "cpu")]
    assert offered(hardware="zerogpu", TOKENGLASS_MODELS=SMOL) == [(SMOL, "cuda"), (f"{SMOL}@cpu", "cpu")]


def test_open_models_are_on_locally_and_off_on_a_space(settings_from):
    assert settings_from().open_models
    assert not settings_from(SPACE_ID="a/b").open_models
    assert settings_from(SPACE_ID="a/b", TOKENGLASS_OPEN_MODELS="1").open_models


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_config_saved_on_windows(settings_from, encoding):
    assert settings_from('version = "1"\r\n\r\n[limits]\r\nmessages = "7"\r\n', encoding=encoding).limits.messages == 7


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("[[models]]\nid = 'a'\ndtyp = 'float16'", r"models\[0\].dtyp: unknown field"),
        ("[[models]]\nid = 'a'\ndtype = 'half'", r"models\[0\].dtype"),
        ("[[models]]\nid = 'a'\ndevice = 'cpu'\ndevice_map = 'auto'", "not both"),
        ("[[models]]\nid = 'a'\n[[models]]\nid = 'a'", "twice"),
        ("[[models]]\nid = 'a'\nchat_template = 'missing.jinja'", "missing.jinja"),
        ("[limits]\nmessages = -1", "limits.messages"),
        ("version = 2", "version"),
        ("models = [\n\n=", "line 3"),
    ],
)
def test_a_mistake_in_the_config_is_named(settings_from, text, named):
    with pytest.raises(Refusal, match=f"own.toml.*{named}"):
        settings_from(text)


def test_a_checkpoint_a_level_down_with_a_template_and_a_cap(copy, offer):
    name = offer("own", copy.parent, chat_template="Q: {{ messages[0].content }} A:", context=20)
    prepared = call("prepare", model=name, text="Hi")
    assert (prepared["text"], prepared["max_tokens"]) == ("Q: Hi A:", 20)


def edit_config(folder, **changes):
    (folder / "config.json").write_text(json.dumps(json.loads((folder / "config.json").read_text()) | changes))


def drop_a_weight(folder):
    weights = safetensors.torch.load((folder / "model.safetensors").read_bytes())
    del weights["model.norm.weight"]
    safetensors.torch.save_file(weights, folder / "model.safetensors", {"format": "pt"})


@pytest.mark.parametrize(
    ("damage", "reason"),
    [
        (lambda folder: (folder / "model.safetensors").rename(folder / "pytorch_model.bin"), "no safetensors"),
        (
            lambda folder: (folder / "model.safetensors").write_bytes(
                (folder / "model.safetensors").read_bytes()[:9000]
            ),
            "corrupt",
        ),
        (drop_a_weight, "lacks weights, such as model.norm.weight"),
        (lambda folder: edit_config(folder, model_type="own", auto_map={"AutoConfig": "x.Y"}), "remote code"),
        (lambda folder: edit_config(folder, model_type="t5"), "not a causal language model"),
        (lambda folder: (folder / "config.json").unlink(), "config.json"),
    ],
)
def test_a_broken_model_is_unavailable_and_the_next_is_the_default(damage, reason, copy, folders):
    damage(copy)
    models = catalogue_of(
        [
            config.ModelSpec(id=name, source=str(source), device="cpu")
            for name, source in (("bad", copy), ("good", folders["llama"]))
        ]
    )
    models.prepare()
    assert finish(models.open(None)).id == models.default().spec.id == "good"
    assert models.entry("bad").state == "unavailable"
    assert reason in models.entry("bad").reason
    assert str(copy.parent) not in models.entry("bad").reason


def test_the_app_starts_with_a_broken_default(folders, tmp_path):
    with Server([str(tmp_path / "none"), folders["llama"]]) as server:
        status = server.call("status")
        assert (status["default_model"], status["models"][0]["state"]) == (folders["llama"], "unavailable")
        assert server.call("analyze", **RAW)["model"] == folders["llama"]


@pytest.fixture
def fake_hub(monkeypatch, copy):
    """The Hub's client, answering with a tiny model or with `failure`."""
    hub = SimpleNamespace(failure=None, size=1000, weights_failure=None)

    def snapshot(repo, dry_run=False, **_):
        if hub.failure:
            raise errors.DryRunError("cannot be accessed") from hub.failure
        return [SimpleNamespace(file_size=hub.size)] if dry_run else str(copy)

    def download(repo, name, **_):
        if name.endswith(".safetensors") and hub.weights_failure:
            raise hub.weights_failure

    monkeypatch.setattr(huggingface_hub, "snapshot_download", snapshot)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    monkeypatch.setattr(services.config, "open_models", True)
    monkeypatch.setattr(services.catalogue, "_entries", dict(services.catalogue._entries))
    return hub


def test_a_visitor_names_a_hub_model(fake_hub, copy):
    response = httpx2.Response(401, request=httpx2.Request("GET", "http://127.0.0.1/"))
    for failure, reason in ((errors.GatedRepoError, "gated"), (errors.RepositoryNotFoundError, "not found")):
        fake_hub.failure = failure("", response=response)
        assert reason in refused("load", model="some/model")
    fake_hub.failure, fake_hub.size = None, 10**11
    assert "too large" in refused("load", model="some/model")
    fake_hub.size, fake_hub.weights_failure = 1000, ConnectionError("reset by peer")
    assert "download failed: reset by peer" in refused("load", model="some/model")
    fake_hub.weights_failure = None
    stages = [progress.message for progress in services.catalogue.open("some/model")]
    assert "Downloading some/model: shard 1 of 1" in stages
    assert "Loading the weights of some/model" in stages
    assert Page("bar", typed_model="some/model").do("open_model").state["bar"]["model"] == "some/model"
    assert "some/model" not in [model["id"] for model in call("status")["models"]]
    for path in (str(copy), "../copy", "./copy", "a/../b", "~/copy"):
        assert "not offered" in refused("load", model=path)


def test_visitors_cannot_fill_the_memory_with_tokenizers(fake_hub):
    call("load", model="some/loaded")
    for number in range(12):
        call("prepare", model=f"some/model{number}", **RAW)
    named_models = [name for name in services.catalogue._entries if name.startswith("some/")]
    assert named_models == ["some/loaded", *(f"some/model{number}" for number in range(4, 12))]
    assert finish(services.catalogue.resident("some/model0")).model.id == "some/model0"


def test_the_download_cap_counts_the_shards_that_the_index_names(fake_hub, copy):
    (copy / "model.safetensors.index.json").write_text(json.dumps({"weight_map": {"a": "huge.safetensors"}}))
    with mock.patch.object(huggingface_hub, "snapshot_download", wraps=huggingface_hub.snapshot_download) as asked:
        call("prepare", model="some/sharded", **RAW)
    assert any(
        "huge.safetensors" in made.kwargs["allow_patterns"] for made in asked.call_args_list if "dry_run" in made.kwargs
    )


def test_visitors_models_leave_the_disk_but_the_owners_stay(fake_hub, monkeypatch, tmp_path, limit):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", lambda repo, _: "here" if "owners" in repo else None)
    limit(open_models_disk_gb=2500e-9)
    for name in ("owners", "first", "second", "third"):
        (tmp_path / "hub" / f"models--some--{name}").mkdir(parents=True)
        call("load", model=f"some/{name}")
    assert {path.name.rpartition("-")[2] for path in (tmp_path / "hub").iterdir()} == {"owners", "second", "third"}


def test_removing_a_model_frees_the_xet_files_that_no_other_has(monkeypatch, tmp_path):
    from huggingface_hub.utils._shared_blobs import publish_blob_to_shared_store

    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    for name, digests in (("gone", "ab"), ("stays", "b")):
        folder = tmp_path / f"models--some--{name}"
        snapshot = folder / "snapshots" / ("0" * 40)
        snapshot.mkdir(parents=True)
        (folder / "blobs").mkdir()
        for letter in digests:
            blob = folder / "blobs" / letter
            blob.write_bytes(b"weights")
            (snapshot / letter).symlink_to(blob)
            assert publish_blob_to_shared_store(
                blob_path=str(blob), xet_hash=letter * 64, cache_dir=tmp_path, expected_size=7
            )
    remove_from_disk("some/gone")
    assert [path.name for path in tmp_path.glob("blobs/*/*") if not path.suffix] == ["b" * 64]
    assert [path.read_bytes() for path in tmp_path.glob("models--*/snapshots/*/*")] == [b"weights"]


def test_a_data_set_is_fetched_without_the_owners_token():
    with mock.patch.object(huggingface_hub, "hf_hub_download") as download:
        download.side_effect = [SimpleNamespace(file_size=1), "train.csv"]
        with data_file("some/set", "train.csv", 1):
            assert [made.kwargs["token"] for made in download.call_args_list] == [False, False]


def test_loading_turns_cudnn_attention_off(copy, offer):
    torch.backends.cuda.enable_cudnn_sdp(True)
    call("load", model=offer("own", copy))
    assert not torch.backends.cuda.cudnn_sdp_enabled()


def test_on_zerogpu_memory_is_the_slice_less_every_packed_model(monkeypatch):
    spec = config.ModelSpec(id="large", device="cuda")
    model = SimpleNamespace(spec=spec, on_cpu=False, on_zerogpu=True, weight_bytes=1e9)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: SimpleNamespace(total_memory=102e9))
    with pytest.raises(Refusal, match=r"room for 33\.2"):
        require_memory(model, 34e9, packed_bytes=10e9)
    require_memory(model, 34e9, packed_bytes=50e9)


def test_a_visitor_names_a_hub_adapter(fake_hub, copy):
    assert "weights are missing" in refused("analyze", adapter="some/adapter", **RAW)
    expected = trained(transformers.AutoModelForCausalLM.from_pretrained(copy), copy)
    fake_hub.size = 10**9
    assert "1,000.0 MB; the limit is 200 MB" in refused("analyze", adapter="some/adapter", **RAW)
    fake_hub.size = 1000
    assert_predicts_like(expected, adapter="some/adapter", **RAW)
    assert Page("bar", typed_adapter="some/adapter").do("add_adapter").state["bar"]["adapters"][0]["label"] == "adapter"


def test_a_closed_app_loads_only_what_it_offers():
    assert "not offered" in refused("load", model="some/model")


def test_unloading_frees_the_weights_and_waits_for_a_running_job(copy, offer, gate):
    name = offer("own", copy)
    run = call("analyze", model=name, **RAW)
    network, entered = services.catalogue.network(name), []
    weight = weakref.ref(network.module.lm_head.weight)
    network.layers[0].register_forward_pre_hook(lambda *_: entered.append(1) or (gate.wait() and None))
    del network
    with ThreadPoolExecutor(2) as pool:
        reply = pool.submit(call, "chat", model=name, text="Hi", max_new_tokens=4, temperature=0)
        wait_until(lambda: entered)
        unloading = pool.submit(call, "unload", model=name)
        assert services.catalogue.entry(name).state == "ready"
        gate.set()
        assert len(reply.result()["tokens"]) == 4
        unloading.result()
    gc.collect()
    assert (weight(), services.catalogue.entry(name).state) == (None, "idle")
    assert call("inspect", run_id=run["run_id"], layer=0)["lens"]


def test_the_least_recently_used_model_makes_room(folders, monkeypatch):
    models = catalogue_of([config.ModelSpec(id=name, source=folders["llama"], device="cpu") for name in "abc"])
    size = models.model("a").weight_bytes
    monkeypatch.setattr(models._config, "memory_gb", 2.5 * size / 1e9)
    for name in "aba":
        finish(models.resident(name))
    finish(models.open("c"))
    assert [entry.state for entry in models.offered()] == ["ready", "idle", "ready"]
    monkeypatch.setattr(models._config, "memory_gb", size / 2e9)
    with pytest.raises(Refusal, match="too large"):
        finish(models.open("b"))


@pytest.mark.parametrize(("quantization", "tolerance"), [("int8", 0.01), ("8bit", 0.03), ("4bit", 0.15)])
def test_a_quantised_model_chats_and_says_that_it_has_no_gradients(quantization, tolerance, copy, offer):
    name = offer("small", copy, quantization=quantization)
    exact, _ = next_probabilities(model="llama", **RAW)
    rounded, _ = next_probabilities(model=name, **RAW)
    assert exact != rounded
    assert rounded[next(iter(exact))] == pytest.approx(next(iter(exact.values())), abs=tolerance)
    assert call("inspect", run_id=call("analyze", model=name, **RAW)["run_id"], layer=1)["lens"]
    assert call("chat", model=name, text="Hi", max_new_tokens=3)["tokens"]
    assert services.catalogue.network(name).memory_bytes < services.catalogue.network("llama").memory_bytes
    assert "cannot give gradients" in refused("trace", model=name, backward=True, **RAW)
    assert "cannot give gradients" in refused("train", model=name, prefix="Hi", answer="a")


def test_device_map_goes_through_accelerate(copy, offer):
    name = offer("spread", copy, device=None, device_map={"": "cpu"})
    spread, spread_ids = next_probabilities(model=name, **RAW)
    plain, plain_ids = next_probabilities(model="llama", **RAW)
    assert spread_ids == plain_ids
    assert spread == pytest.approx(plain, abs=1e-7)  # on some machines the two differ by rounding


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")
def test_a_gpu_that_is_not_there_is_named(copy, offer):
    assert "no GPU" in refused("load", model=offer("far", copy, device="cuda:1"))


def test_a_bad_request_loads_no_weights(copy, offer):
    assert "does not fit" in refused("analyze", model=offer("own", copy), mode="raw", text="x" * 600)
    assert services.catalogue.entry("own").state == "idle"
