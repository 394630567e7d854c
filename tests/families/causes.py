"""Patching, attribution and steering against whole passes of plain transformers, with hooks that are written here."""

import random
import re
from contextlib import ExitStack

import torch

from tests.families.plain import hidden_of, layers_of
from tests.helpers import call, close, ids_of
from tokenglass.service.services import services

PAIRS = [
    {"clean": "The cat sat on 1 and the mat", "corrupt": "The cat sat on 2 and the mat", "right": "a", "wrong": "b"},
    {"clean": "The cat sat on 4 and the cat", "corrupt": "The cat sat on 1 and the cat", "right": "c", "wrong": "a"},
]
_BLOCKS = {"attention": "attn|attention|mixer|mamba|conv|temporal", "mlp": "mlp|feed_?forward|ffn|moe|fc2"}


def ids_for(name, pairs, side):
    return torch.tensor([ids_of(call("prepare", model=name, mode="raw", text=pair[side])) for pair in pairs])


def difference(name, plain, ids, pairs, metric="logit_diff"):
    words = services.catalogue.model(name).vocabulary
    logits = plain(input_ids=ids, use_cache=False).logits[:, -1]

    def of(row, answer):
        tokens = [words.encode(text)[0] for text in (answer if isinstance(answer, list) else [answer])]
        return row[tokens].mean() if metric == "logit_diff" else row.softmax(-1)[tokens].sum()

    rows = zip(logits, pairs, strict=True)
    return torch.stack([of(row, pair["right"]) - of(row, pair["wrong"]) for row, pair in rows]).mean()


def writer(layer, site):
    """The last module on a block's way into the residual stream."""
    parts = dict(layer.named_children())
    after = [name for name in parts if re.fullmatch("post_(feedforward|mlp)_layernorm", name)]
    if after:
        return (
            parts[after[0]]
            if site == "mlp"
            else parts.get("post_self_attn_layernorm", parts.get("post_attention_layernorm"))
        )
    if "mixer" in parts and re.search("mlp|moe", type(parts["mixer"]).__name__.lower()):
        return parts["mixer"] if site == "mlp" else None
    found = [
        part
        for name, part in parts.items()
        if re.search(_BLOCKS[site], name) and not re.search("norm|ln|drop|gate", name)
    ]
    return found[0] if found else None


def projection(layer):
    named = writer(layer, "attention") and [
        part
        for name, part in layer.named_modules()
        if re.search(r"(attn|attention|temporal_block|mixer)\.(\w+\.)?(o_proj|out_proj|c_proj|dense|wo)$", name)
    ]
    return named[0] if named else None


def hooked(layer, site, edit):
    """`edit` gets [rows, tokens, width], or all tokens in one list."""
    if site in ("residual", "head"):

        def before(_, args, options):
            if args:
                return (edit(args[0]), *args[1:]), options
            return args, options | {"hidden_states": edit(options["hidden_states"])}

        part = layer if site == "residual" else projection(layer)
        return part.register_forward_pre_hook(before, with_kwargs=True) if part else ExitStack()

    def after(_, __, output):
        return edit(output) if isinstance(output, torch.Tensor) else (edit(output[0]), *output[1:])

    part = layer if site == "output" else writer(layer, site)
    return part.register_forward_hook(after) if part else ExitStack()


def values_at(name, plain, layer, site, ids, pairs):
    seen = []
    with hooked(layer, site, lambda values: seen.append(values.clone()) or values):
        difference(name, plain, ids, pairs)
    return seen[0].reshape(*ids.shape, -1) if seen else None


def patched(name, plain, pairs, kind, cells, alpha=1.0):
    """The logit difference with these (site, layer, index) moved by `alpha` toward what is written in."""
    clean, corrupt, layers = ids_for(name, pairs, "clean"), ids_for(name, pairs, "corrupt"), layers_of(name, plain)
    edits = []
    for site, layer, index in cells:
        with torch.no_grad():
            of_clean, of_corrupt = (values_at(name, plain, layers[layer], site, ids, pairs) for ids in (clean, corrupt))
        if of_clean is None:
            continue
        written = {"denoise": of_clean, "noise": of_corrupt, "zero": 0, "mean": (of_clean + of_corrupt).mean(0) / 2}[
            kind
        ]
        mask = torch.zeros_like(of_clean)
        if site == "head":
            mask.unflatten(2, (services.catalogue.model(name).anatomy.layers[layer].heads, -1))[:, :, index] = 1
        else:
            mask[:, index] = 1

        def edit(values, written=written, mask=mask):
            return values + (alpha * mask * (written - values.reshape(mask.shape))).reshape(values.shape)

        edits.append((layers[layer], site, edit))
    with ExitStack() as stack:
        for edit in edits:
            stack.enter_context(hooked(*edit))
        return difference(name, plain, corrupt if kind == "denoise" else clean, pairs)


def assert_sweep(name, plain, site, kind, cells=6, pairs=PAIRS, **policy):
    """Some cells exactly, and the estimate's first as the slope of that same patch."""
    asked = {"model": name, "pairs": pairs, "site": site, "kind": kind, **policy}
    found = call("patch", **asked)
    grid = found["logit_diff"]
    by_size = sorted(
        (-abs(effect), layer, at) for layer, row in enumerate(found["effect"]) for at, effect in enumerate(row)
    )
    chosen = [by_size[0], *random.Random(0).sample(by_size, cells - 1)]
    with torch.no_grad():
        clean, corrupt = (difference(name, plain, ids_for(name, pairs, side), pairs) for side in ("clean", "corrupt"))
        start, gap = corrupt if kind == "denoise" else clean, clean - corrupt if "noise" in kind else 1
        tolerance = 2e-4 * max(1, abs(clean.item()))
        close([found["clean"], found["corrupt"]], [clean, corrupt], tolerance)
        for _, layer, at in chosen:
            expected = patched(name, plain, pairs, kind, [(site, layer, at)])
            close(grid[layer][at], expected, tolerance)
            close(found["effect"][layer][at] * gap, expected - start, 2 * tolerance)
    _, layer, at = chosen[0]
    alpha = torch.zeros((), requires_grad=True)
    (slope,) = torch.autograd.grad(patched(name, plain, pairs, kind, [(site, layer, at)], alpha), alpha)
    close(
        call("patch", **asked, method="gradient")["logit_diff"][layer][at],
        start + slope,
        5 * tolerance * max(1, abs(slope.item())),
    )


@torch.no_grad()
def assert_attribution(name, plain, **policy):
    """The parts add up to the plain model's difference, before any cap."""
    found, model = call("attribute", model=name, pairs=PAIRS[:1], **policy), services.catalogue.model(name)
    logits = plain(input_ids=ids_for(name, PAIRS[:1], "clean"), use_cache=False).logits[0, -1].double()
    if cap := model.anatomy.logit_cap:
        logits = torch.atanh(logits / cap) * cap
    right, wrong = (model.vocabulary.encode(PAIRS[0][side])[0] for side in ("right", "wrong"))
    total = sum(map(sum, found["heads"])) + sum(found["mlp"]) + found["embedding"] + found["rest"]
    close([found["logit_diff"], total], [logits[right] - logits[wrong]] * 2, 1e-3 * max(1, abs(total)))
    return found


@torch.no_grad()
def assert_steering(name, plain):
    texts, layers = {"positive": ["The cat sat", "Hello there"], "negative": ["No way"]}, layers_of(name, plain)
    layer = min(1, len(layers) - 1)
    made = call("steering_vector", model=name, layer=layer, **texts)

    def last_output(text):
        seen = []
        with layers[layer].register_forward_hook(lambda _, __, output: seen.append(hidden_of(output).clone())):
            plain(input_ids=ids_for(name, [{"text": text}], "text"), use_cache=False)
        return seen[0][0, -1]

    positive, negative = (torch.stack([*map(last_output, side)]).mean(dim=0) for side in texts.values())
    vector = positive - negative
    close(made["norm"] / vector.norm(), 1, 1e-4)
    steered = {"model": name, "mode": "raw", "text": "The kettle is", "steer": [{"id": made["vector"], "scale": 1.5}]}
    reply, ids = call("chat", **steered, temperature=0, max_new_tokens=4), ids_of(call("prepare", **steered))
    with hooked(
        layers[layer], "output", lambda values: torch.cat([values[:, :1], values[:, 1:] + 1.5 * vector], dim=1)
    ):
        for token in reply["tokens"]:
            probs = plain(input_ids=torch.tensor([ids]), use_cache=False).logits[0, -1].softmax(-1)
            close([token["prob"], probs[token["id"]]], [probs.max()] * 2, 1e-4)
            ids.append(token["id"])
    return made["vector"], vector
