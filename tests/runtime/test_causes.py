"""Patching, attribution, circuits and steering, against published values and plain hooks."""

import base64
import io
import sys
import zipfile
from unittest import mock

import peft
import pytest
import torch

from tests import tiny
from tests.families import causes
from tests.families.causes import PAIRS
from tests.harness.server import GPT2
from tests.helpers import SAMPLES, base_logits, call, close, hook_count, ids_of, refused, snapshots, uploaded
from tokenglass.runtime.interventions.resuming import can_resume
from tokenglass.service.lookup import stored_adapter
from tokenglass.service.services import services
from tokenglass.ui.api import ENDPOINTS

SENTENCES = {
    "When {} and {} went to the shops, {} gave the bag to": ("John", "Mary"),
    "When {} and {} went to the park, {} gave the ball to": ("Tom", "James"),
    "When {} and {} went to the shops, {} gave an apple to": ("Dan", "Sid"),
    "After {} and {} went to the park, {} gave a drink to": ("Martin", "Amy"),
}
NAMES = {
    "model": GPT2,
    "bos": True,
    "pairs": [
        {"clean": text.format(*names, giver), "corrupt": text.format(*names, other)}
        | {"right": f" {other}", "wrong": f" {giver}"}
        for text, names in SENTENCES.items()
        for giver, other in (names, names[::-1])
    ],
}
LISTS = [PAIRS[0] | {"right": ["a", "d", "e"], "wrong": ["b", "f"]}, PAIRS[1] | {"wrong": ["a", "g"]}]


def with_lora(folder, tmp_path, **config):
    """A random adapter in PEFT, and its id here."""
    torch.manual_seed(1)
    settings = peft.LoraConfig(**{"r": 2, "init_lora_weights": False, "target_modules": "all-linear"} | config)
    wrapped = peft.get_peft_model(tiny.reference(folder), settings)
    wrapped.save_pretrained(tmp_path)
    files = [
        uploaded(name, (tmp_path / name).read_bytes()) for name in ("adapter_model.safetensors", "adapter_config.json")
    ]
    return wrapped.merge_and_unload(), files


# The published values are from the stored outputs of TransformerLens's demos.
def test_gpt2_has_the_published_head_effects():
    found = call("patch", **NAMES, site="head", kind="denoise")
    close([found["clean"], found["corrupt"]], [3.5519, -3.5519], 1e-3)
    heads = {(5, 5): 0.3435, (8, 6): 0.3186, (9, 9): 0.2636, (10, 7): -0.4799}
    close([found["effect"][layer][head] for layer, head in heads], list(heads.values()), 1e-3)
    estimate = torch.tensor(call("patch", **NAMES, site="head", kind="denoise", method="gradient")["effect"])
    assert torch.corrcoef(torch.stack([estimate.flatten(), torch.tensor(found["effect"]).flatten()]))[0, 1] > 0.9


@pytest.mark.parametrize(
    ("site", "layer", "index", "effect"),
    [("attention", 8, 14, 0.5697), ("mlp", 0, 10, 0.8508), ("key", 10, 7, -0.1310)],
)
def test_gpt2_has_the_published_effects_by_position(site, layer, index, effect):
    cells = [{"site": site, "layer": layer, "index": index}]
    close(call("circuit", **NAMES, cells=cells, kind="denoise", max_new_tokens=0)["effect"], effect, 1e-3)


def test_gpt2_has_the_published_attributions():
    found = call("attribute", **NAMES)
    close([found["heads"][layer][head] for layer, head in ((9, 9), (9, 6), (10, 7))], [2.9854, 1.3845, -1.8986], 3e-3)
    close(found["logit_diff"], 3.5519, 1e-3)


@pytest.mark.parametrize("family", tiny.ARCHITECTURES)
def test_every_site_and_kind_equals_plain_hooks(family, folders):
    plain = tiny.reference(folders[family])
    sites, kinds = ["residual", "attention", "mlp", "head"], ["denoise", "noise", "zero", "mean"]
    turn = list(tiny.ARCHITECTURES).index(family)  # so that all sixteen combinations occur
    for at, site in enumerate(sites):
        causes.assert_sweep(family, plain, site, kinds[(at + turn) % 4], cells=3)
    causes.assert_attribution(family, plain)
    causes.assert_steering(family, plain)


def with_attention_input(name, plain, layer, site, edit, ids):
    """The logit difference when `edit` changes what a layer attends with: [pairs, heads, tokens, size]."""
    module = plain.model.layers[layer].self_attn
    source = sys.modules[type(module).__module__]
    original, groups = source.eager_attention_forward, module.num_key_value_groups

    def attend(caller, query, key, value, *args, **options):
        given = {"query": query, "key": key, "value": value}
        if caller is module:
            given |= {part: given[part].repeat_interleave(groups, dim=1) for part in ("key", "value")}
            given[site] = edit(given[site])
        return original(caller, *given.values(), *args, **options)

    with (
        mock.patch.object(source, "eager_attention_forward", attend),
        mock.patch.object(module, "num_key_value_groups", 1),
    ):
        return causes.difference(name, plain, ids, PAIRS)


@pytest.mark.parametrize(("family", "kind"), [("llama", "denoise"), ("qwen3", "zero"), ("gemma2", "denoise")])
def test_queries_keys_and_values_equal_plain_attention_by_head_and_by_position(family, kind, folders):
    plain, asked = tiny.reference(folders[family]), {"model": family, "pairs": PAIRS, "kind": kind}
    clean, corrupt = (causes.ids_for(family, PAIRS, side) for side in ("clean", "corrupt"))
    last, alpha = clean.shape[1] - 1, torch.zeros((), requires_grad=True)
    by_position = {method: call("patch", **asked, head=[1, 2], method=method) for method in ("exact", "gradient")}
    for row, site in enumerate(["query", "key", "value"], 1):
        seen = []
        with_attention_input(family, plain, 1, site, lambda values, seen=seen: seen.append(values) or values, clean)

        def patched(positions, share=1, site=site, written=seen[0].detach() * (kind == "denoise")):  # noqa: B008
            mask = torch.zeros_like(written)
            mask[:, 2, positions] = 1
            ids = corrupt if kind == "denoise" else clean
            return with_attention_input(family, plain, 1, site, lambda x: x + share * mask * (written - x), ids)

        close(call("patch", **asked, site=site)["logit_diff"][1][2], patched(slice(None)).item(), 1e-4)
        close(by_position["exact"]["logit_diff"][row], [patched(at).item() for at in range(last + 1)], 1e-4)
        unpatched = patched(last, alpha)
        estimate = unpatched + torch.autograd.grad(unpatched, alpha)[0]
        close(by_position["gradient"]["logit_diff"][row][last], estimate.item(), 1e-4)
    cells = [{"site": "value", "layer": 1, "index": 2}]
    close(call("circuit", **asked, cells=cells)["after"]["logit_diff"], patched(slice(None)).item(), 1e-4)


def test_a_head_by_position_has_the_rows_that_its_layer_has():
    asked = {"model": "qwen3_5", "pairs": PAIRS}
    assert [len(row) for row in call("patch", **asked, site="key")["effect"]] == [0, 0, 0, 4]
    assert [len(call("patch", **asked, head=[layer, 0])["effect"]) for layer in (0, 3)] == [1, 4]
    last = call("patch", model="llama", pairs=PAIRS, head=[3, 1])["effect"][0]  # only the last token reaches the logits
    close(last, [0] * (len(last) - 1) + [call("patch", model="llama", pairs=PAIRS)["effect"][3][1]], 1e-4)
    assert "head: 4 is out of range" in refused("patch", **asked, head=[0, 4])
    assert "site: one head is swept" in refused("patch", **asked, head=[0, 1], site="mlp")


@torch.no_grad()
@pytest.mark.parametrize("metric", ["logit_diff", "prob_diff"])
def test_lists_of_answers_under_each_metric(metric, folders):
    plain, asked = tiny.reference(folders["llama"]), {"model": "llama", "pairs": LISTS, "metric": metric}
    clean, corrupt = (causes.ids_for("llama", LISTS, side) for side in ("clean", "corrupt"))
    expected = [causes.difference("llama", plain, ids, LISTS, metric) for ids in (clean, corrupt)]
    swept = call("patch", **asked, site="residual")
    close([swept["clean"], swept["corrupt"], max(swept["effect"][0], key=abs)], [*expected, 1], 1e-5)
    assert swept["metric"] == metric
    with causes.hooked(plain.model.layers[2], "head", lambda values: values * (torch.arange(32) >= 8)):
        zeroed = causes.difference("llama", plain, clean, LISTS, metric)
    cells = [{"site": "head", "layer": 2, "index": 0}]
    close(call("circuit", **asked, cells=cells)["after"]["logit_diff"], zeroed, 1e-5)
    split = call("attribute", **asked)
    close(split["logit_diff"], causes.difference("llama", plain, clean, LISTS), 1e-4)
    assert (split["right"], bool(split["notes"])) == ("a, d, e", metric == "prob_diff")


def test_layers_are_skipped_only_where_that_is_right():
    assert can_resume(services.catalogue.network("llama"), "residual")
    assert not can_resume(services.catalogue.network("gemma4"), "residual")  # its last layers read earlier ones' keys


@torch.no_grad()
@pytest.mark.parametrize("family", ["llama", "gemma2"])
def test_a_heads_part_is_its_output_through_the_frozen_norms(family, folders):
    plain, ids = tiny.reference(folders[family]), causes.ids_for(family, PAIRS[:1], "clean")
    layers, found = plain.model.layers, call("attribute", model=family, pairs=PAIRS[:1])
    right, wrong = (services.catalogue.model(family).vocabulary.encode(text)[0] for text in "ab")

    def last(layer, site):
        return causes.values_at(family, plain, layers[layer], site, ids, PAIRS[:1])[0, -1]

    def frozen(norm, whole):
        return (norm.weight + (family == "gemma2")) / (whole.square().mean() + 1e-6).sqrt()

    direction = (plain.lm_head.weight[right] - plain.lm_head.weight[wrong]) * frozen(
        plain.model.norm, last(3, "output")
    )
    heads, mix = last(1, "head"), layers[1].self_attn.o_proj.weight
    after = frozen(layers[1].post_attention_layernorm, mix @ heads) if family == "gemma2" else 1
    close(found["heads"][1][2], (mix[:, 16:24] @ heads[16:24] * after) @ direction, 1e-4)
    close(
        [found["mlp"][2], found["embedding"], found["rest"]],
        [last(2, "mlp") @ direction, last(0, "residual") @ direction, 0],
        1e-4,
    )
    assert bool(found["notes"]) == (family == "gemma2")


def test_an_adapter_is_part_of_the_model(folders, tmp_path):
    merged, files = with_lora(folders["llama"], tmp_path)
    adapter = call("upload_adapter", model="llama", files=files)["adapter"]
    causes.assert_sweep("llama", merged, "head", "denoise", adapter=adapter)
    causes.assert_attribution("llama", merged, adapter=adapter)


@pytest.mark.parametrize("kind", ["denoise", "noise", "zero", "mean"])
def test_a_circuit_equals_its_cells_patched_together(kind, folders):
    plain, places = (
        tiny.reference(folders["llama"]),
        [("head", 0, 1), ("head", 2, 3), ("mlp", 1, 6), ("residual", 3, 5)],
    )
    cells = [dict(zip(("site", "layer", "index"), place, strict=True)) for place in places]
    found = call("circuit", model="llama", pairs=PAIRS, cells=cells, kind=kind, max_new_tokens=3)
    with torch.no_grad():
        close(found["after"]["logit_diff"], causes.patched("llama", plain, PAIRS, kind, places), 1e-4)
    assert found["after"]["heads"] != found["before"]["heads"]


def test_a_zeroed_head_stays_zero_in_the_text_that_follows():
    cells, raw = [{"site": "head", "layer": 0, "index": 1}], {"model": "llama", "mode": "raw"}
    found = call("circuit", model="llama", pairs=PAIRS, cells=cells, max_new_tokens=6)
    for side, ablate in (("before", []), ("after", [[0, 1]])):
        run = call("analyze", **raw, text=PAIRS[0]["clean"], ablate=ablate, max_new_tokens=6)
        assert found[side]["text"] == "".join(
            token["text"] for token in run["tokens"] if token["source"] == "predicted"
        )
    assert found["after"]["heads"][0][1] == 0


def test_pairs_of_several_lengths_and_small_batches_give_the_mean(limit):
    longer = {name: f"one two {text}" if name in ("clean", "corrupt") else text for name, text in PAIRS[1].items()}
    alone = [call("patch", model="llama", pairs=[pair])["logit_diff"] for pair in (*PAIRS, longer)]
    limit(batch_mb_cpu=0.01)
    close(call("patch", model="llama", pairs=[*PAIRS, longer])["logit_diff"], torch.tensor(alone).mean(dim=0), 1e-4)
    assert "pairs[2]" in refused("patch", model="llama", pairs=[*PAIRS, longer], site="mlp")


def test_a_sweep_streams_by_layer_and_leaves_nothing_when_stopped():
    before, hooks = base_logits("llama"), hook_count("llama")
    assert [len(part["effect"]) for part in snapshots("patch", model="llama", pairs=PAIRS)] == [1, 2, 3, 4]
    task = ENDPOINTS["patch"].call({"model": "llama", "pairs": PAIRS, "site": "mlp"})
    next(progress for progress in task if progress.partial)
    task.close()
    call("chat", model="llama", text="Hi", max_new_tokens=1)  # waits for its turn
    assert hook_count("llama") == hooks
    assert torch.equal(base_logits("llama"), before)


def test_a_sweep_that_would_take_too_long_is_estimated_or_refused(limit):
    limit(sweep_seconds=1e-9)
    assert call("patch", model="llama", pairs=PAIRS, method="auto")["method"] == "gradient"
    limit(job_seconds=1e-9)
    assert "method: an exact sweep would take" in refused("patch", model="llama", pairs=PAIRS)


@pytest.mark.parametrize(
    ("pair", "fields", "words"),
    [
        ({"right": "Tokenglass"}, {}, "pairs[0].right: 'Tokenglass' is"),
        ({"wrong": ""}, {}, "pairs[0].wrong: it is empty"),
        ({"wrong": "a"}, {}, "same token"),
        ({"wrong": ["b", "a"]}, {}, "pairs[0].wrong: “a” is listed as right too"),
        ({"right": ["a", "Tokenglass"]}, {}, "pairs[0].right[1]: 'Tokenglass' is"),
        ({"right": []}, {}, "pairs[0].right: got 0; it needs at least 1"),
        ({"corrupt": "The cat sat on 2 2 and the mat"}, {}, "They part at position"),
        ({"corrupt": None}, {}, "needs a second prompt"),
        ({"corrupt": PAIRS[0]["clean"]}, {}, "the same as the first"),
        ({"corrupt": None}, {"kind": "mean"}, "the mean of one prompt"),
        ({"clean": " "}, {}, "pairs[0].clean: the prompt is empty"),
        ({"right_id": 10**6}, {}, "outside this model's vocabulary"),
    ],
)
def test_a_bad_pair_is_named(pair, fields, words):
    assert words in refused("patch", model="llama", pairs=[PAIRS[0] | pair], **fields)


def test_tokens_are_proposed_from_the_models_top_two():
    top = call("inspect", run_id=call("analyze", model="llama", mode="raw", text="The cat")["run_id"])["next"]
    found = call("attribute", model="llama", pairs=[{"clean": "The cat"}], propose=True)
    assert [found["right"], found["wrong"]] == [top[0]["label"], top[1]["label"]]
    close(found["logit_diff"], top[0]["logit"] - top[1]["logit"], 1e-4)


@torch.no_grad()
def test_inspect_follows_named_tokens(folders):
    run = call("analyze", model="llama", mode="raw", text="The cat sat")
    logits = tiny.reference(folders["llama"])(torch.tensor([ids_of(run)])).logits[0, 1]
    for token in call("inspect", run_id=run["run_id"], query=1, follow=["a", " the"])["followed"]:
        close([token["logit"], token["prob"]], [logits[token["id"]], logits.softmax(-1)[token["id"]]], 1e-4)
        assert token["rank"] == 1 + logits.argsort(descending=True).tolist().index(token["id"])
    assert "follow[0]" in refused("inspect", run_id=run["run_id"], follow=["Tokenglass"])


@torch.no_grad()
def test_steering_acts_in_padded_rollouts_attention_and_attribution(folders):
    plain = tiny.reference(folders["llama"])
    vector_id, vector = causes.assert_steering("llama", plain)
    policy = {"model": "llama", "steer": [{"id": vector_id, "scale": -2}]}
    causes.hooked(plain.model.layers[1], "output", lambda x: torch.cat([x[:, :1], x[:, 1:] - 2 * vector], dim=1))
    prompt = causes.ids_for("llama", PAIRS[:1], "clean")[0].tolist()
    for rollout in call("rollouts", **policy, mode="raw", prefix=PAIRS[0]["clean"], max_new_tokens=4)["rollouts"]:
        ids = ids_of(rollout)
        logp = plain(torch.tensor([prompt + ids])).logits[0, len(prompt) - 1 : -1].log_softmax(-1)
        close(rollout["logp"], logp[range(len(ids)), ids], 1e-3)
    problems = [{"prompt": text, "answer": "a"} for text in ("Hi", "The kettle is on and the cat")]
    greedy = {"temperature": 0.01, "max_new_tokens": 5}
    found = call(
        "evaluate",
        **policy,
        **greedy,
        set_id=call("import_set", problems=problems, mode="raw")["set_id"],
        samples=1,
        reward=[{"rule": "contains"}],
    )
    alone = [
        call("chat", **policy, mode="raw", text=problem["prompt"], temperature=0, max_new_tokens=5)
        for problem in problems
    ]
    assert [row["replies"][0] for row in found["rows"]] == [reply["text"] for reply in alone]
    run = call("analyze", **policy, token_ids=prompt, compare=True)
    close(
        call("inspect", run_id=run["run_id"])["next"][0]["prob"],
        plain(torch.tensor([prompt])).logits[0, -1].softmax(-1).max(),
        1e-4,
    )
    causes.assert_attribution("llama", plain, steer=policy["steer"])


def test_a_vector_travels_as_a_file():
    vector = call("steering_vector", model="llama", positive=["Yes"], negative=["No"], layer=2)["vector"]
    archive = base64.b64decode(call("export_adapter", adapter=vector)["zip_base64"])
    assert zipfile.ZipFile(io.BytesIO(archive)).namelist() == ["steering.safetensors"]
    for content in (archive, (SAMPLES / "steering-v1.zip").read_bytes()):
        (again,) = stored_adapter(
            call("upload_adapter", model="llama", files=[uploaded("v.zip", content)])["adapter"]
        ).steering
        assert again.layer == 2
        close(again.vector, stored_adapter(vector).steering[0].vector, 1e-4)
    assert "does not fit" in refused("upload_adapter", model=GPT2, files=[uploaded("v.zip", archive)])
    assert "steer: it was made for llama" in refused("chat", model="qwen3", text="Hi", steer=[{"id": vector}])
