"""Adapters that people bring, against PEFT."""

import base64
import io
import json
import pickle
import zipfile
from concurrent.futures import ThreadPoolExecutor

import peft
import pytest
import safetensors.torch
import torch
import transformers

from tests import tiny
from tests.helpers import Page, assert_predicts_like, base_logits, call, hook_count, ids_of, refused, uploaded
from tokenglass.runtime.adapters.adapter import Adapter
from tokenglass.runtime.base.errors import Refusal
from tokenglass.service.lookup import stored_adapter
from tokenglass.service.services import services

RAW = {"mode": "raw", "text": "The kettle is on"}
Q = "base_model.model.model.layers.0.self_attn.q_proj"


def trained(model, folder, seed=0, **config):
    torch.manual_seed(seed)
    config = {"r": 4, "lora_alpha": 6, "target_modules": ["q_proj", "down_proj"], "init_lora_weights": False} | config
    wrapped = peft.get_peft_model(model, peft.LoraConfig(**config)).eval()
    wrapped.save_pretrained(folder, save_embedding_layers=False)
    return wrapped


def upload(folder, model="llama"):
    files = [uploaded(path.name, path.read_bytes()) for path in folder.glob("adapter_*")]
    return call("upload_adapter", model=model, files=files)["adapter"]


def pair(name=Q, infix=""):
    return {f"{name}.lora_A{infix}.weight": torch.ones(2, 32), f"{name}.lora_B{infix}.weight": torch.ones(32, 2)}


def files(tensors, **config):
    weights = uploaded("adapter_model.safetensors", safetensors.torch.save(tensors))
    return [weights, uploaded("adapter_config.json", json.dumps({"lora_alpha": 4} | config).encode())]


@pytest.mark.parametrize(
    ("family", "config"),
    [
        ("llama", {}),
        ("llama", {"use_rslora": True}),
        (
            "llama",
            {"rank_pattern": {"layers.1.mlp.down_proj": 2}, "alpha_pattern": {"q_proj": 3, "^model.layers.2.*": 20}},
        ),
        ("llama", {"target_modules": ["lm_head", "v_proj"]}),
        ("gpt2", {"target_modules": ["c_attn", "c_fc"], "fan_in_fan_out": True}),
        ("qwen3_5", {"target_modules": ["in_proj_qkv", "in_proj_b", "qkv"]}),
    ],
)
def test_an_upload_predicts_as_peft_does(family, config, folders, tmp_path):
    model = trained(tiny.reference(folders[family]), tmp_path, **config)
    adapter = upload(tmp_path, family)
    assert_predicts_like(model, model=family, adapter=adapter, **RAW)
    run = call("analyze", model=family, adapter=adapter, **RAW)
    assert not any("unavailable" in layer for layer in run["layers"])
    assert call("inspect", run_id=run["run_id"], query=1)["next"]


def test_an_adapter_for_the_text_model_fits_its_multimodal_wrapper(folders, tmp_path):
    model = trained(transformers.AutoModelForCausalLM.from_pretrained(folders["qwen3_5"]), tmp_path)
    assert_predicts_like(model, model="qwen3_5", adapter=upload(tmp_path, "qwen3_5"), **RAW)


def test_a_lora_on_the_head_as_peft_saves_it(folders, tmp_path):
    model = trained(tiny.reference(folders["llama"]), tmp_path, target_modules=["lm_head"])
    model.save_pretrained(tmp_path, save_embedding_layers=True)
    assert len(safetensors.torch.load_file(tmp_path / "adapter_model.safetensors")) > 2
    assert_predicts_like(model, adapter=upload(tmp_path), **RAW)


def test_a_gemma_3_adapter_with_the_older_keys(folders, tmp_path):
    model = trained(tiny.reference(folders["gemma3"]), tmp_path, target_modules=["down_proj"])
    tensors = safetensors.torch.load((tmp_path / "adapter_model.safetensors").read_bytes())
    older = {key.replace("model.language_model.", "language_model.model."): value for key, value in tensors.items()}
    adapter = call("upload_adapter", model="gemma3", files=files(older, lora_alpha=6))["adapter"]
    assert_predicts_like(model, model="gemma3", adapter=adapter, **RAW)


@pytest.mark.parametrize("family", ["llama", "qwen3_5"])
def test_a_download_with_a_negative_strength_loads_by_its_own_config_and_here(family, folders, tmp_path):
    trained(tiny.reference(folders[family]), tmp_path)
    stack = [{"id": upload(tmp_path, family), "scale": -1}]
    archive = base64.b64decode(Page("bar", bar={"model": family, "adapters": stack}).do("download").file["base64"])
    zipfile.ZipFile(io.BytesIO(archive)).extractall(tmp_path / "out")
    config = tmp_path / "out/adapter_config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"base_model_name_or_path": folders[family]}))
    is_causal = json.loads(config.read_text())["task_type"] == "CAUSAL_LM"
    model = (peft.AutoPeftModelForCausalLM if is_causal else peft.AutoPeftModel).from_pretrained(tmp_path / "out")
    assert_predicts_like(model, model=family, adapters=stack, **RAW)
    again = call("upload_adapter", model=family, files=[uploaded("adapter.zip", archive)])["adapter"]
    assert_predicts_like(model, model=family, adapter=again, **RAW)


def test_the_negative_alpha_that_the_first_release_wrote():
    (factors,) = stored_adapter(call("upload_adapter", files=files(pair(), lora_alpha=-4))["adapter"]).lora.values()
    assert factors.scale == -2


def test_strength_and_stacking(folders, tmp_path):
    model = trained(tiny.reference(folders["llama"]), tmp_path / "a")
    trained(tiny.reference(folders["llama"]), tmp_path / "b", seed=1, r=2, target_modules=["q_proj", "v_proj"])
    model.load_adapter(tmp_path / "b", "b")
    model.base_model.set_adapter(["default", "b"])
    for part in model.modules():
        if isinstance(part, peft.tuners.lora.LoraLayer):
            part.set_scale("default", 0.5)
            part.set_scale("b", -1)
    first, second = upload(tmp_path / "a"), upload(tmp_path / "b")
    stack = [{"id": first, "scale": 0.5}, {"id": second, "scale": -1}]
    assert_predicts_like(model, adapter=first, adapter_scale=0.5, adapters=stack[1:], **RAW)
    assert_predicts_like(tiny.reference(folders["llama"]), adapter=first, adapter_scale=0, **RAW)

    file = Page("bar", bar={"adapters": stack}).do("download").file
    zipfile.ZipFile(io.BytesIO(base64.b64decode(file["base64"]))).extractall(tmp_path / "both")
    assert_predicts_like(
        peft.PeftModel.from_pretrained(tiny.reference(folders["llama"]), tmp_path / "both"), adapters=stack, **RAW
    )


def test_default_keys_a_typed_alpha_and_a_zip():
    weights = uploaded("mine.safetensors", safetensors.torch.save(pair(infix=".default")))
    assert "alpha" in refused("upload_adapter", files=[weights])
    adapter = call("upload_adapter", files=[weights], alpha=6)["adapter"]
    archive = uploaded("adapter.zip", base64.b64decode(call("export_adapter", adapter=adapter)["zip_base64"]))
    (factors,) = stored_adapter(call("upload_adapter", files=[archive])["adapter"]).lora.values()
    assert factors.scale == 3


@pytest.mark.parametrize(
    ("tensors", "config", "words"),
    [
        ({f"{Q}.lora_A.weight": torch.ones(2, 32)}, {}, ["q_proj.lora_A", "unpaired"]),
        (pair() | {f"{Q}.lora_B.weight": torch.ones(32, 3)}, {}, ["q_proj", "mismatched"]),
        (pair(), {"r": 8}, ["q_proj", "mismatched ranks"]),
        (pair() | {f"{Q}.lora_B.weight": torch.full((32, 2), torch.nan)}, {}, ["q_proj.lora_B", "non-finite"]),
        (pair() | pair(infix=".default"), {}, ["q_proj.lora_A", "duplicate"]),
        (pair("base_model.model.model.layers.9.mlp.up_proj"), {}, ["layers.9", "unknown target"]),
        (pair("base_model.model.model.norm"), {}, ["model.norm", "unknown target"]),
        (pair() | {f"{Q}.lora_A.weight": torch.ones(2, 31)}, {}, ["q_proj", "wrong shape"]),
        (pair() | {f"{Q}.lora_magnitude_vector": torch.ones(32)}, {}, ["lora_magnitude_vector", "DoRA"]),
        (pair(), {"use_dora": True}, ["use_dora"]),
        (pair(), {"modules_to_save": ["lm_head"]}, ["modules_to_save"]),
        (pair(), {"init_lora_weights": "pissa"}, ["pissa"]),
        (pair(), {"init_lora_weights": "astra"}, ["astra"]),
        (pair(), {"kasa_config": {"beta": 1}}, ["kasa_config"]),
        (pair() | {"base_model.model.lm_head.base_layer.weight": torch.ones(384, 32)}, {}, ["changed embedding"]),
        (pair(), {"alpha_pattern": {"(.*)*x": 1}}, ["too complex"]),
        ({}, {}, ["no tensors"]),
    ],
)
def test_a_bad_adapter_is_refused_by_key(tensors, config, words):
    message = refused("upload_adapter", files=files(tensors, **config))
    assert all(word in message for word in words), message


@pytest.mark.parametrize("name", ["adapter_model.bin", "renamed.safetensors"])
def test_a_pickle_is_refused(name):
    assert "pickle" in refused("upload_adapter", files=[uploaded(name, pickle.dumps({"a": 1}))], alpha=1)


def test_a_zip_that_unpacks_to_too_much_is_refused(limit):
    limit(adapter_mb=1)
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED) as packed:
        packed.writestr("adapter_model.safetensors", bytes(20_000_000))
    assert "20.0 MB; the limit is 1 MB" in refused("upload_adapter", files=[uploaded("a.zip", archive.getvalue())])


def test_hooks_go_in_whole_or_not_at_all_and_always_come_out():
    network, before, hooks = services.catalogue.network("llama"), base_logits("llama"), hook_count("llama")
    good = stored_adapter(call("upload_adapter", files=files(pair()))["adapter"]).lora
    with (
        pytest.raises(Refusal, match="nowhere"),
        Adapter(network.model.id, good | {"nowhere": next(iter(good.values()))}).active(network),
    ):
        pass
    with pytest.raises(Refusal, match="nested"), Adapter(network.model.id, good).active(network):
        assert not torch.equal(base_logits("llama"), before)
        with Adapter(network.model.id, good).active(network):
            pass
    assert hook_count("llama") == hooks
    assert torch.equal(base_logits("llama"), before)


def test_two_visitors_at_once_each_get_what_they_would_alone(folders, tmp_path):
    trained(tiny.reference(folders["llama"]), tmp_path)
    requests = [
        {"text": "Hi", "seed": seed, "max_new_tokens": 20, "adapter": adapter}
        for seed in range(3)
        for adapter in (upload(tmp_path), None)
    ]
    alone = [ids_of(call("chat", **request)) for request in requests]
    assert alone[0] != alone[1]
    services.cache.forget_jobs()
    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(lambda request: ids_of(call("chat", **request)), requests)) == alone


def test_the_owner_may_name_a_folder_and_a_visitor_may_not(folders, tmp_path, offer):
    model = trained(tiny.reference(folders["llama"]), tmp_path)
    name = offer("styled", folders["llama"], adapters={"pirate": str(tmp_path)})
    assert_predicts_like(model, model=name, adapter="pirate", **RAW)
    for path in (str(tmp_path), "owner/name"):
        assert "not offered" in refused("analyze", model=name, adapter=path, **RAW)
    page = Page("bar", bar={"model": name}, open={"models": True}).do("add_adapter", adapter="pirate")
    assert "Download as PEFT" in page.text()
