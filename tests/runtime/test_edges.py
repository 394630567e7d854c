"""Circuits of edges, against a slow implementation in plain transformers and the values known for GPT-2."""

import pickle
import random

import pytest
import torch
import transformers as tf

from tests import tiny
from tests.families import building, causes
from tests.families.causes import PAIRS
from tests.families.edges import assert_edges, named
from tests.harness.server import GPT2
from tests.helpers import base_logits, call, close, hook_count, refused, snapshots
from tests.runtime.test_causes import LISTS, NAMES, with_lora
from tokenglass.runtime.causes.edges import heads
from tokenglass.runtime.causes.nodes import parse_node
from tokenglass.service import gpu
from tokenglass.ui.api import ENDPOINTS

LLAMA = {"model": "llama", "pairs": PAIRS}
EDGE = {"source": "a0.h1", "reader": "a2.h0.k"}
SHALLOW = tiny.TEXT | {"num_hidden_layers": 2}
TWISTS = {
    "experts and QK norms": tf.Qwen3MoeConfig(**SHALLOW, **tiny.EXPERTS),
    "parallel blocks": tf.GPTNeoXConfig(**SHALLOW),
    "scaled residuals": tf.GraniteConfig(**SHALLOW, residual_multiplier=0.3),
    "norms after blocks and over all heads": tf.Olmo2Config(**SHALLOW, attention_bias=True),
}


def all_edges(**asked):
    return {
        (edge["source"], edge["reader"]): edge["score"] for edge in call("find_circuit", **asked, edges=9999)["edges"]
    }


def test_gpt2_has_the_known_circuit_for_names():
    found = call("find_circuit", **NAMES, edges=100)
    assert found["total_edges"] == 32_491
    close([found["clean"], found["corrupt"]], [3.5519, -3.5519], 1e-3)
    largest = {("a9.h9", "logits"): 6.055, ("embed", "m0"): 5.131, ("a10.h7", "logits"): -3.870}
    assert [(edge["source"], edge["reader"]) for edge in found["edges"][:3]] == list(largest)
    close([edge["score"] for edge in found["edges"][:3]], list(largest.values()), 2e-3)
    curve = {point["edges"]: point["faithfulness"] for point in found["curve"]}
    close([curve[50], curve[100]], [0.20, 0.53], 0.006)
    # The roles are those of Wang and others (2022). Position 10 is the repeated name.
    roles = {head["name"]: (head["position"], head["behaviour"]) for head in found["heads"]}
    assert roles["a9.h9"] == roles["a9.h6"] == roles["a10.h0"] == (14, "copies")
    assert roles["a10.h7"] == roles["a11.h10"] == (14, "suppresses")
    assert roles["a5.h5"] == roles["a6.h9"] == (10, "induction")
    assert roles["a3.h0"] == (10, "duplicate token")
    queries = [("a8.h6", f"{head}.q") for head in ("a9.h6", "a9.h9", "a10.h0")]
    close(call("patch_edges", **NAMES, edges=named(queries))["value"] - found["clean"], -1.1109, 1e-3)


@pytest.mark.parametrize("family", TWISTS)
def test_scores_and_patches_equal_a_slow_implementation(family, tmp_path, offer):
    plain = building.save(TWISTS[family], tmp_path)
    # Two layers of four heads have 110 edges, of which 8 lead from a head to its own layer's MLP.
    assert assert_edges(offer("twisted", tmp_path), plain)["total_edges"] == 110 - 8 * ("parallel" in family)


def test_a_delta_net_is_one_node_and_a_gate_belongs_to_its_query(folders):
    found = assert_edges("qwen3_5", tiny.reference(folders["qwen3_5"]))
    assert found["total_edges"] == (1 + 2 + 3 + 4 + 5 + 6) + 12 * 7 + 11 + 12
    assert "In 3 layers the heads cannot be told apart" in found["notes"][-1]


def test_an_adapter_a_vector_and_lists_of_answers_are_part_of_it(folders, tmp_path):
    merged, files = with_lora(folders["llama"], tmp_path)
    adapter = call("upload_adapter", model="llama", files=files)["adapter"]
    vector_id, vector = causes.assert_steering("llama", tiny.reference(folders["llama"]))
    causes.hooked(merged.model.layers[1], "output", lambda x: torch.cat([x[:, :1], x[:, 1:] + vector], dim=1))
    assert_edges("llama", merged, LISTS, "prob_diff", adapter=adapter, steer=[{"id": vector_id}])


@pytest.mark.parametrize("family", sorted(set(tiny.ARCHITECTURES) - {"gemma4"}))
def test_all_edges_give_the_clean_metric_and_none_the_corrupt(family):
    choose = random.Random(family)
    clean, corrupt = ("".join(choose.choices("0456789", k=5)) for _ in range(2))
    asked = {"model": family, "pairs": [{"clean": clean, "corrupt": corrupt, "right": "a", "wrong": "b"}]}
    asked["ablate"] = [[3, choose.randrange(4)]]
    plain = call("patch", **asked, site="mlp", method="gradient")
    edges = named(all_edges(**asked))
    for listed, keep, side in ((edges, True, "clean"), ([], True, "corrupt"), (edges, False, "corrupt")):
        found = call("patch_edges", **asked, edges=listed, keep=keep)
        close(found["value"], plain[side], 1e-4)
        close(found["faithfulness"], side == "clean", 1e-3)


@torch.no_grad()
def test_a_heads_attention_is_the_models_own(folders):
    family = "gpt_oss"  # which has sinks and a window
    ids = causes.ids_for(family, PAIRS[:1], "clean")
    maps = tiny.reference(folders[family])(ids, output_attentions=True).attentions
    described = call("find_circuit", model=family, pairs=PAIRS[:1], edges=40)["heads"]
    others = torch.linspace(2, ids.shape[1] - 1, 7).long()
    assert len({head["position"] for head in described}) > 1
    for head in described:
        node, at = parse_node(head["name"]), head["position"]
        weights = maps[node.layer][0, node.head]
        close(head["attention"], weights[at, : at + 1], 1e-5)
        close(head["shares"]["previous token"], min(weights[at, at - 1], weights[others, others - 1].mean()), 1e-5)


@torch.no_grad()
def test_what_a_head_writes_is_its_output_through_the_frozen_norm(folders):
    plain, ids = tiny.reference(folders["llama"]), causes.ids_for("llama", PAIRS[:1], "clean")
    head = call("find_circuit", **LLAMA)["heads"][2]
    node, layers = parse_node(head["name"]), plain.model.layers
    outputs, last = (
        causes.values_at("llama", plain, layers[layer], site, ids, PAIRS[:1])[0, head["position"]]
        for layer, site in ((node.layer, "head"), (3, "output"))
    )
    vector = layers[node.layer].self_attn.o_proj(outputs * (torch.arange(32) // 8 == node.head))
    logits = plain.lm_head(vector * plain.model.norm.weight / last.square().mean().sqrt())[: len(tiny.tokenizer())]
    ordered = (logits - logits.mean()).sort().values
    close([token["value"] for token in head["down"] + head["up"]], [*ordered[:5], *ordered.flip(0)[:5]], 1e-3)


def test_each_share_counts_the_tokens_that_its_behaviour_looks_at():
    ids, attention = torch.tensor([[7, 7, 8, 9, 7, 5]]), torch.tensor([[0.5, 0.25, 0.12, 0.08, 0.05, 0]])
    at, raised, lowered = torch.tensor([4]), torch.tensor([[8, 9]]), torch.tensor([[7]])
    for usually in (0.9, 0.01):
        shares = heads._shares(ids, at, attention, torch.tensor([usually]), raised, lowered)
        close(shares[0], [min(0.08, usually), 0.25, 0.25 + 0.12, 0.12 + 0.08, 0.25 + 0.05], 1e-6)


@pytest.mark.parametrize(
    ("induction", "copies", "elsewhere", "named_as"),
    [(0.8, 0.8, 1, "induction"), (0.1, 0.3, 0.5, "copies"), (0.5, 0.5, 1, None), (0.2, 0, 0.2, None), (0, 0, 0, None)],
)
def test_a_head_is_named_only_where_that_is_clear(induction, copies, elsewhere, named_as):
    shares = dict.fromkeys(heads.BEHAVIOURS, 0.0) | {"induction": induction, "copies": copies}
    assert heads.behaviour_of(shares, elsewhere) == named_as


def test_pairs_of_several_lengths_and_small_batches_give_the_mean(limit):
    longer = {name: f"one two {text}" if name in ("clean", "corrupt") else text for name, text in PAIRS[1].items()}
    alone = [all_edges(model="llama", pairs=[pair]) for pair in (*PAIRS, longer)]
    limit(batch_mb_cpu=0.01)
    together = all_edges(model="llama", pairs=[*PAIRS, longer])
    close(list(together.values()), [sum(one[edge] for one in alone) / 3 for edge in together], 1e-4)


def test_a_reversed_gap_is_told_and_a_gap_of_zero_refused():
    flipped = [pair | {"right": pair["wrong"], "wrong": pair["right"]} for pair in PAIRS]
    one, other = (call("find_circuit", model="llama", pairs=pairs, edges=20) for pairs in (PAIRS, flipped))
    close(*([point["faithfulness"] for point in found["curve"]] for found in (one, other)), 1e-4)
    for found in (one, other):
        assert ("negative scores" in "".join(found["notes"])) == (found["clean"] < found["corrupt"])
    cancelling = {"model": "llama", "pairs": [PAIRS[0], flipped[0]]}
    assert "gap is too small" in refused("find_circuit", **cancelling)
    assert call("patch_edges", **cancelling, edges=[EDGE])["faithfulness"] is None


def test_the_curve_streams_and_nothing_is_left_when_it_is_stopped():
    before, hooks = base_logits("llama"), hook_count("llama")
    parts = snapshots("find_circuit", **LLAMA, edges=25)
    assert [len(part["curve"]) for part in parts] == [0, 1, 2, 3]
    assert {(len(part["edges"]), part["kept"]) for part in parts} == {(25, None)}
    found = call("find_circuit", **LLAMA, edges=25)
    assert [point["edges"] for point in found["curve"]] == [5, 10, 20, 25]
    close(call("patch_edges", **LLAMA, edges=found["edges"], keep=True)["value"], found["kept"], 1e-6)
    task = ENDPOINTS["find_circuit"].call(LLAMA)
    next(progress for progress in task if progress.partial)
    task.close()
    call("chat", model="llama", text="Hi", max_new_tokens=1)  # waits for its turn
    assert hook_count("llama") == hooks
    assert torch.equal(base_logits("llama"), before)


def test_its_jobs_and_records_cross_into_a_worker(monkeypatch):
    def crossing(job):
        return pickle.loads(pickle.dumps((yield from run(pickle.loads(pickle.dumps(job))))))

    run = gpu.run
    monkeypatch.setattr(gpu, "run", crossing)
    assert call("patch_edges", **LLAMA, edges=call("find_circuit", **LLAMA, edges=3)["edges"] * 2)["edges"] == 3


@pytest.mark.parametrize(
    ("model", "source", "reader", "words"),
    [
        ("llama", "logits", "m1", "edges[1].source: 'logits' is no source"),
        ("llama", "a0.h1.q", "m1", "is no source"),
        ("llama", "embed", "a1.h1", "edges[1].reader: 'a1.h1' is no reader"),
        ("llama", "a0.h4", "m1", "has no a0.h4"),
        ("llama", "embed", "m4", "has no m4"),
        ("llama", "m1", "a1.h0.q", "does not come before it"),
        ("llama", "a0", "m1", "write a0.h0"),
        ("qwen3_5", "a0.h1", "m1", "write a0."),
        ("gpt_neox", "a1.h0", "m1", "side by side"),
        ("gemma4", "embed", "m1", "cannot be split into edges: each of its layers reads the token again"),
    ],
)
def test_a_bad_edge_is_named(model, source, reader, words):
    assert words in refused("patch_edges", model=model, pairs=PAIRS, edges=named([("embed", "m0"), (source, reader)]))


def test_a_question_without_a_circuit_is_refused_before_any_work(limit):
    for changed, words in (
        ({"corrupt": None}, "pairs[0].corrupt: a circuit needs a second prompt"),
        ({"corrupt": PAIRS[0]["clean"]}, "the same as the first"),
        ({"corrupt": "The cat"}, "They part at position"),
    ):
        assert words in refused("find_circuit", model=GPT2, pairs=[PAIRS[0] | changed])
    limit(circuit_edges=5, job_seconds=1e-9)
    assert "edges: got 6; the limit is 5" in refused("find_circuit", **LLAMA, edges=6)
    assert "pairs: this would take about" in refused("find_circuit", **LLAMA, edges=5)
