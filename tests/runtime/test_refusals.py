"""A refusal is a value: its field and its remedy are never read out of its words."""

import ast
import pickle
import re

import pytest

from tests.harness.server import ROOT
from tests.helpers import call
from tokenglass.runtime.base.errors import Refusal


@pytest.mark.parametrize(
    ("endpoint", "asked", "path"),
    [
        ("score", {"replies": [], "reward": [{"rule": "exact"}, {"rule": "regex"}]}, ["reward", 1, "pattern"]),
        ("chat", {"text": "Hi", "temperature": -1}, ["temperature"]),
        ("chat", {"mode": "raw", "messages": []}, ["messages"]),
        ("chat", {"text": "Hi", "adapter": "gone"}, ["adapter"]),
        ("import_set", {"problems": [{"prompt": " "}]}, ["problems", 0]),
    ],
)
def test_the_field_is_a_value_and_the_api_names_it(endpoint, asked, path):
    with pytest.raises(Refusal) as caught:
        call(endpoint, **asked)
    refusal = pickle.loads(pickle.dumps(caught.value))  # as from a GPU worker
    assert refusal.path == path
    assert refusal.message.startswith(f"{refusal.field}: ")
    assert "Run /" not in refusal.sentence


def test_no_refusal_keeps_its_field_in_its_words():
    for file in (file for folder in ("runtime", "rl", "service", "ui") for file in (ROOT / folder).rglob("*.py")):
        source = file.read_text()
        assert not re.search(r"\.(message|reason|sentence)\.(startswith|replace|removeprefix)", source), file
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.Call) and getattr(node.func, "id", "") == "Refusal":
                assert not re.match(r"""f?['"][a-z_]+: """, ast.unparse(node.args[0])), (file, node.lineno)
