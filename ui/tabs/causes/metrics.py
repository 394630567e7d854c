"""What the page calls each way to compare the right answer with the wrong one."""

from typing import NamedTuple

from tokenglass.runtime.causes.requests import Metric


class Wording(NamedTuple):
    name: str
    unit: str  # after a number
    meaning: str
    slight: float  # a gap between two prompts below this says little about the model


METRICS: dict[Metric, Wording] = {
    "logit_diff": Wording("logit difference", "logits", "the right answer's score minus the wrong one's", 0.2),
    "prob_diff": Wording(
        "probability difference", "in probability", "the right answer's probability minus the wrong one's", 0.02
    ),
}
