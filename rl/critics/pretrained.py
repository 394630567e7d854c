"""A one-output classification checkpoint as PPO's critic. It stays on the CPU, so it costs no GPU quota."""

from bisect import bisect_right
from dataclasses import replace
from functools import cache
from itertools import accumulate
from typing import Any

import numpy as np
import torch
import transformers

from tokenglass.rl.group import Group
from tokenglass.runtime.base.errors import Refusal
from tokenglass.runtime.base.tasks import Progress, Task, finish
from tokenglass.runtime.models import hub
from tokenglass.runtime.models.anatomy import setting
from tokenglass.runtime.models.model import building, model_config


@cache
def _load(source: str, revision: str | None) -> tuple[Any, Any]:
    checkpoint = hub.locate(source, revision)
    config = model_config(checkpoint)
    if config.num_labels != 1:
        raise Refusal(f"It must be a classification checkpoint with one output, and has {config.num_labels}.")
    finish(checkpoint.download_weights())
    by_token = any(name.endswith("ForTokenClassification") for name in config.architectures or [])
    kind = transformers.AutoModelForTokenClassification if by_token else transformers.AutoModelForSequenceClassification
    with building:
        module = kind.from_pretrained(checkpoint.folder, dtype=torch.float32, use_safetensors=True, use_kernels=False)
    return module.eval(), transformers.AutoTokenizer.from_pretrained(checkpoint.folder, trust_remote_code=False)


def with_values(group: Group, prompt: str, source: str, revision: str | None) -> Task[Group]:
    rollouts = []
    for number, rollout in enumerate(group.rollouts):
        yield Progress("Asking the pretrained critic", number / len(group.rollouts))
        pieces = [prompt, *(token.text for token in rollout.tokens[:-1])]
        try:
            values = _values(*_load(source, revision), "".join(pieces), list(accumulate(map(len, pieces))))
        except Refusal as refusal:
            return replace(group, critic_note=f"The pretrained critic gave no values. {refusal}")
        rollouts.append(replace(rollout, values=rollout.values | {"pretrained": values}))
    return replace(group, rollouts=tuple(rollouts))


@torch.no_grad()
def _values(module: Any, tokenizer: Any, text: str, ends: list[int]) -> np.ndarray:
    """The critic's score of `text[:end]` for each end. Text offsets align it, since its tokenizer may differ."""
    encoded = tokenizer(text, return_offsets_mapping=True, verbose=False)
    ids = torch.tensor([encoded["input_ids"]])
    context = setting(module.config, "max_position_embeddings") or ids.shape[1]
    if ids.shape[1] > context:
        raise Refusal(f"The text has {ids.shape[1]:,} of its tokens; its context is {context:,}.")
    if not hasattr(module, "score"):  # an encoder reads both ways, so it must not be shown what follows
        prefixes = (tokenizer(text[:end], return_tensors="pt") for end in ends)
        return np.array([module(**prefix).logits.flatten()[-1].item() for prefix in prefixes])
    scores = module.score(module.base_model(input_ids=ids).last_hidden_state)[0, :, 0].double().numpy()
    # Its last token that lies wholly within the prefix. Added special tokens have empty offsets.
    spans = [(stop, index) for index, (start, stop) in enumerate(encoded["offset_mapping"]) if stop > start]
    return scores[[spans[max(bisect_right(spans, (end, len(scores))) - 1, 0)][1] for end in ends]]
