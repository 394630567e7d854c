"""Takes the README's animation, and the picture for shared links, from the running app."""

import io
from typing import Any

from PIL import Image

from tests.harness.browser import Visitor, chromium
from tests.harness.server import ROOT, Server

_SIZE = {"width": 1200, "height": 630}
_PAINTING_MS = 4000  # Plotly starts once the page has rested


def _frame(visitor: Any) -> Image.Image:
    return Image.open(io.BytesIO(visitor.page.screenshot())).convert("RGB")


def main() -> None:
    frames: list[tuple[Image.Image, int]] = []
    with Server() as server, chromium() as browser, Visitor(browser, server.url, bare=True, **_SIZE) as visitor:
        slider = visitor.at("start").field("Training step")
        for step in range(0, int(slider.get_attribute("max")) + 1, 3):
            slider.fill(str(step))
            slider.blur()
            frames.append((_frame(visitor), 700))
        frames[-1][0].save(ROOT / "assets/web/preview.png", optimize=True)
        for title in ("Attention", "Layers", "Causes", "GRPO", "Changes"):
            visitor.open(title).page.wait_for_timeout(_PAINTING_MS)
            frames.append((_frame(visitor), 2600))
    pictures, durations = zip(*frames, strict=True)
    pictures[0].save(
        ROOT / "docs/loop.gif", save_all=True, append_images=pictures[1:], duration=list(durations), loop=0
    )


if __name__ == "__main__":
    main()
