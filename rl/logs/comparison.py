"""How a few runs differ."""

from collections.abc import Sequence

from tokenglass.rl.logs.record import Log


def differences(logs: Sequence[Log]) -> str:
    return ""
