"""The first lesson, and its recording: what a model gave each token of a short text that it wrote."""

from functools import cache

from tokenglass.runtime.base.config import SMALL_MODEL
from tokenglass.runtime.base.schema import Schema
from tokenglass.runtime.base.tasks import Task
from tokenglass.runtime.requests import ChatRequest
from tokenglass.service import chatting
from tokenglass.service.services import services
from tokenglass.ui.framework import blocks
from tokenglass.ui.framework.block_types import About, Block, Strip, Text
from tokenglass.ui.framework.blocks import caption
from tokenglass.ui.tabs.bars import bar, bars
from tokenglass.ui.tabs.results import within
from tokenglass.ui.tabs.start.guesses import Estimate, Lesson, paragraph
from tokenglass.ui.viewer.recordings import FOLDER

NAME = "prediction"
PATH = FOLDER / f"{NAME}.json"
_PROMPT = "The capital of France is"
_TOKENS = 10


class Candidate(Schema):
    label: str
    prob: float


class Prediction(Schema):
    model: str
    prompt: str
    vocabulary: int
    tokens: list[list[Candidate]]  # for each token that was written, the likeliest; it is the first of them


def record() -> Task[Prediction]:
    request = ChatRequest(model=SMALL_MODEL, text=_PROMPT, mode="raw", temperature=0, max_new_tokens=_TOKENS)
    (reply,) = (yield from chatting.chat(request)).record.each
    vocabulary = services.catalogue.model(reply.model).vocabulary
    tokens = [
        [Candidate(label=vocabulary.candidate(token, prob).token.label, prob=prob) for token, prob in odds.alternatives]
        for odds in reply.odds
    ]
    return Prediction(model=reply.model, prompt=_PROMPT, vocabulary=vocabulary.size, tokens=tokens)


@cache
def recorded() -> Prediction:
    return Prediction.model_validate_json(PATH.read_bytes())


def _word(candidate: Candidate) -> str:
    return candidate.label.replace("·", " ").strip() or "a space"


def lesson(found: Prediction, position: int) -> Lesson:
    first = found.tokens[0][0]
    chances = [candidates[0].prob for candidates in found.tokens]
    return Lesson(
        setup=[
            paragraph(
                "A language model writes in tokens, which are words, pieces of words or digits. It reads the text so "
                f"far, and gives each of its {found.vocabulary:,} tokens a probability of coming next."
            ),
            Text(f"{found.prompt} …", "exhibit"),
        ],
        guess=Estimate(f"The model's favourite here is “{_word(first)}”. What probability does it get?", first.prob),
        finding=f"The model gives “{_word(first)}” {first.prob:.0%}, and shares the rest among all its other tokens.",
        picture=_picture(found, within(position, len(found.tokens))),
        remarks=[
            "To write, the model draws one token by these probabilities, adds it to the text, and predicts again. Here "
            f"it always took its favourite, which had between {min(chances):.0%} and {max(chances):.0%}.",
            "All training, in every lesson from here on, only moves these probabilities.",
        ],
        origin=f"A real prediction, recorded on {blocks.short_name(found.model)}.",
    )


def _picture(found: Prediction, position: int) -> Block:
    labels = [candidates[0].label for candidates in found.tokens]
    candidates = found.tokens[position]
    so_far = found.prompt + "".join(labels[:position]).replace("·", " ")
    rest = max(0.0, 1 - sum(each.prob for each in candidates))
    rows = [bar(_word(each), blocks.meter(each.prob)) for each in candidates]
    rows.append(bar(f"The other {found.vocabulary - len(candidates):,} tokens together", blocks.meter(rest)))
    about = About(
        "next",
        f"What comes after “{so_far}”",
        "The model's own probabilities, before any temperature or filter.",
        "A full bar is 100%.",
    )
    text = Strip("What the model wrote", labels, [""] * len(labels), field="position", selected=position)
    return blocks.box(
        "stack",
        blocks.box("written", Text(found.prompt), text),
        caption(
            "The model wrote the underlined part. Click any of its tokens to see what else could have stood there."
        ),
        bars(rows, about),
    )
