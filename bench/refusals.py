"""How quickly a request past a limit is refused, and what small inputs that unpack to much take."""

import io
import json
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from gradio.utils import get_upload_folder
from PIL import Image

from bench import swelling
from bench.measure import Row, call, timed
from tokenglass.runtime.base.errors import Refusal


def _refused(name: str, request: dict[str, Any]) -> None:
    try:
        call(name, **request)
    except Refusal:
        return
    raise AssertionError(f"/{name} accepted a request that is past a limit")


def run() -> Iterator[Row]:
    call("load")
    image = io.BytesIO()
    Image.new("1", (9000, 9000)).save(image, "PNG")
    Path(get_upload_folder()).mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=get_upload_folder()) as folder:

        def file(name: str, content: bytes) -> dict[str, str]:
            (Path(folder) / name).write_bytes(content)
            return {"path": str(Path(folder) / name)}

        message = {"role": "user", "content": "ab 1 " * 10_000}
        cases: dict[str, tuple[str, dict[str, Any]]] = {
            "400,000 characters beyond the context": ("chat", {"messages": [message] * 8}),
            "200 messages of 50,000 characters": ("chat", {"messages": [message] * 200}),
            "raw text beyond the context": ("analyze", {"mode": "raw", "text": "1" * 100_000}),
            "an image of 81 megapixels": ("upload_image", {"file": file("a.png", image.getvalue())}),
            "a video of 60 MB": ("upload_video", {"file": file("a.mp4", bytes(60_000_000))}),
            "a million log-probabilities": (
                "upload_group",
                {"file": file("a.json", json.dumps([{"reward": 0, "logp": [-1] * 500_000}] * 2).encode())},
            ),
        }
        seconds = {what: timed(partial(_refused, *case))[0] for what, case in cases.items()}
    worst = max(seconds, key=seconds.__getitem__)
    yield Row(f"Slowest of {len(cases)} refusals: {worst}", f"{seconds[worst]:.2f} s", "", "1 s", seconds[worst] < 1)
    yield from swelling.run()
