"""The reward, part by part, as settings.json lists it. The rules are in rewards/, and any others in functions/."""

import asyncio
import importlib.util
import inspect
import json
import math
import sys
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from rewards.rules import RULES, Context, Reply, seen

HERE = Path(__file__).parent
SETTINGS = json.loads((HERE / "settings.json").read_text(encoding="utf-8"))
PARTS = SETTINGS["reward"] + SETTINGS["check"]
MOST_CLASSIFIED_TOKENS = 1024
# What TRL gives a reward function beside the batch, for a trainer that has none of it.
NO_TRAINER = {
    "trainer_state": SimpleNamespace(global_step=0),
    "log_extra": lambda *_: None,
    "log_metric": lambda *_: None,
}


def _load(name: str) -> Callable[..., Any]:
    spec = importlib.util.spec_from_file_location(f"own_{name}", HERE / "functions" / f"{name}.py")
    assert spec and spec.loader
    module = importlib.util.module_from_spec(spec)
    sys.modules[spec.name] = module  # dataclasses look their module up there
    spec.loader.exec_module(module)
    return getattr(module, name)


sys.path.append(str(HERE / "functions"))  # so that a function can import the files beside it
FUNCTIONS = {part["function"]: _load(part["function"]) for part in PARTS if part["rule"] == "python"}


@cache
def tokenizer() -> Any:
    import transformers  # late, so that a missing function is reported at once

    return transformers.AutoTokenizer.from_pretrained(SETTINGS["model"])


@cache
def _classifier(name: str) -> Any:
    import transformers

    return transformers.pipeline("text-classification", name, device="cpu", dtype="float32")


def _without(tokens: Sequence[str], text: str) -> str:
    for token in tokens:
        text = text.replace(token, "")
    return text


def _reasoning_and_answer(text: str) -> tuple[str, str]:
    """Only a block at the very start counts as reasoning."""
    opening, closing = SETTINGS["reasoning_markers"]
    answering = SETTINGS["answer_marker"]
    text = _without([token for token in SETTINGS["special_tokens"] if token not in opening + closing], text)
    body = text.lstrip()
    if SETTINGS["starts_in_reasoning"] or body.startswith(opening):
        reasoning, _, answer = body.removeprefix(opening).partition(closing)
        return reasoning.strip(), answer.lstrip()
    return "", body.removeprefix(answering).lstrip() if answering and body.startswith(answering) else text


def as_reply(ids: Sequence[int], row: Mapping[str, Any]) -> Reply:
    """A row has `asked` where its prompt is not at hand, or has already been through the chat template."""
    decoded = tokenizer().decode(ids, skip_special_tokens=False, clean_up_tokenization_spaces=False)
    reasoning, text = _reasoning_and_answer(decoded.rstrip("\ufffd"))  # the limit can cut a character in half
    prompt = json.loads(row["asked"]) if "asked" in row else row["prompt"]
    context = Context(
        prompt=prompt if isinstance(prompt, str) else tuple((turn["role"], turn["content"]) for turn in prompt),
        other_answers=tuple(row["other_answers"]),
        choices=tuple(row["choices"]),
        columns=row["columns"],
    )
    return Reply(
        text=_without(SETTINGS["special_tokens"], text),
        answer=row["answer"],
        ids=tuple(ids),
        ended=bool(ids) and ids[-1] in SETTINGS["end_ids"],
        max_new_tokens=SETTINGS["max_new_tokens"],
        reasoning=reasoning,
        context=context,
    )


def score(part: dict[str, Any], replies: Sequence[Reply], trainer: Mapping[str, Any]) -> list[float | None]:
    """Before its weight. None where the part cannot tell, as for a problem without an answer."""
    if rule := RULES[part["rule"]].score:
        return [rule(reply, part) for reply in replies]
    if part["rule"] == "python":
        return _call(part["function"], replies, trainer)
    return [_classify(part, seen(reply, part)) for reply in replies]


def _classify(part: dict[str, Any], text: str) -> float:
    classifier = _classifier(part["model"])
    config = classifier.model.config
    limits = (getattr(config, "max_position_embeddings", math.inf), classifier.tokenizer.model_max_length)
    outputs = classifier(
        text or " ",
        top_k=None,
        truncation=True,
        max_length=min(MOST_CLASSIFIED_TOKENS, *limits),
        function_to_apply="none" if config.num_labels == 1 else "softmax",
    )
    wanted = (part["label"] or "positive").strip().lower()
    return next(found["score"] for found in outputs if len(outputs) == 1 or found["label"].lower() == wanted)


def _call(name: str, replies: Sequence[Reply], trainer: Mapping[str, Any]) -> list[float | None]:
    """As TRL calls a reward function, with each of the problems' own columns as an argument."""
    rows = [{"answer": reply.answer} | json.loads(reply.context.columns) for reply in replies]
    prompts = [reply.context.as_in_trl() for reply in replies]
    columns = dict.fromkeys(column for row in rows for column in row)
    arguments = {column: [row.get(column) for row in rows] for column in columns} | {
        "prompts": prompts,
        "completions": [
            reply.whole if isinstance(prompt, str) else [{"role": "assistant", "content": reply.whole}]
            for prompt, reply in zip(prompts, replies, strict=True)
        ],
        "completion_ids": [list(reply.ids) for reply in replies],
        **trainer,
    }
    parameters = inspect.signature(FUNCTIONS[name]).parameters
    if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
        arguments = {key: value for key, value in arguments.items() if key in parameters}
    returned = FUNCTIONS[name](**arguments)
    scores = returned
    if inspect.iscoroutine(returned):
        with ThreadPoolExecutor(1) as pool:  # this thread may be running a loop already, as in verl or a notebook
            scores = pool.submit(asyncio.run, returned).result()
    if len(scores) != len(replies):
        raise ValueError(f"The reward function {name} returned {len(scores)} scores for {len(replies)} completions.")
    return [None if each is None or math.isnan(each) else float(each) for each in scores]


def compute_score(
    data_source: str, solution_str: str, ground_truth: str, extra_info: Mapping[str, Any], **_: Any
) -> dict[str, float]:
    """As verl asks. It hands over the text alone, so a reply counts as ended if it is shorter than the limit."""
    ids = tokenizer()(solution_str, add_special_tokens=False)["input_ids"]
    if len(ids) < SETTINGS["max_new_tokens"]:
        ids += SETTINGS["end_ids"][:1]
    reply = as_reply(ids, {**extra_info, "answer": ground_truth})
    scores = {  # with a prefix, so that no part's name is one of verl's own
        f"{kind}_{part['name']}": score(part, [reply], NO_TRAINER)[0] or 0.0
        for kind in ("reward", "check")
        for part in SETTINGS[kind]
    }
    return {"score": sum(part["weight"] * scores[f"reward_{part['name']}"] for part in SETTINGS["reward"]), **scores}
