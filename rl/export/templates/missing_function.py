"""Replace this file with one that defines the reward function of the same name."""

from pathlib import Path

NAME = Path(__file__).stem

raise SystemExit(
    f"The source of the reward function {NAME} did not come with this project. Replace functions/{NAME}.py with a file "
    f"that defines {NAME}(prompts, completions, **columns), which returns a number or None for each completion."
)
