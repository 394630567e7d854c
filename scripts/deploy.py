"""Creates or updates a Hugging Face Space from this checkout. Log in first, with `hf auth login`."""

import argparse
import shutil
import sys
import tempfile
from collections.abc import Sequence
from importlib import metadata
from pathlib import Path

from huggingface_hub import HfApi, RepoCard, errors
from packaging.requirements import Requirement

from tokenglass.runtime.base.config import CPU_MODELS, GPU_MODELS, SENTIMENT_MODEL, SMALL_MODEL

ROOT = Path(__file__).resolve().parent.parent

_FOLDERS = ["tokenglass", "runtime", "rl", "service", "ui", "assets", "docs"]
_OWN_FOLDERS = ["views"]  # if the checkout has them
_FILES = ["README.md", "app.py", "tokenglass.toml"]
_SUPPLIED = ("gradio", "spaces", "torch", "torchvision")  # the Space chooses their versions
_PRELOADED = "*.json,*.txt,*.jinja,*.model,model*.safetensors"  # not the copies in other formats
_ADVICE = {
    401: "You are not logged in. Run `hf auth login` with a token that may write.",
    402: "This hardware needs a paid plan or a payment method on the Space's owner.",
    403: "Your token may not write to this owner's Spaces, or the account may not use this hardware.",
    404: "There is no such user or organisation. Give the Space as owner/name.",
    429: "The Hub's rate limit, or its limit on new Spaces, is reached. Try again later.",
}


def pinned_requirements() -> str:
    """With the versions that are installed here, and so the ones that were tested."""
    wanted = map(Requirement, (ROOT / "requirements.txt").read_text().split())
    return "".join(
        f"{need}\n" if need.name in _SUPPLIED else f"{need.name}=={metadata.version(need.name)}\n" for need in wanted
    )


def stage(folder: Path, space: str, hardware: str) -> None:
    """Writes what the Space should hold."""
    for name in [*_FOLDERS, *(name for name in _OWN_FOLDERS if (ROOT / name).is_dir())]:
        shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in _FILES:
        if (ROOT / name).exists():
            shutil.copy(ROOT / name, folder / name)
    (folder / "requirements.txt").write_text(pinned_requirements())
    card = RepoCard.load(folder / "README.md")
    models = CPU_MODELS if hardware.startswith("cpu") else [*GPU_MODELS, SMALL_MODEL]
    card.data["preload_from_hub"] = [f"{model} {_PRELOADED}" for model in [*models, SENTIMENT_MODEL]]
    card.data["thumbnail"] = f"https://huggingface.co/spaces/{space}/resolve/main/assets/web/preview.png"
    card.save(folder / "README.md")


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser("make deploy", description=__doc__)
    parser.add_argument("space", help="owner/name")
    parser.add_argument("--hardware", default="zero-a10g", help="for a new Space: zero-a10g (ZeroGPU), cpu-basic, ...")
    options = parser.parse_args(arguments)
    hub = HfApi()
    try:
        hub.create_repo(
            options.space, repo_type="space", space_sdk="gradio", space_hardware=options.hardware, exist_ok=True
        )
        with tempfile.TemporaryDirectory() as folder:
            stage(Path(folder), options.space, options.hardware)
            hub.upload_folder(
                repo_id=options.space,
                repo_type="space",
                folder_path=folder,
                delete_patterns=[f"{name}/**" for name in _FOLDERS],  # what this checkout no longer has
                commit_message="Deploy Tokenglass",
            )
    except errors.HfHubHTTPError as error:
        status = error.response.status_code
        sys.exit(f"The Hub refused ({status}): {error.server_message or error}\n{_ADVICE.get(status, '')}".strip())
    except (errors.LocalTokenNotFoundError, errors.HFValidationError) as error:
        sys.exit(f"Nothing was deployed: {error}")
    print(f"https://huggingface.co/spaces/{options.space}")


if __name__ == "__main__":
    main()
