"""A few families from the sweep of `make families`, and the twists that once gave wrong numbers."""

import json
import random
from pathlib import Path

import pytest
import safetensors.torch
import torch
import transformers as tf

from tests import tiny
from tests.families import building, checks
from tests.helpers import call, close, ids_of, refused
from tokenglass.service.services import services

# The checks that each family is refused. All its others must be right.
REFUSED = {
    "beam": [],
    "bloom": ["maps", "ablation", "blocks", "attribution", "circuits"],
    "falcon_h1": ["blocks", "attribution", "circuits"],
    "gemma4_unified": ["circuits"],
    "mamba": ["maps", "ablation", "patching", "blocks"],
    "ministral3": [],
    "opt": [],
    "rwkv": ["maps", "ablation", "patching", "blocks", "attribution", "circuits"],
    "xlm": ["maps", "lens", "ablation", "patching", "blocks", "attribution", "circuits"],
}


@pytest.mark.parametrize("family", REFUSED)
def test_a_family_keeps_its_verdicts(family, tmp_path, offer):
    plain = building.save(building.small_config(family), tmp_path)
    model = offer("any", tmp_path)
    verdicts = {check.__name__: checks.verdict(check, model, plain) for check in checks.CHECKS}
    not_right = {name: kind for name, (kind, _) in verdicts.items() if kind != "right"}
    assert not_right == dict.fromkeys(REFUSED[family], "refused"), {name: verdicts[name] for name in not_right}
    if family == "bloom":
        assert "cannot reach" in verdicts["ablation"][1]


@torch.no_grad()
def test_longrope_across_its_original_context(tmp_path, offer):
    rope = {"rope_type": "longrope", "rope_theta": 1e4, "short_factor": [1.0] * 4, "long_factor": [8.0] * 4}
    config = tf.Phi3Config(**tiny.TEXT, original_max_position_embeddings=20, rope_parameters=rope)
    name, plain = offer("phi", tiny.save(config, tiny.tokenizer(), tmp_path)), tiny.reference(str(tmp_path))
    asked = {"model": name, "mode": "raw"}
    prompt = ids_of(call("prepare", **asked, text="The kettle is on and the cat sat on the mat."))
    assert 10 < len(prompt) < 20

    def expected(ids):
        return [checks.logits_of(plain, prompt + ids[:at])[-1].log_softmax(-1)[token] for at, token in enumerate(ids)]

    text = "The kettle is on and the cat sat on the mat."
    sampled = call("rollouts", **asked, prefix=text, group_size=3, max_new_tokens=14)["rollouts"]
    scored = call("import_group", **asked, prefix=text, rollouts=[{"token_ids": ids_of(row)} for row in sampled])
    for rollout in sampled + scored["rollouts"]:
        close(rollout["logp"], expected(ids_of(rollout)), 1e-3)
    replayed = call("chat", **asked, text=text, reply_ids=ids_of(sampled[0]), max_new_tokens=0)
    close([token["prob"] for token in replayed["tokens"]], torch.tensor(expected(ids_of(replayed))).exp(), 1e-4)


def test_beams_ignore_the_checkpoints_generation_config(tmp_path, offer):
    folder = tiny.save(tf.LlamaConfig(**tiny.TEXT), tiny.tokenizer(), tmp_path)
    tf.GenerationConfig(eos_token_id=2, forced_eos_token_id=2, min_length=40).save_pretrained(folder)
    asked = {"text": "Hi", "num_beams": 3, "max_new_tokens": 5}
    assert ids_of(call("chat", model=offer("forced", folder), **asked)) == ids_of(call("chat", model="llama", **asked))


@pytest.mark.parametrize("seed", range(8))
def test_beams_that_end_early_equal_generate(seed, tmp_path, offer, folders):
    choose, plain = random.Random(seed), tiny.reference(folders["llama"])
    ends = sorted({2, *choose.sample(range(tiny.VOCABULARY), 25)})
    folder = tiny.save(tf.LlamaConfig(**tiny.TEXT), tiny.tokenizer(), tmp_path)
    tf.GenerationConfig(eos_token_id=ends).save_pretrained(folder)
    settings = {
        "num_beams": choose.choice([2, 4]),
        "length_penalty": choose.choice([0.0, 1.0, 2.0]),
        "max_new_tokens": 16,
    }
    prompt = ids_of(call("prepare", text=f"Hi {seed}"))
    expected = plain.generate(torch.tensor([prompt]), eos_token_id=ends, pad_token_id=2, **settings)[0, len(prompt) :]
    assert ids_of(call("chat", model=offer("ending", folder), text=f"Hi {seed}", **settings)) == expected.tolist()


def test_raw_text_starts_as_the_template_does_unless_bos_says_otherwise(tmp_path, offer):
    words = tiny.tokenizer()
    words.backend_tokenizer.post_processor = None
    name = offer("bare", tiny.save(tf.LlamaConfig(**tiny.TEXT), words, tmp_path))

    def starts(model, **options):
        return ids_of(call("prepare", model=model, mode="raw", text="Hi", **options)).count(0)

    assert services.catalogue.model(name).lacks_its_bos
    assert [starts(model, bos=bos) for model in (name, "llama") for bos in (None, True, False)] == [1, 1, 0] * 2


def stored_as(folder, **quantization):
    path = Path(folder) / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"quantization_config": quantization}))
    return folder


def test_a_checkpoint_in_a_quantisation_that_cannot_run_is_refused_by_name(tmp_path, offer):
    folder = stored_as(tiny.save(tf.LlamaConfig(**tiny.TEXT), tiny.tokenizer(), tmp_path), quant_method="awq", bits=4)
    assert "quantised with awq" in refused("load", model=offer("awq", folder))


def test_an_fp8_checkpoint_is_unpacked_and_trains(tmp_path, offer, folders):
    plain = tiny.reference(folders["llama"])
    tensors = plain.state_dict()
    for path in [path for path in tensors if path.endswith("_proj.weight")]:
        scales = torch.full((len(tensors[path]) // 16, tensors[path].shape[1] // 16), 0.01)
        codes = (tensors[path] / 0.01).to(torch.float8_e4m3fn)
        tensors[path].copy_(codes.float() * 0.01)
        tensors |= {path: codes, f"{path}_scale_inv": scales}
    tiny.save(plain.config, tiny.tokenizer(), tmp_path)
    safetensors.torch.save_file(tensors, tmp_path / "packed", {"format": "pt"})
    (tmp_path / "packed").replace(tmp_path / "model.safetensors")
    name = offer(
        "fp8", stored_as(tmp_path, quant_method="fp8", weight_block_size=[16, 16], activation_scheme="dynamic")
    )
    assert checks.verdict(checks.chat, name, plain) == checks.verdict(checks.update, name, plain) == ("right", "")


def test_a_checkpoint_stored_in_4_bits_says_that_it_has_no_gradients(tmp_path, offer, folders):
    bits = tf.BitsAndBytesConfig(load_in_4bit=True, bnb_4bit_quant_type="nf4")
    tf.AutoModelForCausalLM.from_pretrained(
        folders["llama"], quantization_config=bits, device_map="cpu"
    ).save_pretrained(tmp_path)
    tiny.tokenizer().save_pretrained(tmp_path)
    assert call("chat", model=offer("small", tmp_path), text="Hi", max_new_tokens=2)["tokens"]
    assert "quantised (4bit)" in refused("train", model="small", prefix="Hi", answer="a")
