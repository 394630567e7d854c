"""An example runs on the model that costs no quota, whichever is chosen."""

import pytest

from tests.helpers import Page
from tokenglass.runtime.models.catalogue import Entry
from tokenglass.service import gpu
from tokenglass.service.services import services


@pytest.mark.parametrize("tab", ["attention", "causes", "grpo", "ppo"])
def test_an_example_moves_the_bar_to_the_cpu_model(tab, monkeypatch):
    monkeypatch.setattr(Entry, "on_zerogpu", property(lambda entry: entry.spec.id != "llama"))
    monkeypatch.setattr(
        gpu, "run", lambda job, run=gpu.run: run(job) if job.model == "llama" else pytest.fail(job.model)
    )
    assert services.catalogue.takes_quota("gemma3")
    page = Page(tab, bar={"model": "gemma3", "adapters": []}).do("example", index=0)
    assert page.state["bar"]["model"] == "llama"
