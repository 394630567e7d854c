"""The CPU's faster decoding, against plain transformers and PEFT."""

from unittest.mock import Mock

import peft
import pytest
import torch
import transformers as tf

from tests import tiny
from tokenglass.runtime.adapters import lora
from tokenglass.runtime.models import attention_function
from tokenglass.runtime.models.cpu import kernels
from tokenglass.runtime.models.hooks import Hooks
from tokenglass.service.services import services

PROMPT_TOKENS = 9
LLAMA3_ROPE = {"factor": 4.0, "low_freq_factor": 1.0, "high_freq_factor": 2.0, "original_max_position_embeddings": 16}
LLAMAS = {
    "biases": {"attention_bias": True, "mlp_bias": True},
    "wide heads with their own keys": {"head_dim": 16, "num_key_value_heads": 4},
    "tied, with GELU": {"tie_word_embeddings": True, "hidden_act": "gelu", "rms_norm_eps": 0.1},
    "Llama 3's RoPE": {"rope_parameters": {"rope_type": "llama3", "rope_theta": 100.0} | LLAMA3_ROPE},
    "YaRN": {"rope_parameters": {"rope_type": "yarn", "rope_theta": 100.0, "factor": 4.0}},
}


def random_ids(rows):
    return torch.randint(3, tiny.VOCABULARY, (rows, PROMPT_TOKENS + 4), generator=torch.Generator().manual_seed(rows))


@torch.inference_mode()
def stepped(network, ids):
    _, cache = network.forward(ids[:, :PROMPT_TOKENS], cached=True)
    return torch.cat([network.forward(step, cache=cache)[0] for step in ids[:, PROMPT_TOKENS:].split(1, dim=1)], dim=1)


@torch.no_grad()
def error(network, plain, ids):
    expected = plain(input_ids=ids).logits[:, PROMPT_TOKENS:]
    return (stepped(network, ids) - expected).norm() / expected.norm()


@pytest.mark.parametrize("family", ["llama", "qwen3", "gpt2", "gemma3"])
@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-5), ("float16", 0.01), ("bfloat16", 0.08)])
def test_decoding_steps_equal_one_plain_pass(family, dtype, tolerance, folders, offer):
    network, plain = (
        services.catalogue.network(offer("own", folders[family], dtype=dtype)),
        tiny.reference(folders[family]),
    )
    for rows in (1, 5):
        assert error(network, plain, random_ids(rows)) < tolerance


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_one_switch_leaves_nothing_of_the_tuned_path(dtype, folders, offer):
    network = services.catalogue.network(offer("plain", folders["llama"], dtype=dtype, tuned_cpu=False))
    plain, ids = tf.AutoModelForCausalLM.from_pretrained(folders["llama"], dtype=getattr(torch, dtype)), random_ids(5)
    with torch.no_grad():
        cache = plain(ids[:, :PROMPT_TOKENS]).past_key_values
        expected = [plain(step, cache=cache).logits for step in ids[:, PROMPT_TOKENS:].split(1, dim=1)]
    assert torch.equal(stepped(network, ids), torch.cat(expected, dim=1))
    assert network.quick_step is None
    assert network.readout.multiply is torch.nn.functional.linear


@pytest.mark.parametrize("settings", LLAMAS.values(), ids=LLAMAS)
def test_the_quick_step_follows_a_llamas_settings(settings, tmp_path, offer):
    folder = tiny.save(tf.LlamaConfig(**tiny.TEXT | settings), tiny.tokenizer(), tmp_path)
    network = services.catalogue.network(offer("own", folder))
    network.quick_step = Mock(wraps=network.quick_step)
    for rows in (1, 3):
        assert error(network, tiny.reference(folder), random_ids(rows)) < 1e-5
    assert network.quick_step.call_count == 8


def test_int8_steps_equal_a_plain_model_with_the_rounded_weights(folders, offer):
    network = services.catalogue.network(offer("own", folders["llama"], quantization="int8"))
    plain = tiny.reference(folders["llama"])
    for path, weight in plain.named_parameters():
        weight.data = network.part(path.removesuffix(".weight")).weight
    for rows in (1, 5):
        assert error(network, plain, random_ids(rows)) < 0.03


def test_the_quick_step_applies_an_adapter_as_peft_does(folders, monkeypatch):
    torch.manual_seed(0)
    network = services.catalogue.network("llama")
    monkeypatch.setattr(network, "quick_step", Mock(wraps=network.quick_step))
    paths = {*network.model.anatomy.linears, "lm_head"}
    config = peft.LoraConfig(r=2, lora_alpha=2, target_modules=sorted(paths), init_lora_weights=False)
    plain = peft.get_peft_model(tiny.reference(folders["llama"]), config).base_model.model
    parts = {path: plain.get_submodule(path) for path in paths}
    live = {
        path: lora.LiveFactors(part.lora_A.default.weight, part.lora_B.default.weight, 1.0)
        for path, part in parts.items()
    }
    with lora.hooked(network, live):
        assert error(network, plain, random_ids(1)) < 1e-5
    assert network.quick_step.call_count == 4


@pytest.mark.parametrize("path", ["model", "model.layers.1", "model.layers.2.mlp.act_fn", "model.norm"])
def test_a_hook_on_any_module_sees_every_step(path):
    network, hook = services.catalogue.network("llama"), Mock(return_value=None)
    with Hooks() as hooks:
        hooks.after(network.part(path), hook)
        stepped(network, random_ids(1))
    assert hook.call_count == 1 + 4


def test_a_tap_on_attention_sees_every_step():
    network, tap = services.catalogue.network("llama"), Mock(side_effect=lambda _, output: output)
    with attention_function.tapped(tap):
        stepped(network, random_ids(1))
    assert tap.call_count == (1 + 4) * len(network.layers)


@pytest.mark.parametrize("onednn", {False, torch.backends.mkldnn.is_available()})
@pytest.mark.parametrize("rows_to_split", [range(0), range(4, 49), range(1, 257)])
def test_a_product_and_its_gradient_are_the_plain_ones_on_any_processor(rows_to_split, onednn, monkeypatch):
    monkeypatch.setattr(kernels, "_rows_to_split", lambda: rows_to_split)
    monkeypatch.setattr(kernels, "_prefers_onednn", lambda: onednn)
    torch.manual_seed(0)
    for shape in [(24,), (1, 1, 24), (5, 1, 24), (2, 30, 24), (300, 24)]:
        for weight in (torch.randn(7, 24), torch.randn(48, 24), torch.randn(24, 48).T):
            inputs = torch.randn(shape, requires_grad=True)
            products = kernels.split_matmul(inputs, weight), inputs @ weight.T
            torch.testing.assert_close(*products)
            torch.testing.assert_close(
                *(torch.autograd.grad(each.sin().sum(), inputs) for each in products), atol=1e-4, rtol=0
            )


@pytest.mark.parametrize(
    ("has_mkl", "maker", "vectors", "splits"),
    [
        (True, "AuthenticAMD", "AVX2", [1, 8]),
        (True, "AuthenticAMD", "AVX512", [1]),
        (True, "GenuineIntel", "AVX512", [8]),
        (False, "AuthenticAMD", "AVX2", []),
    ],
)
def test_rows_are_split_only_where_mkl_leaves_cores_idle(has_mkl, maker, vectors, splits, tmp_path, monkeypatch):
    (tmp_path / "cpuinfo").write_text(f"vendor_id\t: {maker}\n")
    monkeypatch.setattr(kernels, "_CPU_DESCRIPTION", tmp_path / "cpuinfo")
    monkeypatch.setattr(torch.backends.mkl, "is_available", lambda: has_mkl)
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: vectors)
    for name in ("_is_amd_with_mkl", "_prefers_onednn"):
        monkeypatch.setattr(kernels, name, getattr(kernels, name).__wrapped__)
    assert [rows for rows in (1, 8, 1000) if rows in kernels._rows_to_split.__wrapped__()] == splits
