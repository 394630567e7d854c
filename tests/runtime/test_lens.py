"""The fitted lens against NumPy's least squares and plain transformers, and how it is kept."""

import shutil

import numpy as np
import pytest
import torch
import transformers
from hypothesis import given, settings
from hypothesis import strategies as st

import tokenglass
from tests.helpers import SAMPLES, call, close, hook_count, ids_of, refused
from tokenglass.runtime.base.errors import Refusal
from tokenglass.runtime.base.tasks import finish
from tokenglass.runtime.layers import fitting
from tokenglass.runtime.layers import lens as lens_files
from tokenglass.runtime.layers.lens import Lens
from tokenglass.runtime.layers.ridge import NormalEquations
from tokenglass.service import gpu, lenses
from tokenglass.service.services import services
from tokenglass.ui.api import ENDPOINTS

pytestmark = pytest.mark.usefixtures("lens_folder")


def least_squares(inputs, targets, penalty):
    """Ridge as plain least squares on added rows, by SVD in float64."""
    inputs = np.asarray(inputs, float)
    mean = inputs.mean(axis=0)
    deviation = np.where(inputs.std(axis=0) > 1e-9, inputs.std(axis=0), 1)
    rows, width = inputs.shape
    design = np.block(
        [[(inputs - mean) / deviation, np.ones((rows, 1))], [np.sqrt(rows * penalty) * np.eye(width, width + 1)]]
    )
    weight = np.linalg.lstsq(design, np.vstack([targets, np.zeros((width, targets.shape[1]))]), rcond=None)[0]
    return lambda new: (np.asarray(new, float) - mean) / deviation @ weight[:-1] + weight[-1]


@settings(max_examples=25)
@given(st.integers(0, 999), st.integers(3, 60), st.integers(2, 12), st.integers(1, 20), st.sampled_from([0.02, 1]))
def test_the_ridge_is_that_of_least_squares(seed, rows, width, batch, penalty):
    random = np.random.default_rng(seed)
    inputs = (random.normal(size=(rows + 5, width)) * 10 ** random.uniform(-1, 1, width) + 1000).astype(np.float32)
    inputs[:, 0] = 7
    targets = (inputs - 1000) @ random.normal(size=(width, 3)) * 0.01 + random.normal(size=(rows + 5, 3))
    first, *others = zip(*(torch.tensor(each[:rows]).float().split(batch) for each in (inputs, targets)), strict=True)
    sums = NormalEquations(*first)
    for more in others:
        sums.add(*more)
    expected = least_squares(inputs[:rows], targets[:rows], penalty)(inputs)
    close(sums.solve(penalty)(torch.tensor(inputs)), expected, 5e-3 * np.abs(expected - expected.mean(0)).max() + 1e-4)


@torch.no_grad()
def normed_outputs(plain, ids):
    states = plain(input_ids=torch.tensor([ids]), output_hidden_states=True).hidden_states
    return [*(plain.model.norm(hidden)[0] for hidden in states[1:-1]), states[-1][0]]


@torch.no_grad()
def test_a_lens_is_the_regression_on_the_models_own_text(folders, monkeypatch):
    texts = []
    rows_of = fitting.rows_of
    monkeypatch.setattr(fitting, "rows_of", lambda network, batch: texts.append(batch) or rows_of(network, batch))
    monkeypatch.setattr(fitting, "_HELD_OUT_TOKENS", 10_000)
    hooks = hook_count("llama")
    made = call("fit_lens", model="llama")
    *batches, held_out = texts
    fitted_on = [ids for batch in batches for ids in batch]
    assert not set(fitted_on) & set(held_out)
    assert (made["tokens"], hook_count("llama")) == (sum(len(ids) - 1 for ids in fitted_on), hooks)

    plain = transformers.AutoModelForCausalLM.from_pretrained(folders["llama"])

    def stacked(texts, layer):
        return torch.cat([normed_outputs(plain, ids)[layer][1:] for ids in texts])

    def probs(hidden):
        return plain.lm_head(torch.as_tensor(hidden).float()).softmax(-1)

    shortcut = least_squares(stacked(fitted_on, 1), stacked(fitted_on, -1).numpy(), 0.02)
    final, early = probs(stacked(held_out, -1)), stacked(held_out, 1)
    expected = [(final * (final / guess).log()).sum(-1).mean() for guess in (probs(shortcut(early)), probs(early))]
    close([made["kl"][1], made["plain_kl"][1]], expected, 1e-3)
    assert made["kl"][1] < made["plain_kl"][1] and made["kl"][-1] == made["plain_kl"][-1] == 0

    run = call("analyze", model="llama", mode="raw", text="The kettle is on")
    hidden = normed_outputs(plain, ids_of(run))[1][-1]
    for lens, expected in (({"lens_id": made["lens"]}, probs(shortcut(hidden))), ({}, probs(hidden))):
        read = call("inspect", run_id=run["run_id"], layer=1, follow=[" cat"], **lens)
        for token in read["lens"] + read["followed"]:
            close(token["prob"], expected[token["id"]], 1e-4)
    last = call("inspect", run_id=run["run_id"], lens_id=made["lens"])
    assert last["lens"] == last["next"]


@pytest.mark.parametrize("family", ["gemma2", "qwen3_5_moe"])
def test_other_families_get_a_lens(family):
    made = call("fit_lens", model=family)
    assert 0 < made["kl"][0] < made["plain_kl"][0]


def restart():
    services.store.drop(lambda record: isinstance(record, Lens))


def test_a_lens_outlasts_a_restart_but_not_its_weights(folders, offer, tmp_path, lens_folder):
    folder = shutil.copytree(folders["llama"], tmp_path / "model")
    made = call("fit_lens", model=offer("mine", folder))
    restart()
    assert lenses.has_one("mine") and not lenses.has_one("llama")
    assert call("fit_lens", model=offer("twin", folder)) == made | {"cached": True}
    assert [path.suffix for path in lens_folder.iterdir()] == [".safetensors"]
    assert lenses.of_model(offer("half", folder, dtype="bfloat16")) is None

    trained = transformers.AutoModelForCausalLM.from_pretrained(folder)
    trained.model.layers[0].mlp.down_proj.weight.data *= 2
    trained.save_pretrained(tmp_path / "newer")
    (tmp_path / "newer" / "model.safetensors").replace(folder / "model.safetensors")
    assert lenses.of_model("mine").id == made["lens"]  # the weights in memory are still the old ones
    finish(services.catalogue.unload("mine"))
    run = call("analyze", model="mine", text="Hi")["run_id"]
    assert lenses.of_model("mine") is None
    assert "lens_id: it was fitted on other weights" in refused("inspect", run_id=run, lens_id=made["lens"])
    assert "lens_id: this lens has expired or is unknown" in refused("inspect", run_id=run, lens_id="../x")


def test_a_wrapped_model_that_trains_on_gets_a_new_lens(folders, monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    module = transformers.AutoModelForCausalLM.from_pretrained(folders["llama"])
    with tokenglass.wrap(module, transformers.AutoTokenizer.from_pretrained(folders["llama"])) as glass:
        made = glass.fit_lens()
        assert "KL" in made._repr_html_() and glass.fit_lens()["cached"]
        module.model.layers[0].mlp.down_proj.weight.data *= 2  # which torch does not count as a write
        with pytest.raises(Refusal, match="other weights"):
            glass.inspect(run_id=glass.analyze(text="Hi")["run_id"], lens_id=made["lens"])
        assert glass.fit_lens()["kl"] != made["kl"]
    assert not list(tmp_path.rglob("*.safetensors"))


def test_an_adapters_lens_is_its_own_and_stays_off_the_disk(lens_folder):
    vector = call("steering_vector", model="llama", positive=["Yes"], negative=["No"], layer=1)["vector"]
    steered = call("fit_lens", model="llama", steer=[{"id": vector}])
    assert lenses.of_model("llama") is None and not lens_folder.exists()
    assert call("fit_lens", model="llama")["kl"] != steered["kl"]


def test_a_stopped_fit_leaves_nothing():
    hooks = hook_count("llama")
    task = ENDPOINTS["fit_lens"].call({"model": "llama"})
    assert any("writes" in progress.partial["message"] for progress in task)
    task.close()
    assert call("chat", model="llama", text="Hi", max_new_tokens=2)["tokens"]
    assert (lenses.of_model("llama"), hook_count("llama")) == (None, hooks)
    assert not call("fit_lens", model="llama")["cached"]


def test_the_disk_is_bounded_and_a_damaged_file_is_fitted_again(limit, lens_folder):
    limit(lenses_disk_gb=1e-5)
    call("fit_lens", model="qwen3")
    made = call("fit_lens", model="llama")
    (path,) = lens_folder.iterdir()
    path.write_bytes(path.read_bytes()[:100])
    restart()
    assert call("fit_lens", model="llama") == made
    assert lens_files.read(path.read_bytes()).fit.kl == made["kl"]


def test_what_cannot_fit_is_refused(limit):
    model = services.catalogue.model("HuggingFaceTB/SmolLM2-135M-Instruct")
    whole = lenses.plan(model)
    limit(job_seconds=0.9 * gpu.expected_seconds(model, whole.workload(model)))
    assert lenses.plan(model).texts == whole.texts / 2
    limit(job_seconds=5)
    assert "seconds; the limit is 5." in refused("fit_lens", model=model.id)
    limit(lens_mb=10)
    assert "is 19.2 MB; the limit is 10 MB" in refused("fit_lens", model=model.id)


def test_a_file_of_version_1_opens():
    content = (SAMPLES / "lens-v1.safetensors").read_bytes()
    lens = lens_files.read(content)
    assert (lens.fit.weights, lens.fit.kl) == ("owner/name@0123abc in float32", [0.5, 0])
    close(lens(0, torch.tensor([3.0, 6.0])), [11, 25], 0)
    with pytest.raises(Refusal, match="version 2, from a newer"):
        lens_files.read(content.replace(b'"version":1', b'"version":2'))
