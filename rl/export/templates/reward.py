"""The reward, part by part, as settings.json lists it. The rules are in rewards/."""

import json
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

import transformers
from rewards.rules import RULES, Reply

SETTINGS = json.loads((Path(__file__).parent / "settings.json").read_text(encoding="utf-8"))


@cache
def tokenizer() -> Any:
    return transformers.AutoTokenizer.from_pretrained(SETTINGS["model"])


@cache
def _classifier(name: str) -> Any:
    return transformers.pipeline("text-classification", name, device="cpu")


def as_reply(ids: Sequence[int], answer: str) -> Reply:
    """The rules see neither special tokens nor reasoning."""
    text = tokenizer().decode(ids, skip_special_tokens=False, clean_up_tokenization_spaces=False)
    opening, closing = SETTINGS["reasoning_markers"]
    if SETTINGS["starts_in_reasoning"] or text.lstrip().startswith(opening):
        text = text.partition(closing)[2].lstrip()
    for token in SETTINGS["special_tokens"]:
        text = text.replace(token, "")
    ended = bool(ids) and ids[-1] in SETTINGS["end_ids"]
    return Reply(text.rstrip("\ufffd"), answer, ids, ended, SETTINGS["max_new_tokens"])


def score(part: dict[str, Any], reply: Reply) -> float | None:
    """Before its weight. None where the rule cannot tell, as for a problem without an answer."""
    if rule := RULES[part["rule"]].score:
        return rule(reply, part)
    classifier = _classifier(part["model"])
    function = "none" if classifier.model.config.num_labels == 1 else "softmax"
    outputs = classifier(reply.text or " ", top_k=None, truncation=True, function_to_apply=function)
    wanted = (part["label"] or "positive").lower()
    return next(found["score"] for found in outputs if len(outputs) == 1 or found["label"].lower() == wanted)


def compute_score(data_source: str, solution_str: str, ground_truth: str, **_: Any) -> dict[str, float]:
    """As verl asks. It hands over the text alone, so a reply counts as ended if it is shorter than the limit."""
    ids = tokenizer()(solution_str, add_special_tokens=False)["input_ids"]
    reply = as_reply(ids + SETTINGS["end_ids"][:1] if len(ids) < SETTINGS["max_new_tokens"] else ids, ground_truth)
    parts = SETTINGS["reward"] + SETTINGS["check"]
    scores = {part["name"]: score(part, reply) or 0.0 for part in parts}
    return {"score": sum(part["weight"] * scores[part["name"]] for part in SETTINGS["reward"]), **scores}
