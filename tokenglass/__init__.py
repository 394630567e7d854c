"""Look inside a language model, train it with rewards, and see what changed."""

from pathlib import Path as _Path

__all__: list[str] = []

# The wheel has runtime/, rl/ and the others inside this package. A checkout keeps them beside it.
if not (_Path(__file__).parent / "runtime").is_dir():
    __path__.append(str(_Path(__file__).parent.parent))
