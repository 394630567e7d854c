"""Small logs of our own, in trainers' shapes."""

import io
import json
import random
import zipfile

from tests.helpers import uploaded

WORDS = ["red", "green", "blue", "cat", "dog", "rain", "sun", "tree", "road", "lamp", "salt", "wind"]


def healthy_rows(seed=0, steps=12, prompts=4, size=4):
    draw = random.Random(seed)
    return [
        {
            "step": step,
            "prompt": f"Question {(step * prompts + prompt) % 10}",
            "completion": " ".join(draw.choices(WORDS, k=draw.randint(5, 20))) + ".",
            "reward": float(draw.random() < 0.35 + 0.3 * step / steps),
        }
        for step in range(1, steps + 1)
        for prompt in range(prompts)
        for _ in range(size)
    ]


def lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows).encode()


def as_upload(rows, name="log.jsonl"):
    return [uploaded(name, lines(rows))]


def zipped(files):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return buffer.getvalue()
