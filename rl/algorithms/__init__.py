"""The table of training algorithms. The API, the Train tab and the loop all read it."""

from typing import Any

from tokenglass.rl.algorithms.base import Algorithm
from tokenglass.rl.algorithms.distill import Distill
from tokenglass.rl.algorithms.dpo import Dpo
from tokenglass.rl.algorithms.grpo import Grpo
from tokenglass.rl.algorithms.ppo import Ppo
from tokenglass.rl.algorithms.sft import Sft
from tokenglass.rl.settings import MethodSettings

ALGORITHMS: dict[str, type[Algorithm[Any]]] = {
    "grpo": Grpo,
    "ppo": Ppo,
    "sft": Sft,
    "dpo": Dpo,
    "distill": Distill,
}


def name_of(settings: MethodSettings) -> str:
    """The first algorithm that takes these settings."""
    return next(name for name, algorithm in ALGORITHMS.items() if isinstance(settings, algorithm.settings_type))
