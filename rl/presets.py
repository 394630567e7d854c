"""Published variants, as the settings that each one changes."""

from typing import Any

from rl.requests import Algorithm

_GRPO = {"objective": "grpo", "normalize": True, "clipping": True, "epsilon": 0.2, "epsilon_high": None, "kl": True}

PRESETS: dict[Algorithm, dict[str, dict[str, Any]]] = {
    "grpo": {
        "GRPO": _GRPO,
        "DAPO": _GRPO | {"objective": "dapo", "epsilon_high": 0.28, "kl": False},
        "Dr. GRPO": _GRPO | {"objective": "dr_grpo", "normalize": False, "kl": False},
        "GSPO": _GRPO | {"objective": "gspo", "kl": False},
        "CISPO": _GRPO | {"objective": "cispo", "kl": False},
    },
    "ppo": {
        "λ = 0": {"gae_lambda": 0},
        "λ = 0.95": {"gae_lambda": 0.95},
        "λ = 1": {"gae_lambda": 1},
    },
}


def matching_preset(algorithm: Algorithm, settings: dict[str, Any]) -> str | None:
    presets = PRESETS[algorithm].items()
    return next(
        (name for name, preset in presets if all(settings.get(key) == value for key, value in preset.items())), None
    )
