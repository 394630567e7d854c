"""The PPO tab's opening example, with and without its Monte-Carlo values."""

from collections.abc import Iterator
from functools import partial

from bench.measure import Row, call, medians
from tokenglass.runtime.base.config import SMALL_MODEL
from tokenglass.ui.tabs.rl.groups import first_view
from tokenglass.ui.tabs.rl.state import PpoState


def run() -> Iterator[Row]:
    sample = partial(call, "rollouts", **first_view(PpoState, SMALL_MODEL).model_dump()["shown"])
    call("load")
    valued, plain = medians(sample, partial(sample, critic_samples=0))
    yield Row("PPO's opening example", f"{valued:.1f} s", f"{plain:.1f} s without values", "20 s", valued < 20)
