"""Creates or updates a Hugging Face Space from this checkout. Log in first, with `hf auth login`."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from huggingface_hub import HfApi

ROOT = Path(__file__).resolve().parent.parent

_FOLDERS = ["runtime/**", "rl/**", "ui/**", "assets/**", "docs/**"]
_FILES = ["README.md", "app.py", "requirements.txt", "tokenglass.toml"]


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser("make deploy", description=__doc__)
    parser.add_argument("space", help="owner/name")
    parser.add_argument("--hardware", default="zero-a10g", help="for a new Space: zero-a10g (ZeroGPU), cpu-basic, ...")
    options = parser.parse_args(arguments)
    hub = HfApi()
    hub.create_repo(
        options.space, repo_type="space", space_sdk="gradio", space_hardware=options.hardware, exist_ok=True
    )
    hub.upload_folder(
        repo_id=options.space,
        repo_type="space",
        folder_path=ROOT,
        allow_patterns=_FILES + _FOLDERS,
        ignore_patterns=["*.pyc"],
        delete_patterns=_FOLDERS,  # what this checkout no longer has
        commit_message="Deploy Tokenglass",
    )
    print(f"https://huggingface.co/spaces/{options.space}")


if __name__ == "__main__":
    main()
