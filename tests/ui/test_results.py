"""What a tab says of a result is true of it, and of the inputs that made it."""

import base64
import json
import re

import numpy as np
import pytest

from tests.helpers import SAMPLES, Page, call, close, in_page_words, objects, uploaded
from tests.ui.test_links import link_of, opened
from tokenglass.runtime.attention import maps
from tokenglass.runtime.base.errors import Refusal
from tokenglass.runtime.base.tasks import visitor
from tokenglass.service.services import services
from tokenglass.ui.sharing import dialog
from tokenglass.ui.tabs.attention.state import focus_of, window_of

OUTDATED = "As of your earlier input. Changed since: "
LONG = {"text": " on the mat" * 117}


def sampled(tab="grpo", **form):
    page = Page(tab, open={"export": True})
    page.state["form"] |= {"prefix": "Hi", "answer": "e", "group_size": 3, "max_new_tokens": 4} | form
    return page.do("run")


def blocks_of(page, kind):
    return [block for block in objects(page.drawing()) if block.get("type") == kind]


@pytest.mark.parametrize(
    ("tab", "field", "label"),
    [("attention", "text", "Text to look inside"), ("layers", "text", "Text to trace"), ("grpo", "prefix", "Prompt")],
)
def test_a_result_is_marked_while_its_inputs_differ(tab, field, label):
    page = Page(tab).assign({f"form.{field}": "Hi", "form.max_new_tokens": 2}).do("run")
    view = page.drawing()["view"]
    assert OUTDATED not in page.text()
    assert f"{OUTDATED}{label}." in page.assign({f"form.{field}": "Other"}).text()
    assert page.drawing()["view"] == view, "a draft must not change the drawing"
    assert f"{OUTDATED}Model." in page.assign({f"form.{field}": "Hi", "bar.model": "gpt2"}).text()
    assert OUTDATED not in page.assign({"bar.model": "llama"}).text()


def test_an_update_is_marked_once_a_reward_is_edited():
    page = sampled().assign({"rewards.0": 1}).do("apply")
    assert f"{OUTDATED}Rewards" not in page.assign({"settings.drift": 1}).text()
    assert f"{OUTDATED}Rewards. Press Apply" in page.assign({"rewards.1": 2}).text()


def test_equal_rewards_make_no_adapter():
    page = sampled(answer="never said").do("apply")
    assert "No step was taken" in page.text()
    assert "Chat with the result" not in page.text()
    assert (page.state["shelf"], page.state["bar"]["adapters"]) == ({}, [])
    assert not call("update", group_id=page.state["group_id"])["stepped"]


def test_a_cispo_update_shows_its_cap_and_no_clip_band():
    page = sampled().assign({"rewards.0": 1, "settings.objective": "cispo", "settings.cispo_cap": 3}).do("apply")
    (band,) = next(figure for figure in blocks_of(page, "figure") if figure["name"] == "Ratios by epoch")["layout"][
        "shapes"
    ]
    assert (band["y0"], band["y1"]) == (0, 3)


@pytest.mark.parametrize("tab", ["grpo", "ppo"])
def test_an_export_comes_back_with_its_question_and_can_be_applied(tab):
    first = sampled(tab, system="Be brief").assign({"settings.beta": 0.5, "rewards.1": 2})
    file = uploaded("group.json", base64.b64decode(first.do("group_file").file["base64"]))
    page = Page(tab).assign({"settings.drift": 1, "form.prefix": "Another question"}).do("upload", files=[file])
    for name in ("form", "settings", "rewards"):
        assert page.state[name] == first.state[name]
    close(page.parsed().preview().push, first.parsed().preview().push, 1e-9)
    page.assign({"form.answer": page.parsed().group().rollouts[0].text})
    assert page.parsed().preview().batch.rewards[:2].tolist() == [1, 2]
    assert page.do("apply").state["bar"]["adapters"]


def test_imported_numbers_start_from_their_own_settings():
    file = uploaded("group.json", json.dumps([{"reward": rollout, "logp": [-1]} for rollout in (0, 1)]).encode())
    page = Page("grpo").assign({"settings.drift": 1, "form.prefix": "The example"}).do("upload", files=[file])
    assert not page.parsed().preview().terms.clipped.any()
    assert page.state["form"]["prefix"] == ""


def test_typed_rollouts_keep_the_length_and_a_value_is_used_only_where_it_is_shown():
    page = Page("ppo", completions="one\ntwo").assign({"form.prefix": "Hi", "form.max_new_tokens": 9}).do("score")
    assert page.parsed().group().max_new_tokens == 9
    page.assign({"values.0:0": 0.7, "settings.critic": False, "open.critic": True})
    box = next(control for control in blocks_of(page, "control") if control["field"] == "values.0:0")
    assert (box["disabled"], box["fallback"], page.parsed().preview().batch.values[0, 0]) == (True, 0, 0)


def test_a_click_on_a_pooled_cell_selects_the_weight_that_it_shows():
    page = Page("attention", form=LONG, layer=1, head=2).do("run")
    run = focus_of(page.parsed()).run
    whole = range(len(run.tokens))
    cells = maps.window(run, 1, 2, whole, whole)
    assert maps.cell_size(len(whole)) == 2
    for row, column in [(25, 3), (100, 99), (170, 0)]:
        focus = focus_of(page.do("pick_pair", x=2 * column + 0.5, y=2 * row + 0.5).parsed())
        assert focus.weights()[focus.key] == pytest.approx(cells[row, column], rel=1e-4)


@pytest.mark.parametrize("family", ["llama", "gemma3", "qwen3_5_moe"])
def test_a_window_of_a_map_is_its_rows_pooled(family, monkeypatch):
    monkeypatch.setattr(maps, "_PIXELS", 20)
    monkeypatch.setattr(maps, "_BLOCK_QUERIES", 16)
    run = focus_of(Page("attention", bar={"model": family}, form={"text": "The cat sat. " * 25}).do("run").parsed()).run
    for queries, keys in [(range(73), range(73)), (range(5, 50), range(30, 71)), (range(10), range(40, 50))]:
        exact = maps.rows(run.layers[0], 1, np.array(queries))[:, keys.start : keys.stop]
        expected = maps.pool(exact, maps.cell_size(len(queries)), maps.cell_size(len(keys)))
        np.testing.assert_allclose(maps.window(run, 0, 1, queries, keys), expected, atol=1e-6, strict=True)


def test_a_map_too_costly_to_rebuild_says_which_rows_it_shows(monkeypatch):
    monkeypatch.setattr(maps, "_PIXELS", 50)
    page = Page("attention", form=LONG, layer=1).do("run")
    run = focus_of(page.parsed()).run
    whole = range(len(run.tokens))
    size = maps.cell_size(len(whole))
    monkeypatch.setattr(maps, "_PICTURE_WEIGHTS", 2 * run.layers[1].heads * 50 * len(whole))
    assert f"the largest in 2 of those {size} rows" in page.text()
    exact = maps.rows(run.layers[1], "mean", np.array(whole))
    cells = maps.window(run, 1, "mean", whole, whole, False)
    for row, column in [(0, 0), (20, 3), (30, 30)]:
        taken = exact[[row * size, row * size + size // 2], column * size : (column + 1) * size]
        assert cells[row, column] == pytest.approx(taken.max(), rel=1e-4)
        focus = focus_of(page.do("pick_pair", x=column * size + 1, y=row * size + 1).parsed())
        assert focus.weights()[focus.key] == pytest.approx(cells[row, column], rel=1e-4)
    assert "To be quick" not in page.press("Zoom to token").text()


def test_a_zoomed_map_follows_the_selection_and_holds_its_target():
    page = Page("attention", form=LONG, layer=0, head=1).do("run").press("Zoom to token")
    for query in np.random.default_rng(0).integers(0, 350, 12).tolist():
        state = page.assign({"query": query}).parsed()
        queries, keys = window_of(state, focus_of(state))
        assert (len(queries), query in queries, focus_of(state).target() in keys) == (32, True, True)


def test_a_blank_difference_says_why_and_offers_a_layer():
    page = Page("attention", form={"text": "The kettle is on"}, layer=1, head=0, difference=True).do("run")
    assert "only the maps after layer 1 can differ" in page.press("Switch this head off").text()
    assert focus_of(page.press("Open layer 2").parsed()).weights().any()


def test_all_strips_of_a_trace_select_one_token():
    page = Page("layers", form={"text": "The kettle is on"}).do("run").assign({"position": 1})
    assert [(strip["field"], strip["selected"]) for strip in blocks_of(page, "strip")] == [("position", 1)] * 3


def test_a_stopped_trace_is_shared_as_far_as_it_got(monkeypatch):
    monkeypatch.setattr("tokenglass.runtime.base.tasks.Pace.due", lambda *_, **__: True)
    page = Page("layers", form={"text": "The kettle", "max_new_tokens": 100})
    page.act("run", stop_when=lambda changes: changes.get("shown", {}).get("max_new_tokens") == 3)
    shown, again = (blocks_of(shown, "strip")[0]["labels"] for shown in (page, opened(link_of(page)[0]).do("open")))
    assert (again, len(shown) < 20) == (shown, True)


def test_each_reply_names_its_adapters():
    trained = sampled().assign({"rewards.0": 1}).do("apply").state
    page = Page("chat", bar=trained["bar"], shelf=trained["shelf"], draft="Hi", beside_base=False)
    page.assign({"form.max_new_tokens": 2, "bar.adapters.0.scale": 0.5}).do("run")
    page.assign({"bar.adapters": [], "draft": "Again"}).do("run")
    assert re.findall(r'"With [^"]*"', page.text()) == ['"With GRPO update × 0.5"']


def test_inspect_opens_where_the_least_expected_token_was_chosen():
    page = Page("chat", draft="Hi", form={"max_new_tokens": 8, "seed": 1}).do("run")
    reply = call("chat", text="Hi", max_new_tokens=8, seed=1)
    odds = [token["prob"] for token in reply["tokens"]]
    assert page.do("inspect", turn=0).follow().state["query"] == reply["usage"]["prompt_tokens"] - 1 + np.argmin(odds)


@pytest.fixture
def spent(monkeypatch):
    """gpt2 stands for a model on ZeroGPU whose quota is used up at some point."""
    quota, plainly = {"is_spent": False}, services.catalogue.open

    def open_unless_spent(name):
        if name == "gpt2" and quota["is_spent"] and visitor.get().id != "local":
            raise Refusal("Your quota is spent.", "cpu")
        return plainly(name)

    monkeypatch.setattr(services.catalogue, "open", open_unless_spent)
    monkeypatch.setattr(services.catalogue, "quota_free", lambda: services.catalogue.entry("llama"))
    return quota


def test_the_model_that_costs_no_quota_takes_over_the_action_that_was_refused(spent):
    bar = {"model": "gpt2", "adapters": []}
    attention = Page("attention", bar=bar, form={"text": "The kettle"}, typed=" is on").do("run")
    group = Page("grpo", bar=bar).assign({"form.prefix": "Hi", "form.max_new_tokens": 3}).do("run")
    chat = Page("chat", bar=bar, draft="Hi", form={"max_new_tokens": 3, "seed": 1}).do("run")
    spent["is_spent"] = True

    run = focus_of(attention.act("append_typed").press("costs no quota").parsed()).run
    assert (run.model, "".join(token.text for token in run.tokens)) == ("llama", "<s>The kettle is on")
    group.assign({"rewards.0": 1}).act("apply").press("costs no quota")
    assert (group.state["bar"]["model"], "moved against their push" in group.text()) == ("llama", True)
    (turn,) = chat.act("branch", turn=0, position=0, token_id=77).press("costs no quota").state["turns"]
    assert (turn["asked"]["model"], turn["ids"][0]) == ("llama", 77)


@pytest.mark.parametrize(
    ("tab", "fields", "action", "place", "words"),
    [
        (
            "chat",
            {"draft": "Hi", "form.max_new_tokens": 9000},
            "run",
            "form.max_new_tokens",
            "Longest reply: got 9,",
        ),
        ("chat", {"draft": "Hi", "form.seed": 1e20}, "run", "form.seed", "Seed: it"),
        ("chat", {"draft": "Hi", "form.max_new_tokens": 2000}, "run", "draft", "“Longest reply”"),
        ("chat", {}, "run", "draft", "Message: it is empty"),
        ("attention", {}, "run", "form.text", "Text to look inside: the prompt is empty"),
        ("grpo", {"form.prefix": "Hi"}, "train", "form.answer", "Expected answer: training needs"),
        ("grpo", {"form.prefix": "Hi", "form.group_size": 1}, "run", "form.group_size", "must be at least 2"),
        ("ppo", {"form.prefix": "Hi", "completions": "one"}, "score", "completions", "Completions: got 1"),
        ("layers", {"texts": "\n".join("a" * 17)}, "embed", "texts", "Texts: got 17; the limit is 16"),
    ],
)
def test_a_message_is_in_the_pages_words_and_beside_its_field(tab, fields, action, place, words):
    page = Page(tab).assign(fields).act(action)
    assert (page.told["field"], words in page.notice) == (place, True), page.notice
    assert in_page_words(" ".join(block["text"] for block in objects(page.told) if block.get("type") == "text"))


def test_a_reward_out_of_range_keeps_its_box_and_a_button_clears_it():
    page = sampled().assign({"rewards.1": 1e9})
    assert "rewards.1" in [control["field"] for control in blocks_of(page, "control")]
    assert "at most 1,000,000" in page.act("apply").notice
    assert page.press("Clear it").drawing()["problems"] == {}


def test_a_controls_range_is_the_one_that_the_server_takes(limit):
    page = Page("grpo", open={"sampling": True})
    size = next(control for control in blocks_of(page, "control") if control["field"] == "form.group_size")
    assert (size["label"], size["min"], size["max"]) == ("Group size", 2, services.limits.group_size)
    limit(group_size=6)
    assert '"max": 6' in page.text()


def test_a_rollout_file_with_extra_columns_and_a_number_for_an_answer():
    rows = [{"Text": 4, "logp": [-1], "uid": "a"}, {"text": "5", "LOGP": [-2], "seconds": 3}]
    file = uploaded("group.json", json.dumps({"answer": 4, "run": "x", "rollouts": rows}).encode())
    assert call("grpo_preview", group_id=call("upload_group", file=file)["group_id"])["rewards"] == [1, 0]


@pytest.mark.parametrize(
    ("tab", "action", "sample", "button"),
    [
        ("grpo", "upload", "view-v1.json", "Open a saved view"),
        ("bar", "open_view", "group-v1.json", "Bring your own rollouts"),
        ("chat", "attach", "adapter-v1/adapter_model.safetensors", "Upload a LoRA"),
    ],
)
def test_a_file_opened_with_the_wrong_button_names_the_right_one(tab, action, sample, button):
    file = uploaded(sample.rpartition("/")[2], (SAMPLES / sample).read_bytes())
    assert button in Page(tab).act(action, files=[file]).notice


def test_on_a_space_a_link_goes_through_the_hub_and_an_embed_to_the_host(monkeypatch):
    monkeypatch.setenv("SPACE_ID", "owner/name")
    monkeypatch.setenv("SPACE_HOST", "owner-name.hf.space")
    link, embed = (
        block.text
        for way in ("link", "embed")
        for block in dialog.share({"tab": "chat", "state": {}, "address": "http://127.0.0.1/", "way": way})["form"]
        if getattr(block, "style", "") == "code shared"
    )
    assert link.startswith("https://huggingface.co/spaces/owner/name?tab=chat")
    assert 'src="https://owner-name.hf.space/?tab=chat' in embed
