"""Every family, as a tiny random model loaded from a folder, against plain transformers."""

import json

import numpy as np
import pytest
import safetensors.torch
import torch
import transformers as tf

from tests import tiny
from tests.helpers import Page, call, close, hook_count, ids_of, objects, refused
from tokenglass.runtime.attention import checking, maps
from tokenglass.runtime.serving import derived
from tokenglass.service.services import services
from tokenglass.service.stored import get_run

TEXT = "The kettle is on and the cat sat on the mat. The kettle is on, one two three"
every_family = pytest.mark.parametrize("family", tiny.ARCHITECTURES)


def layers_of(model):
    decoder = model.get_decoder()
    return decoder.h if hasattr(decoder, "h") else decoder.layers


def outputs_of(model):
    outputs = []
    for layer in layers_of(model):
        layer.register_forward_hook(
            lambda _, __, output: outputs.append(output[0] if isinstance(output, tuple) else output)
        )
    return outputs


def rows(run, layer, head):
    return np.array(call("attention", run_id=run["run_id"], layer=layer, head=head)["rows"])


@every_family
@torch.no_grad()
def test_maps_lens_and_prediction(family, folders):
    run = call("analyze", model=family, mode="raw", text=TEXT)
    model = tiny.reference(folders[family])
    outputs = outputs_of(model)
    expected = model(torch.tensor([ids_of(run)]), output_attentions=True)
    softmax_layers = [layer for layer in run["layers"] if layer["kind"] != "linear"]
    for layer, eager in zip(softmax_layers, expected.attentions, strict=True):
        for head in range(layer["heads"]):
            close(rows(run, layer["index"], head), eager[0, head], 2e-5)
        close(rows(run, layer["index"], "mean"), eager[0].mean(0), 2e-5)
        outside_window = np.tril(rows(run, layer["index"], 0), -tiny.WINDOW)
        assert outside_window.any() == (layer["kind"] == "full")

    for query in (3, len(run["tokens"]) - 1):
        found = call("inspect", run_id=run["run_id"], layer=3, query=query)
        top = expected.logits[0, query].softmax(-1).topk(10)
        assert found["lens"] == found["next"]
        assert [candidate["id"] for candidate in found["next"]] == top.indices.tolist()
        close([candidate["prob"] for candidate in found["next"]], top.values, 2e-5)

    # The lens at layer 1 is what the model says if the later layers change nothing.
    layers_of(model)[3].register_forward_hook(lambda *_: outputs[1])
    early = model(torch.tensor([ids_of(run)])).logits[0, 5].softmax(-1).topk(10)
    close(
        [candidate["prob"] for candidate in call("inspect", run_id=run["run_id"], layer=1, query=5)["lens"]],
        early.values,
        2e-5,
    )


@every_family
def test_trace_matches_autograd(family, folders):
    hooks = hook_count(family)
    trace = call("trace", model=family, mode="raw", text=TEXT, backward=True)
    model, ids, embedded = tiny.reference(folders[family]), torch.tensor([ids_of(trace)]), []
    outputs = outputs_of(model)
    model.get_input_embeddings().register_forward_hook(lambda _, __, output: embedded.append(output))
    logits = model(ids).logits
    loss = torch.nn.functional.cross_entropy(logits[0, :-1], ids[0, 1:])
    *gradients, at_input = torch.autograd.grad(loss, [*outputs, embedded[0]])

    assert trace["loss"] == pytest.approx(loss.item(), rel=1e-5)
    assert trace["logits"]["rms"] == pytest.approx(logits.square().mean().sqrt().item(), rel=1e-4)
    for layer, output, gradient in zip(trace["layers"], outputs, gradients, strict=True):
        assert layer["shape"] == list(output.shape)
        assert layer["rms"] == pytest.approx(output.square().mean().sqrt().item(), rel=1e-4)
        assert layer["mean"] == pytest.approx(output.mean().item(), abs=1e-4)
        assert layer["grad_rms"] == pytest.approx(gradient.square().mean().sqrt().item(), rel=1e-3)
    close(trace["saliency"], (at_input * embedded[0]).sum(-1)[0].detach(), 1e-4)
    assert all(weight.grad is None for weight in services.catalogue.network(family).module.parameters())
    assert hook_count(family) == hooks


@every_family
@torch.no_grad()
def test_greedy_chat_and_rollouts(family, folders):
    model = tiny.reference(folders[family])
    prompt = ids_of(call("prepare", model=family, text="Hello there"))
    expected = model.generate(torch.tensor([prompt]), max_new_tokens=12, do_sample=False)[0, len(prompt) :]
    assert ids_of(call("chat", model=family, text="Hello there", temperature=0, max_new_tokens=12)) == expected.tolist()

    group = call("rollouts", model=family, prefix="Hello there", temperature=0.6, group_size=6, max_new_tokens=10)
    for rollout in group["rollouts"]:
        ids = ids_of(rollout)
        logp = (model(torch.tensor([prompt + ids])).logits[0, len(prompt) - 1 : -1] / 0.6).log_softmax(-1)
        close(rollout["logp"], logp[range(len(ids)), ids], 1e-3)


@every_family
def test_both_tabs_draw_every_view(family):
    folds = dict.fromkeys(["heads", "pair", "grid", "display", "table", "embeddings"], True)
    page = Page("attention", bar={"model": family}, form={"mode": "raw", "text": TEXT}, open=folds, head=1, typed=" on")
    assert '"warning"' not in page.do("run").text()
    page.state |= {"difference": True, "score": "induction", "layer": 0}
    assert "Before ablation" in page.do("ablate", layer=0, head=1).text()
    page = Page(
        "layers",
        bar={"model": family},
        form={"mode": "raw", "text": TEXT, "backward": True, "max_new_tokens": 3},
        open=folds,
    )
    drawn = page.do("run").do("embed").text()
    assert "Gradient by layer" in drawn
    assert '"warning"' not in drawn


@pytest.mark.parametrize("family", ["qwen3_5", "qwen3_5_moe"])
@torch.no_grad()
def test_a_linear_map_times_v_rebuilds_the_layer(family, folders, monkeypatch):
    run = call("analyze", model=family, mode="raw", text=TEXT * 6)
    assert len(run["tokens"]) > 2 * maps._DELTA_CHUNK
    assert [(layer["index"], layer["kind"]) for layer in run["layers"]][::3] == [(0, "linear"), (3, "full")]
    model, seen = tiny.reference(folders[family]), []
    source = __import__(type(model).__module__, fromlist=[""])
    original = source.torch_chunk_gated_delta_rule

    def spy(query, key, value, **options):
        result = original(query, key, value, **options)
        seen.append((value[0], result[0][0]))
        return result

    monkeypatch.setattr(source, "torch_chunk_gated_delta_rule", spy)
    model(torch.tensor([ids_of(run)]))
    assert len(seen) == 3
    for layer, (values, output) in enumerate(seen):
        for head in range(4):
            weights = rows(run, layer, head)
            assert weights.min() < 0
            assert not np.triu(weights, 1).any()
            close(weights @ values[:, head].numpy(), output[:, head], 1e-5)
    states = call("trace", model=family, mode="raw", text=TEXT)["state"]
    assert [(state["layer"], state["shape"]) for state in states] == [(layer, [1, 4, 8, 8]) for layer in range(3)]


@pytest.mark.parametrize(("family", "part"), [("llama", "self_attn.o_proj"), ("qwen3_5", "linear_attn.out_proj")])
@torch.no_grad()
def test_ablation_equals_zeroing_the_heads_columns(family, part, folders):
    run = call("analyze", model=family, mode="raw", text=TEXT, ablate=[[1, 2]])
    model, found = tiny.reference(folders[family]), call("inspect", run_id=run["run_id"])
    for name in ("next_before", "next"):
        expected = model(torch.tensor([ids_of(run)])).logits[0, -1].softmax(-1).topk(10).values
        close([candidate["prob"] for candidate in found[name]], expected, 1e-5)
        layers_of(model)[1].get_submodule(part).weight[:, 16:24] = 0
    assert found["next"] != found["next_before"]
    assert "ablate" in refused("analyze", model=family, mode="raw", text=TEXT, ablate=[[1, 4]])


@pytest.mark.parametrize(
    ("family", "layers"),
    [("qwen3_moe", [1, 2, 3]), ("gpt_oss", [0, 1, 2, 3]), ("qwen3_5_moe", [0, 1, 2, 3]), ("llama", [])],
)
@torch.no_grad()
def test_routing_shows_the_applied_weights(family, layers, folders):
    trace = call("trace", model=family, mode="raw", text=TEXT)
    assert [routing["layer"] for routing in trace["routing"]] == layers
    if layers:
        logits = tiny.reference(folders[family])(torch.tensor([ids_of(trace)]), output_router_logits=True).router_logits
        for routing, router in zip(trace["routing"], logits, strict=True):
            top = router.topk(2)
            assert routing["experts"] == top.indices.tolist()
            close(routing["weights"], top.values.softmax(-1), 1e-4)
            assert routing["load"] == top.indices.flatten().bincount(minlength=4).tolist()


def test_layers_and_experts_have_whole_ticks():
    for tab in ("attention", "layers"):
        page = Page(tab, bar={"model": "qwen3_5_moe"}, form={"mode": "raw", "text": "Hi"})
        page.state["open"] |= {"layers": True, "lens": True}
        drawn = objects(json.loads(page.do("run").text()))
        axes = [
            block for block in drawn if block.get("title") in ({"text": n, "standoff": 6} for n in ("layer", "expert"))
        ]
        assert len(axes) > 1
        assert all(axis.get("dtick") == 1 or "tickvals" in axis for axis in axes)


def test_a_live_trace_ends_as_a_trace_of_the_whole_text(folders):
    trace = call("trace", model="qwen3_5_moe", mode="raw", text=TEXT, max_new_tokens=5)
    model = tiny.reference(folders["qwen3_5_moe"])
    outputs = outputs_of(model)
    model(torch.tensor([ids_of(trace)]))
    assert [token["source"] for token in trace["tokens"]].count("predicted") == 5
    for layer, output in zip(trace["layers"], outputs, strict=True):
        close(layer["token_rms"], output[0].square().mean(-1).sqrt().detach(), 1e-3)


def test_head_scores_follow_their_definitions():
    run = call("analyze", model="llama", mode="raw", text=TEXT)
    ids = ids_of(run)
    for head in call("heads", run_id=run["run_id"])["heads"][::3]:
        weights = rows(run, head["layer"], head["head"])
        repeats = [[s + 1 for s in range(t) if ids[s] == ids[t]] for t in range(len(ids))]
        assert head["previous_token"] == pytest.approx(np.diagonal(weights, -1).mean(), abs=1e-5)
        assert head["first_token"] == pytest.approx(weights[1:, 0].mean(), abs=1e-5)
        assert head["induction"] == pytest.approx(
            np.mean([weights[t, s].sum() for t, s in enumerate(repeats) if s]), abs=1e-5
        )
        assert head["entropy"] == pytest.approx(
            torch.special.entr(torch.tensor(weights)).sum(1).mean().item(), abs=1e-5
        )


def test_pooling_keeps_a_thin_stripe_and_its_sign():
    values = np.zeros((100, 100), np.float32)
    values[50, 7], values[51, 8] = -0.9, 0.2
    pooled = maps.pool(values, 16, 16)
    assert pooled.shape == (7, 7)
    assert pooled[3, 0] == np.float32(-0.9)


@pytest.mark.parametrize("family", ["gemma2", "gpt_oss"])
def test_a_pair_leads_to_its_weight(family):
    layer = get_run(call("analyze", model=family, mode="raw", text=TEXT)["run_id"]).layers[0]
    pair = maps.pair(layer, 3, 10, 8)
    assert (pair.kv_head, pair.visible) == (1, True)
    assert np.exp(pair.score - pair.log_total) == pytest.approx(pair.weight, rel=1e-4)
    assert not maps.pair(layer, 3, 10, 1).visible


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
@pytest.mark.parametrize("family", ["llama", "qwen3_5", "gemma4"])
def test_half_precision_models_keep_every_view(family, dtype, folders, offer, monkeypatch):
    monkeypatch.setattr(checking, "FULL_PRECISION_TOKENS", 4)
    run = call("analyze", model=offer("half", folders[family], dtype=dtype), mode="raw", text=TEXT)
    assert run["kept_as"] == "float16"
    assert not any("unavailable" in layer for layer in run["layers"])
    close(rows(run, 3, 0).sum(1), 1, 1e-5)
    assert call("inspect", run_id=run["run_id"], layer=1, query=2)["lens"]
    assert call("trace", model="half", mode="raw", text=TEXT, backward=True)["layers"][0]["grad_rms"] > 0


def test_a_model_outside_the_interface_says_why_it_has_no_map(tmp_path, offer):
    config = tf.BloomConfig(vocab_size=tiny.VOCABULARY, hidden_size=32, n_layer=2, n_head=4)
    run = call("analyze", model=offer("bloom", tiny.save(config, tiny.tokenizer(), tmp_path)), mode="raw", text=TEXT)
    assert "attention interface" in refused("attention", run_id=run["run_id"], layer=0, head=0)
    assert call("inspect", run_id=run["run_id"], layer=0)["lens"]
    assert call("chat", model="bloom", text="Hi", max_new_tokens=3)["tokens"]


def test_a_map_or_lens_that_does_not_rebuild_the_model_is_withheld(folders, offer, monkeypatch):
    network = services.catalogue.network(offer("odd", folders["llama"]))
    network.module.lm_head.register_forward_hook(lambda _, __, logits: logits.roll(1, -1))
    monkeypatch.setattr(
        "tokenglass.runtime.models.attention_function.sdpa_attention_forward",
        lambda _, q, *rest, **options: (q.transpose(1, 2), None),
    )
    run = call("analyze", model="odd", mode="raw", text=TEXT)
    assert "would be wrong" in refused("attention", run_id=run["run_id"], layer=0, head=0)
    assert "lens is unavailable" in refused("inspect", run_id=run["run_id"], layer=0)


def test_multi_token_prediction(tmp_path, offer):
    # transformers looks for this family's head in layer 46.
    sizes = {"num_hidden_layers": 46, "n_routed_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 8}
    config = tf.Glm4MoeConfig(**tiny.TEXT | sizes | {"initializer_range": 0.05})
    folder = tiny.save(config, tiny.tokenizer(), tmp_path)
    assert "head is not loaded" in call("trace", model=offer("bare", folder), mode="raw", text="The kettle")["notes"][0]

    weights = safetensors.torch.load_file(tmp_path / "model.safetensors")
    head = {name.replace(".45.", ".46."): value.clone() for name, value in weights.items() if ".layers.45." in name}
    extra = {
        "enorm": torch.ones(32),
        "hnorm": torch.ones(32),
        "shared_head.norm": torch.ones(32),
        "eh_proj": torch.randn(32, 64),
    }
    head |= {f"model.layers.46.{name}.weight": value for name, value in extra.items()}
    other = tmp_path / "with-head"
    tiny.save(config, tiny.tokenizer(), other)
    safetensors.torch.save_file(weights | head, other / "model.safetensors", {"format": "pt"})
    trace = call("trace", model=offer("mtp", other), mode="raw", text="The kettle")

    model, drafted = tiny.reference(str(other)), []
    hook = torch.nn.modules.module.register_module_forward_hook(
        lambda part, _, output: drafted.append(output[1]) if type(part).__name__ == "MtpModel" else None
    )
    with hook:
        model.generate(torch.tensor([ids_of(trace)]), max_new_tokens=4, do_sample=False, use_mtp=True)
    close([candidate["prob"] for candidate in trace["mtp"][0]], drafted[0][0, 0].softmax(-1).topk(5).values, 1e-5)


def test_the_card_reads_the_config():
    card = call("load", model="qwen3_5_moe")["card"]
    assert card["Layer pattern"] == "linear, linear, linear, full"
    assert card["Attention heads"] == "4 query, 2 KV, of size 16"
    assert card["Linear-attention heads"].startswith("4 value, 2 key")
    assert (card["RoPE dimensions"], card["Experts"]) == ("8 of 16", "2 of 4 for each token")
    assert card["Vision tower"] == "2 layers of size 16"
    assert call("load", model="gemma4")["card"]["Attention heads"].endswith("of size 8 or 16")


@pytest.mark.parametrize("size", [1e-7, 1, 1e4])
def test_float16_gradients_neither_vanish_nor_overflow(size, folders, offer):
    def gradient(name):
        network, start = services.catalogue.network(name), []

        def watch(_, __, embedded):
            start.append(embedded.requires_grad_())

        with network.module.get_input_embeddings().register_forward_hook(watch):
            logits, _ = network.forward(torch.tensor([[40, 50, 60]]))
        return network.gradients(logits.float().log_softmax(-1)[0, -1, 7] * size, start)[0]

    half, exact = gradient(offer("half", folders["llama"], dtype="float16")), gradient("llama")
    assert (half - exact).norm() < 0.05 * exact.norm()


@pytest.mark.parametrize("family", ["llama", "qwen3_5"])
def test_views_stay_exact_while_a_half_precision_model_is_being_built(family):
    """transformers then changes the default dtype for the whole process."""
    folds = dict.fromkeys(("heads", "pair", "grid", "table", "tokens"), True)
    pages = [Page(tab, bar={"model": family}, open=folds) for tab in ("attention", "layers", "grpo", "ppo")]
    for page in pages:
        is_rl = "prefix" in page.state["form"]
        page.state["form"] |= {"prefix": "Hi", "max_new_tokens": 4} if is_rl else {"text": "The kettle, the kettle"}
        page.do("run").state |= {"rewards": {"0": 1}} if is_rl else {}
    expected = [page.text() for page in pages]
    derived._known.clear()
    torch.set_default_dtype(torch.bfloat16)
    try:
        assert [page.text() for page in pages] == expected
    finally:
        torch.set_default_dtype(torch.float32)
