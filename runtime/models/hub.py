"""Finds a checkpoint's files, on the Hub or in a folder. Only safetensors and plain data are ever fetched."""

import glob
import hashlib
import json
import re
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import huggingface_hub
from huggingface_hub import constants, errors
from safetensors import SafetensorError, safe_open
from torch import Tensor

from tokenglass.runtime.base.errors import Refusal, summary
from tokenglass.runtime.base.files import check_size, read_bytes
from tokenglass.runtime.base.tasks import Progress, Task

_HUB_ID = re.compile(r"[A-Za-z0-9][\w.-]{0,95}(/[A-Za-z0-9][\w.-]{0,95})?", re.ASCII)
_DESCRIPTIONS = ["*.json", "*.txt", "*.jinja", "*.model", "*.tiktoken"]
_WEIGHTS = "model.safetensors"
_INDEX = "model.safetensors.index.json"
_NO_SAFETENSORS = "It has no safetensors weights. Pickle files can run code, so they are never loaded."
_GATED = "It is gated: the owner of this app must accept its terms on the Hub and set HF_TOKEN."


def is_hub_id(name: str) -> bool:
    return bool(_HUB_ID.fullmatch(name)) and ".." not in name


@dataclass(frozen=True)
class Checkpoint:
    folder: Path
    repo: str | None = None  # set where the weights may still have to be downloaded
    disposable_bytes: int = 0  # its size, if it came to this disk only because a visitor named it

    def shards(self) -> list[str]:
        index = self.folder / _INDEX
        names = sorted(set(json.loads(index.read_text())["weight_map"].values())) if index.exists() else [_WEIGHTS]
        if not all(name.endswith(".safetensors") and Path(name).name == name for name in names):
            raise Refusal(_NO_SAFETENSORS)
        return names

    def revision(self) -> str:
        """The Hub's commit. A folder has none, so the sizes and times of its files stand for one."""
        if self.repo:
            return f"{self.repo}@{self.folder.name}"
        stats = [path.stat() for kind in ("config.json", "*.safetensors") for path in sorted(self.folder.glob(kind))]
        stamps = self.folder.resolve(), [(stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for stat in stats]
        return f"folder@{hashlib.sha256(repr(stamps).encode()).hexdigest()[:40]}"

    def tensor_names(self) -> list[str]:
        """Reads every shard's header, which also shows whether the files are whole."""
        names: list[str] = []
        for shard in self.shards():
            try:
                with safe_open(self.folder / shard, "pt") as tensors:
                    names += tensors.keys()
            except FileNotFoundError:
                raise Refusal(_NO_SAFETENSORS if shard == _WEIGHTS else f"The shard {shard} is missing.") from None
            except SafetensorError as error:
                raise Refusal(f"The checkpoint is corrupt: {shard}: {summary(error)}.") from None
        return names

    def tensors_shaped(self, shape: Sequence[int]) -> dict[str, Tensor]:
        found: dict[str, Tensor] = {}
        for shard in self.shards():
            with safe_open(self.folder / shard, "pt") as tensors:
                names = tensors.keys()
                found |= {
                    name: tensors.get_tensor(name) for name in names if tensors.get_slice(name).get_shape() == [*shape]
                }
        return found

    @property
    def has_weights(self) -> bool:
        return all((self.folder / shard).exists() for shard in self.shards())

    def download_weights(self) -> Task[None]:
        if self.repo is None:
            return
        shards = self.shards()
        for number, shard in enumerate(shards):
            yield Progress(f"Downloading {self.repo}: shard {number + 1} of {len(shards)}", number / len(shards))
            with _hub_errors(missing_file=_NO_SAFETENSORS):
                huggingface_hub.hf_hub_download(self.repo, shard, revision=self.folder.name)


def locate(source: str, revision: str | None = None) -> Checkpoint:
    """What the owner named: a folder, or else a Hub id."""
    folder = Path(source).expanduser()
    if not folder.is_dir():
        if not is_hub_id(source):
            raise Refusal("There is no such folder, and it is not a Hub id.")
        return from_hub(source, revision)
    configs = [folder / "config.json"] if (folder / "config.json").exists() else sorted(folder.glob("*/config.json"))
    if len(configs) != 1:
        raise Refusal(f"Expected one config.json in the folder or a level down, found {len(configs)}.")
    checkpoint = Checkpoint(configs[0].parent)
    checkpoint.tensor_names()
    return checkpoint


def from_hub(repo: str, revision: str | None = None) -> Checkpoint:
    """Fetch a Hub model's config and tokenizer."""
    with _hub_errors(missing_file="It has no config.json, so it is not a transformers checkpoint."):
        huggingface_hub.hf_hub_download(repo, "config.json", revision=revision)
    return Checkpoint(_download(repo, _DESCRIPTIONS, revision), repo)


def for_a_visitor(repo: str, limit_mb: float) -> Checkpoint:
    """As `from_hub`, if all that loading would fetch is within the limit. Only the index names the shards."""
    was_here = isinstance(huggingface_hub.try_to_load_from_cache(repo, "config.json"), str)
    _check_download(repo, _DESCRIPTIONS, limit_mb, "model")
    checkpoint = from_hub(repo)
    try:
        size = _check_download(repo, [*_DESCRIPTIONS, *map(glob.escape, checkpoint.shards())], limit_mb, "model")
    except BaseException:
        if not was_here:
            remove_from_disk(repo)
        raise
    return replace(checkpoint, disposable_bytes=0 if was_here else size)


def remove_from_disk(repo: str) -> None:
    folder = Path(constants.HF_HUB_CACHE) / "--".join(["models", *repo.split("/")])
    if not folder.exists():
        return
    # Xet's files lie outside the folder, where other models may share them. The library knows which can go.
    cache = huggingface_hub.scan_cache_dir(constants.HF_HUB_CACHE)
    own = frozenset(found for found in cache.repos if found.repo_path.name == folder.name)
    commits = [revision.commit_hash for found in own for revision in found.revisions]
    replace(cache, repos=own).delete_revisions(*commits).execute()  # a copy of a repository has the same commits
    if folder.exists():  # a download that broke off before its first file
        shutil.rmtree(folder)


def fetch_files(repo: str, names: list[str], limit_mb: float, what: str) -> Path:
    _check_download(repo, names, limit_mb, what)
    return _download(repo, names)


@contextmanager
def data_file(repo: str, name: str, limit_mb: float) -> Iterator[Path]:
    """One file of a data set, in a folder that lasts for the block."""
    if not name or name.startswith("/") or ".." in name or "\\" in name:
        raise Refusal("give the file's path inside the data set, such as data/train.jsonl.", field="dataset_file")
    missing = "The data set has no such file. Its page lists them under Files."
    with _one_file(repo, name, limit_mb, "data set's file", missing, repo_type="dataset") as path:
        yield path


def public_file(repo: str, name: str, kind: str, limit_mb: float) -> bytes:
    with _one_file(repo, name, limit_mb, "file", "The repository has no such file.", repo_type=kind) as path:
        return read_bytes(path, limit_mb, "file")


@contextmanager
def _one_file(repo: str, name: str, limit_mb: float, what: str, missing: str, repo_type: str) -> Iterator[Path]:
    """Without the owner's token, which may read what a visitor must not."""
    gated = "It is gated, and only public files are fetched. Download it yourself, and upload it here."
    with tempfile.TemporaryDirectory() as folder:
        fetch: Any = partial(
            huggingface_hub.hf_hub_download, repo, name, cache_dir=folder, repo_type=repo_type, token=False
        )
        with _hub_errors(missing, gated):
            size = fetch(dry_run=True).file_size
        check_size(size or 0, limit_mb, what)
        with _hub_errors(missing, gated):
            path = fetch()
        yield Path(path)


def _download(repo: str, patterns: list[str], revision: str | None = None) -> Path:
    with _hub_errors():
        folder = huggingface_hub.snapshot_download(
            repo, revision=revision, allow_patterns=patterns, ignore_patterns=["*/*"]
        )
    return Path(folder)


def _check_download(repo: str, patterns: list[str], limit_mb: float, what: str) -> int:
    with _hub_errors():
        files = huggingface_hub.snapshot_download(repo, allow_patterns=patterns, ignore_patterns=["*/*"], dry_run=True)
    size = sum(file.file_size or 0 for file in files)
    check_size(size, limit_mb, f"{what} is too large: its download")
    return size


@contextmanager
def _hub_errors(missing_file: str = "A file is missing from its repository.", gated: str = _GATED) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # noqa: BLE001 (the HTTP client's errors share no base class with the Hub's)
        cause = error.__cause__ if isinstance(error, errors.DryRunError | errors.LocalEntryNotFoundError) else None
        match cause or error:
            case errors.GatedRepoError():
                reason = gated
            case errors.RepositoryNotFoundError():
                reason = "It was not found on the Hub: check the spelling, or whether it is private."
            case errors.RevisionNotFoundError():
                reason = "That revision was not found on the Hub."
            case errors.RemoteEntryNotFoundError():
                reason = missing_file
            case failure:
                reason = f"The download failed: {summary(failure)}"
        raise Refusal(reason) from None
