"""Published variants, as the settings that each one changes."""

from typing import Any

from tokenglass.rl.objectives import OBJECTIVES

_GRPO = {"normalize": True, "clipping": True, "epsilon": 0.2, "epsilon_high": None, "kl": True}

PRESETS: dict[str, dict[str, dict[str, Any]]] = {
    "grpo": {
        objective.title: {"objective": name, **_GRPO, **objective.preset} for name, objective in OBJECTIVES.items()
    },
    "ppo": {
        "λ = 0": {"gae_lambda": 0},
        "λ = 0.95": {"gae_lambda": 0.95},
        "λ = 1": {"gae_lambda": 1},
    },
}


def matching_preset(algorithm: str, settings: dict[str, Any]) -> str | None:
    presets = PRESETS.get(algorithm, {}).items()
    return next(
        (name for name, preset in presets if all(settings.get(key) == value for key, value in preset.items())), None
    )
