"""What an adapter changed, against PEFT and plain hooks."""

import copy
import math

import numpy as np
import pytest
import torch
import transformers as tf
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import jensenshannon

from tests import tiny
from tests.families import causes
from tests.families.changes import PROMPT, assert_changes
from tests.helpers import call, close, hook_count, ids_of, refused
from tests.runtime.test_causes import with_lora
from tokenglass.runtime.changes.divergence import jensen_shannon
from tokenglass.runtime.interventions.resuming import can_resume
from tokenglass.runtime.requests import PolicyRequest
from tokenglass.service.services import services
from tokenglass.service.training import checkpoints

PROBLEMS = [{"prompt": text, "answer": "a"} for text in ("Hi", "The kettle is on", "one two three")]
REWARD = [{"rule": "regex", "pattern": "^[^e]*t"}]


@pytest.fixture
def adapted(folders, tmp_path):
    def make(family="llama", **config):
        merged, files = with_lora(folders[family], tmp_path, **config)
        return merged, call("upload_adapter", model=family, files=files)["adapter"]

    return make


def on_set(adapter, **fields):
    set_id = call("import_set", problems=PROBLEMS, mode="raw")["set_id"]
    return {"model": "llama", "adapter": adapter, "set_id": set_id, "reward": REWARD, "max_new_tokens": 6} | fields


@pytest.mark.parametrize("family", ["llama", "gpt2", "gemma2", "qwen3_5", "gemma4"])
def test_every_number_equals_peft_and_plain_hooks(family, adapted, folders):
    targets = r"(?!.*(vision|audio)).*(layers|h)\.\d+\.mlp\.(down_proj|c_proj)"
    merged, adapter = adapted(family, target_modules=targets)
    hooks = hook_count(family)
    close(assert_changes(family, merged, tiny.reference(folders[family]), adapter=adapter)["recovered"][-1], 1, 1e-3)
    assert hook_count(family) == hooks


@pytest.mark.parametrize("early", [1, 3, 6])
@torch.no_grad()
def test_across_longropes_switch_each_token_is_read_as_chat_wrote_it(early, offer, tmp_path):
    text = "The kettle is on and the cat sat on the mat. How are you?"
    switch = len(tiny.tokenizer()(text).input_ids) + early - 1
    rope = {"rope_type": "longrope", "rope_theta": 1e4, "short_factor": [1.0] * 4, "long_factor": [8.0] * 4}
    config = tf.Phi3Config(**tiny.TEXT, original_max_position_embeddings=switch, rope_parameters=rope)
    folder = tiny.save(config, tiny.tokenizer(), tmp_path / "model")
    name = offer(f"phi-{early}", folder)
    merged, files = with_lora(folder, tmp_path, target_modules=["down_proj"])
    asked = {"model": name, "adapter": call("upload_adapter", model=name, files=files)["adapter"]}
    asked |= {"mode": "raw", "text": text}
    found = call("changes", **asked, max_new_tokens=6, position=0)
    chat = call("chat", **asked, temperature=0, max_new_tokens=6)
    assert ids_of(found) == ids_of(chat)
    close(np.exp(found["logp"]), [token["prob"] for token in chat["tokens"]], 1e-4)
    prompt = ids_of(call("prepare", **asked))
    reply = ids_of(found)
    for side, model in (("logp", merged), ("base_logp", tiny.reference(folder))):
        rows = [model(torch.tensor([prompt + reply[:at]])).logits[0, -1].log_softmax(-1) for at in range(6)]
        close(found[side], [row[token] for row, token in zip(rows, reply, strict=True)], 1e-3)
    close(found["lens"][-1]["after"], np.exp(found["logp"][0]), 1e-4)
    for position in (0, 5):
        close(call("changes", **asked, max_new_tokens=6, position=position)["recovered"][-1], 1, 1e-2)
    close(call("switch_off", **asked, max_new_tokens=6, layers=[0, 1, 2, 3])["logp"], found["base_logp"], 1e-4)


def test_pass_at_k_leaves_out_problems_that_cannot_earn_the_full_reward(adapted):
    problems = [{"prompt": "Hi", "answer": "5"}, {"prompt": "Ho", "answer": "Shakespeare"}]
    asked = on_set(adapted()[1], set_id=call("import_set", problems=problems, mode="raw")["set_id"], samples=2)
    one_rule = call("hand_over", **asked | {"reward": [{"rule": "number"}]})
    two_parts = asked | {"reward": [{"rule": "number"}, *REWARD]}
    counts = [
        [found[name] for name in ("problems", "unscored", "partly_scored")]
        for found in (one_rule, call("hand_over", **two_parts))
    ]
    assert counts == [[1, 1, 0], [2, 0, 1]]
    assert call("hand_over", **two_parts, indices=[1])["pass_after"] == []


def test_layers_share_a_pass_only_where_that_is_right_and_within_the_memory(adapted, limit):
    asked = {"model": "llama", "adapter": adapted()[1]} | PROMPT
    together = call("changes", **asked)["recovered"]
    assert can_resume(services.catalogue.network("llama"), "output", joining=True)
    assert not can_resume(services.catalogue.network("gemma4"), "output", joining=True)
    limit(batch_mb_cpu=0.3)
    services.cache.forget_jobs()
    close(call("changes", **asked)["recovered"], together, 1e-4)


@pytest.mark.parametrize("layer", [0, 2])
def test_a_planted_change_is_located(layer, adapted):
    _, adapter = adapted(target_modules=["down_proj"], layers_to_transform=[layer])
    asked = {"model": "llama", "adapter": adapter} | PROMPT
    found = call("changes", **asked)
    close(found["recovered"], np.arange(4) >= layer, 1e-3)
    assert [max(heads) > 1e-5 for heads in found["heads"]] == [at > layer for at in range(4)]
    close(call("switch_off", **asked, layers=[layer])["logp"], found["base_logp"], 1e-4)
    others = call("switch_off", **asked, layers=[at for at in range(4) if at != layer])
    close(others["logp"], found["logp"], 1e-4)
    assert others["text"] == found["text"]


def test_a_zero_adapter_shows_nothing(adapted):
    _, adapter = adapted(init_lora_weights=True)
    found = call("changes", model="llama", adapter=adapter, **PROMPT)
    assert found["logp"] == found["base_logp"]
    assert not np.any([*found["js"], *found["recovered"], *np.ravel(found["heads"])])
    listed = call("changes_on_set", **on_set(adapter))
    assert all(row["before"] == row["after"] and not any(row["js"]) for row in listed["rows"] + listed["unrelated"])
    assert listed["raised"] == listed["lowered"] == []
    assert call("hand_over", **on_set(adapter))["gain"] == {"mean": 0, "low": 0, "high": 0}


@torch.no_grad()
def test_heads_and_lens_equal_eager_attention_and_hidden_states(adapted, folders):
    merged, adapter = adapted()
    found = call("changes", model="llama", adapter=adapter, **PROMPT, position=1, max_new_tokens=3)
    ids = torch.tensor([ids_of(call("prepare", model="llama", **PROMPT)) + ids_of(found)[:1]])
    rows = []
    for side, model in (("after", merged), ("before", tiny.reference(folders["llama"]))):
        model.set_attn_implementation("eager")
        output = model(ids, output_attentions=True, output_hidden_states=True)
        rows.append(torch.stack(output.attentions)[:, 0, :, -1])
        chances = model.lm_head(model.model.norm(output.hidden_states[2][0, -1])).softmax(-1)
        close(found["lens"][1][side], chances[ids_of(found)[1]], 1e-5)
    close(found["heads"], (rows[0] - rows[1]).abs().sum(-1) / 2, 1e-4)


def test_a_vector_and_two_adapters_can_be_compared(adapted, folders):
    merged, adapter = adapted()
    plain = tiny.reference(folders["llama"])
    vector_id, vector = causes.assert_steering("llama", plain)
    steered = copy.deepcopy(plain)
    causes.hooked(steered.model.layers[1], "output", lambda x: torch.cat([x[:, :1], x[:, 1:] + vector], dim=1))
    close(assert_changes("llama", steered, plain, steer=[{"id": vector_id}])["recovered"], [0, 1, 1, 1], 1e-3)
    assert_changes("llama", steered, merged, steer=[{"id": vector_id}], against=[{"id": adapter}])
    assert_changes("llama", merged, steered, adapter=adapter, against=[{"id": vector_id}])


@torch.no_grad()
def test_a_set_agrees_with_its_prompts_alone(adapted, folders):
    merged, adapter = adapted()
    found, plain, shift = call("changes_on_set", **on_set(adapter)), tiny.reference(folders["llama"]), 0
    for row in found["rows"] + found["unrelated"]:
        prompt = {"model": "llama", "mode": "raw", "text": row["prompt"]}
        alone = call("changes", **prompt, adapter=adapter, max_new_tokens=6)
        assert [row["before"], row["after"]] == [
            call("chat", **prompt, temperature=0, max_new_tokens=6)["text"],
            alone["text"],
        ]
        close(row["js"], alone["js"], 1e-4)
        if row in found["rows"]:
            ids = torch.tensor([ids_of(call("prepare", **prompt)) + ids_of(alone)[:-1]])
            shift += (merged(ids).logits.softmax(-1) - plain(ids).logits.softmax(-1))[0, -len(row["js"]) :].sum(0) / 3
            assert [row["reward_before"], row["reward_after"]] == call(
                "score", replies=[row["before"], row["after"]], reward=REWARD
            )["totals"]
    close([each["value"] for each in found["raised"]], shift.topk(6).values, 1e-4)
    close([each["value"] for each in found["lowered"]], shift.topk(6, largest=False).values, 1e-4)


def test_the_hand_over_runs_from_one_evaluation_to_the_other(adapted):
    asked = on_set(adapted()[1], samples=6)
    found, after, before = (
        call("hand_over", **asked),
        call("evaluate", **asked),
        call("evaluate", **asked | {"adapter": None}),
    )
    assert [point["tokens"] for point in found["curve"]] == list(range(7))
    for point, passes, expected in ((0, "pass_before", before), (-1, "pass_after", after)):
        close(
            list(found["curve"][point]["reward"].values()), [expected[name] for name in ("reward", "low", "high")], 1e-9
        )
        close([each["mean"] for each in found[passes]], expected["pass_at"], 1e-9)
    assert 0 < before["reward"] != after["reward"]


@torch.no_grad()
def test_the_base_model_goes_on_from_the_adapters_opening(adapted, folders):
    merged, adapter = adapted()
    point = call("hand_over", **on_set(adapter, samples=1, temperature=0.1, seed=3))["curve"][2]
    ids = prompt = ids_of(call("prepare", model="llama", mode="raw", text="Hi"))
    uniform = torch.rand(6, 3, generator=torch.Generator().manual_seed(3), dtype=torch.float64)[:, 0]
    for model, number in zip([merged] * 2 + [tiny.reference(folders["llama"])] * 4, uniform, strict=True):
        chances = (model(torch.tensor([ids])).logits[0, -1] / 0.1).softmax(-1).double()
        ids = [*ids, int((chances.cumsum(0) <= number).sum())]
    assert point["opening"] + point["rest"] == services.catalogue.model("llama").vocabulary.decode(
        tuple(ids[len(prompt) :])
    )


def test_checkpoints_are_the_adapters_of_their_steps(limit):
    limit(checkpoints=3)
    asked = {"model": "llama", "prefix": "Hi", "reward": REWARD, "max_new_tokens": 4, "learning_rate": 0.05}
    first = call("train", **asked, steps=4)["adapter"]
    later = call("train", **asked, steps=4, adapter=first)["adapter"]
    found = call("changes", model="llama", adapter=later, text="Hi", max_new_tokens=4, checkpoints=True)
    by_step = {each["step"]: each for each in found["checkpoints"]}
    assert (len(by_step), min(by_step), max(by_step)) == (4, 0, 8)
    step = sorted(by_step)[1]
    then = {
        "model": "llama",
        "adapter": call("train", **asked, steps=step)["adapter"],
        "text": "Hi",
        "max_new_tokens": 4,
    }
    expected = [found["base_logp"], call("changes", **then, reply_ids=ids_of(found))["logp"], found["logp"]]
    close([by_step[at]["logp"] for at in (0, step, 8)], expected, 1e-4)
    assert by_step[step]["text"] == call("changes", **then)["text"]
    assert checkpoints.of(PolicyRequest(adapter=later, adapter_scale=0.5)) == []


@given(st.integers(1, 200), st.integers(3, 9))
def test_checkpoints_stay_few_and_spread_along_the_run(steps, most):
    kept = [0]
    for step in range(1, steps + 1):
        kept = checkpoints.thinned([*kept, step], most)
    assert (kept[0], kept[-1], len(kept)) == (0, steps, min(most, steps + 1))
    assert max(np.diff(kept)) <= max(1, 3 * steps / (most - 1))


@given(st.lists(st.tuples(st.floats(-40, 40), st.floats(-40, 40)), min_size=2, max_size=8))
def test_the_divergence_is_scipys(pairs):
    logp, logq = torch.tensor(pairs, dtype=torch.float64).T.log_softmax(-1)
    found = jensen_shannon(logp, logq)
    close(found, np.nan_to_num(jensenshannon(logp.exp(), logq.exp()) ** 2), 1e-9)
    assert 0 <= found == jensen_shannon(logq, logp) <= math.log(2)


def test_bad_requests_are_named(adapted):
    asked = {"model": "llama", "adapter": adapted()[1]} | PROMPT
    assert "nothing to compare" in refused("changes", model="llama", **PROMPT)
    assert "position: 9" in refused("changes", **asked, max_new_tokens=2, position=9)
    assert "layers: 4" in refused("switch_off", **asked, layers=[4])
