"""Runs commands as a project's user would: in an environment that has nothing of ours."""

import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

_SHOWN = 4000  # characters of a failed command's output


class Failed(Exception):
    pass


def require(holds: object, otherwise: str) -> None:
    if not holds:
        raise Failed(otherwise)


def run(*command: str | Path, folder: Path | None = None, path: Path | None = None) -> str:
    variables = {name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "VIRTUAL_ENV")}
    variables["OMP_NUM_THREADS"] = "1"  # the models are tiny, and the commands share the cores
    if path:
        variables["PATH"] = f"{path}{os.pathsep}{variables['PATH']}"
    done = subprocess.run(command, cwd=folder, env=variables, capture_output=True, text=True, check=False)
    require(done.returncode == 0, f"{' '.join(map(str, command))}\n{(done.stdout + done.stderr)[-_SHOWN:]}")
    return done.stdout


def uv(*arguments: str | Path) -> str:
    return run(sys.executable, "-m", "uv", *arguments)


def pins(listing: str) -> dict[str, str]:
    """The versions in lines of the form NAME==VERSION."""
    return dict(line.split("==") for line in listing.splitlines() if "==" in line)


@dataclass(frozen=True)
class Environment:
    folder: Path

    @classmethod
    def empty(cls, folder: Path, python: str = sys.executable) -> "Environment":
        uv("venv", "--python", python, folder)
        return cls(folder)

    @property
    def bin(self) -> Path:
        return self.folder / "bin"

    def install(self, *arguments: str | Path) -> None:
        uv("pip", "install", "--python", self.folder, *arguments)

    def versions(self) -> dict[str, str]:
        return pins(uv("pip", "freeze", "--python", self.folder))
