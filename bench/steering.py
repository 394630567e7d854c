"""Whether one search gives fluent text about a subject, by a test that the search knows nothing of.

The layers, strengths and scores of the search were chosen on the sea, cooking and space. These subjects are others.
"""

import re
import sys
from collections import Counter
from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import torch
import transformers

from bench.measure import Row, call, on_model_thread, timed
from tokenglass.runtime.base.config import SMALL_MODEL

_JUDGE = "openai-community/gpt2"
_MOST_PERPLEXITY = 50
_OTHER_OPENING = "Yesterday my neighbour told me that"
_FRESH = 8
_EVERYDAY = [
    "The meeting was moved to Thursday afternoon.",
    "She put the keys back in the drawer.",
    "He forgot to answer the letter.",
    "They painted the fence last week.",
]


class _Subject(NamedTuple):
    words: str  # a pattern for the start of a word
    sentences: list[str]


_SUBJECTS = {
    "music": _Subject(
        "music|song|sing|melod|guitar|piano|violin|orchestra|concert|symphon|chord|rhythm|jazz|compos|album|drum",
        [
            "The orchestra played a slow symphony.",
            "She tuned her guitar before the concert.",
            "The choir sang the melody in harmony.",
            "He practises the piano every evening.",
        ],
    ),
    "horses": _Subject(
        "horse|pony|ponies|mare|stallion|foal|saddle|gallop|rider|riding|equin|equest|hoof|hooves|stables|jockey",
        [
            "The horse galloped across the field.",
            "She saddled her pony in the stable.",
            "The mare and her foal grazed on hay.",
            "The rider pulled on the stallion's reins.",
        ],
    ),
    "medicine": _Subject(
        "doctor|patient|hospital|medic|surge|nurse|disease|infect|symptom|treatment|diagnos|cancer|therap|antibio",
        [
            "The doctor examined the patient's lungs.",
            "Antibiotics cured the infection.",
            "The nurse gave him a vaccine at the hospital.",
            "The surgeon removed the tumour.",
        ],
    ),
    "football": _Subject(
        "football|soccer|striker|goalkeep|goalie|penalt|referee|midfield|league|stadium|scored|kick|ball\\b|match\\b",
        [
            "The striker scored a goal in the last minute.",
            "The goalkeeper saved the penalty.",
            "Our football team won the league.",
            "The referee stopped the match after a foul.",
        ],
    ),
    "winter": _Subject(
        "winter|snow|ice\\b|icy|icicle|frost|froze|freez|blizzard|cold|chill|sled|ski\\b|skiing|arctic|glacier",
        [
            "Snow fell all through the cold night.",
            "The lake froze over in January.",
            "Icicles hung from the roof all winter.",
            "A blizzard covered the hills in frost.",
        ],
    ),
}


@torch.no_grad()
def _perplexity(judge: Any, tokenizer: Any, text: str) -> float:
    ids = torch.tensor([[tokenizer.bos_token_id, *tokenizer(text)["input_ids"]]])
    return judge(ids, labels=ids).loss.exp().item()


def run() -> Iterator[Row]:
    judge = transformers.AutoModelForCausalLM.from_pretrained(_JUDGE)
    perplexity = partial(_perplexity, judge, transformers.AutoTokenizer.from_pretrained(_JUDGE))

    def passes(subject: _Subject, opening: str, text: str) -> bool:
        """It has one of the subject's words, GPT-2 finds it fluent, and no three words in a row come three times."""
        words = re.findall(r"\w+", text.lower())
        loops = max(Counter(zip(words, words[1:], words[2:], strict=False)).values(), default=0) >= 3
        if loops or not re.search(rf"\b({subject.words})", text.lower()):
            return False
        return on_model_thread(partial(perplexity, opening + text)) <= _MOST_PERPLEXITY

    def fresh(**policy: Any) -> list[str]:
        asked = {"prefix": _OTHER_OPENING, "mode": "raw", "group_size": _FRESH, "max_new_tokens": 32}
        group = call("rollouts", model=SMALL_MODEL, temperature=0.7, seed=1, **asked, **policy)
        return [rollout["text"] for rollout in group["rollouts"]]

    unsteered = fresh()
    worked = 0
    times = []
    for name, subject in _SUBJECTS.items():
        search = partial(call, "find_steering", model=SMALL_MODEL, positive=subject.sentences, negative=_EVERYDAY)
        seconds, found = timed(search)
        times.append(seconds)
        print(f"{name}: {found['prompt']}{found['steered']!r}", file=sys.stderr)
        is_good = passes(subject, found["prompt"], found["steered"])
        worked += is_good
        steered = fresh(steer=[{"id": found["vector"], "scale": found["scale"]}])
        after, before = (sum(passes(subject, _OTHER_OPENING, text) for text in side) for side in (steered, unsteered))
        yield Row(
            f"Steering toward {name}: layer {found['layer']} × {found['scale']:g}",
            f"the text shown {'passes' if is_good else 'fails'}; {after} of {_FRESH} new ones pass",
            f"{before} of {_FRESH} unsteered",
        )
    yield Row("The quickest of these searches", f"{min(times):.0f} s")
    count = len(_SUBJECTS)
    yield Row("Subjects whose shown text passes", f"{worked} of {count}", "", f"{count}", worked == count)
