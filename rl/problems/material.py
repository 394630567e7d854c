"""What a method needs of a problem, by the names in `Algorithm.needs`, and what to say when a set lacks it."""

from dataclasses import replace

from tokenglass.rl.conversations import Turn
from tokenglass.rl.episodes import encode_reply
from tokenglass.rl.group import Problem
from tokenglass.rl.problems.sets import Item, ProblemSet
from tokenglass.rl.settings import SamplingSettings
from tokenglass.runtime.base.errors import Refusal
from tokenglass.runtime.models.model import Model

Replies = tuple[tuple[Turn, ...], ...]


def replies_of(item: Item, needs: str) -> Replies:
    """Empty where the item lacks them, and for a method that samples its own."""
    replies = {
        "demonstration": (item.demonstration or item.chosen,),
        "answer": ((Turn("assistant", item.answer),) if item.answer else (),),
        "pair": (item.chosen, item.rejected),
    }.get(needs, ())
    return replies if all(replies) else ()


def has(item: Item, needs: str) -> bool:
    """Whether the reward can score it is asked elsewhere."""
    return needs in ("prompt", "reward") or bool(replies_of(item, needs))


def require(problems: ProblemSet, needs: str) -> None:
    if any(has(item, needs) for item in problems.items):
        return
    reason, in_the_api, on_the_page = {
        "demonstration": (
            "SFT needs demonstrations, and these problems have none. Give them a column `demonstration`",
            "or set on_answers to teach their bare answers",
            "or tick “Teach the bare answers”",
        ),
        "answer": ("these problems have no answers to teach. Give them answers", *["or demonstrations"] * 2),
        "pair": (
            "DPO needs pairs, and these problems have none. Give them the columns `chosen` and `rejected`",
            'or set pairs to "sampled", to have the reward choose among the model\'s own replies',
            "or let the reward choose among the model's own samples, under “Pairs”",
        ),
    }[needs]
    raise Refusal(f"{reason}, {in_the_api}.", field="algorithm", on_page=f"{reason}, {on_the_page}.".replace("`", ""))


def prepared(problems: ProblemSet, index: int, model: Model, sampling: SamplingSettings, needs: str) -> Problem:
    replies = replies_of(problems.items[index], needs)
    if not replies:
        return problems.problem(index, model, sampling)
    problem = problems.problem(index, model, sampling.model_copy(update={"max_new_tokens": 1}))
    is_chat = (sampling.mode or problems.mode) == "chat"
    given = tuple(encode_reply(model, reply, is_chat=is_chat, tools=problem.prompt.tools) for reply in replies)
    length = len(problem.prompt) + max(len(episode.ids) for episode in given)
    if length > model.context:
        raise Refusal(
            f"Problem {index:,}, counted from 0, has {length:,} tokens with its reply; the context limit is "
            f"{model.context:,}."
        )
    return replace(problem, given=given)
