"""An adapter's changes against two plain models and hooks that are written here."""

import numpy as np
import torch
from scipy.spatial.distance import jensenshannon

from tests.families.causes import hooked
from tests.families.plain import layers_of
from tests.helpers import call, close, ids_of

PROMPT = {"mode": "raw", "text": "The cat sat on the"}


@torch.no_grad()
def assert_changes(name, after, before, **policy):
    """`after` and `before` are plain models. Returns the app's answer."""
    found = call("changes", model=name, **PROMPT, **policy, max_new_tokens=4)
    prompt, reply = ids_of(call("prepare", model=name, **PROMPT)), ids_of(found)
    ids, places = torch.tensor([prompt + reply]), (range(len(reply)), reply)

    def logp(model):
        return model(input_ids=ids, use_cache=False).logits[0, len(prompt) - 1 : -1].double().log_softmax(-1)

    ours, theirs = logp(after), logp(before)
    assert ours.argmax(-1).tolist() == reply
    close([found["logp"], found["base_logp"]], torch.stack([ours[places], theirs[places]]), 1e-3)
    close(found["js"], jensenshannon(ours.exp(), theirs.exp(), axis=1) ** 2, 1e-4)
    assert found["largest"] == np.argmax(found["js"])
    at, gap, outputs = found["largest"], (ours - theirs)[places][found["largest"]], []

    def keep(values):
        outputs.append(values.clone())
        return values

    for layer, share in enumerate(found["recovered"]):
        with hooked(layers_of(name, after)[layer], "output", keep):
            logp(after)
        with hooked(layers_of(name, before)[layer], "output", lambda _: outputs[-1]):
            close(share * gap, (logp(before) - theirs)[places][at], 2e-3)
    assert found["recovered"] or found["note"]
    return found
