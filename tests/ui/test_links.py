"""Share links and saved views, and one sample of every stored format. A released sample is never edited."""

import base64
import json
import secrets
import zlib
from pathlib import Path

import pytest

from tests.helpers import SAMPLES, Page, call, close, over_the_wire, uploaded
from tests.runtime.test_media import encoded, shape
from tokenglass.runtime.base.config import read_config
from tokenglass.service.lookup import stored_adapter
from tokenglass.service.services import services
from tokenglass.ui import opening
from tokenglass.ui.framework.portable import without_results
from tokenglass.ui.server.uploads import Upload
from tokenglass.ui.sharing import links, saved_views


def opened(query):
    first = over_the_wire(opening.boot({"query": query}))
    page = Page(first["tab"], **first["states"][first["tab"]], **first["shared"])
    page.problems = json.dumps(first["notice"] or [])
    return page


def packed(data, version=1):
    return f"{version}." + base64.urlsafe_b64encode(zlib.compress(json.dumps(data).encode())).decode()


def link_of(page):
    return links.write(page.tab.name, page.parsed())


def contains(whole, part):
    """Later releases may add fields, but must keep these."""
    if isinstance(part, dict):
        return all(name in whole and contains(whole[name], value) for name, value in part.items())
    return len(whole) == len(part) and all(map(contains, whole, part)) if isinstance(part, list) else whole == part


@pytest.mark.parametrize(("tab", "query"), json.loads((SAMPLES / "links-v1.json").read_text()).items())
def test_a_version_1_link_opens_whole(tab, query):
    page = opened(query)
    assert (page.tab.name, page.problems) == (tab, "[]")
    assert contains(page.state, links._unpack(query.partition("s=")[2], []))
    drawn = page.do("open").text()
    assert '"type": "strip"' in drawn
    assert '"warning"' not in drawn


def test_the_version_1_files_open():
    group = call("upload_group", file=uploaded("group.json", (SAMPLES / "group-v1.json").read_bytes()))
    assert [rollout["text"] for rollout in group["rollouts"]] == ["36", "It is 15."]
    assert call("ppo_preview", group_id=group["group_id"])["rewards"] == [1, 0]

    files = [uploaded(path.name, path.read_bytes()) for path in (SAMPLES / "adapter-v1").iterdir()]
    (factors,) = stored_adapter(call("upload_adapter", files=files)["adapter"]).lora.values()
    close(factors.scale * factors.b @ factors.a, 4, 0)

    tab, state, problems = saved_views.read(SAMPLES / "view-v1.json")
    assert (tab, problems, state.draft) == ("chat", [], "What is this?")
    assert stored_adapter(state.bar.adapters[0].id).model == "llama"
    assert "Attachment" in Page("chat", **state.model_dump()).text()

    config = read_config(SAMPLES / "config-v1.toml")
    assert (config.models[0].quantization, config.critic.model, config.limits.context_gpu) == (
        "4bit",
        "owner/critic",
        16384,
    )


def test_plain_parameters():
    page = opened("?tab=attention&model=gpt2&mode=raw&text=The+kettle+is&layer=2&head=1&query=1").do("open")
    assert "“The” gives" in page.text()
    assert "(layer 2, head 1)" in page.text()
    page = opened("?tab=ppo&model=gpt2&text=Hi&answer=7&seed=9")
    assert contains(page.state["shown"], {"model": "gpt2", "prefix": "Hi", "answer": "7", "seed": 9})
    assert opened("?text=Hello").state["draft"] == "Hello"
    page = opened("?tab=attention&layer=x&head=2")
    assert ("layer" in page.problems, page.state["head"]) == (True, 2)


def test_a_link_never_names_a_model_or_adapter_that_is_not_offered():
    assert opened("?tab=attention&model=some/model&text=Hi").state["shown"]["model"] is None
    state = {
        "bar": {"model": "some/model"},
        "shown": {"model": "some/model", "text": "Hi"},
        "form": {"text": "Hi", "adapter": "a/b"},
    }
    page = opened(f"tab=attention&s={packed(state)}")
    assert "does not offer the model some/model" in page.problems
    assert (page.state["bar"]["model"], page.state["shown"], page.state["form"]["text"]) == (None, None, "Hi")
    assert "a/b" not in json.dumps(page.state)
    assert opened(f"s={packed({'bar': {'adapters': [{'id': 'a/b'}]}})}").state["bar"]["adapters"] == []


def test_damaged_oversized_and_newer_links_open_what_they_can():
    cut = opened("s=" + packed({"draft": "kept", "edited_reply": secrets.token_hex(500)})[:-200])
    assert (cut.state["draft"], "damaged" in cut.problems) == ("kept", True)
    newer = opened("s=" + packed({"draft": "kept", "later": 1}, version=2))
    assert (newer.state["draft"], "newer" in newer.problems) == ("kept", True)
    for state in ("1." + "A" * 9000, packed({"draft": " " * 5_000_000})):
        page = opened(f"tab=layers&s={state}")
        assert (page.tab.name, "oversized" in page.problems) == ("layers", True)


def test_what_a_link_cannot_carry_is_said_and_a_file_carries_it():
    group = call("rollouts", model="gemma3", prefix="Hi", group_size=2, max_new_tokens=3)["group_id"]
    adapter = call("update", group_id=group, rewards=[0, 1], learning_rate=0.01)["adapter"]
    page = Page("chat", bar={"model": "gemma3", "adapters": [{"id": adapter}]}, draft="Look")
    page.state["form"] |= {"max_new_tokens": 4, "temperature": 0}
    page.do("attach", files=[uploaded("a.png", encoded(shape()))]).do("run")
    assert link_of(page)[1] == ["images or video", "a trained or uploaded adapter"]
    page.state["draft"] = secrets.token_hex(8000)
    assert "8,000 characters" in link_of(page)[1][-1]

    file = uploaded("view.json", saved_views.write("chat", page.parsed()))
    services.store._entries.clear()
    _, state, problems = saved_views.read(Upload(**file).file())
    again = Page("chat", **state.model_dump())
    assert (problems, again.state["draft"]) == ([], page.state["draft"])
    assert again.do("retry", turn=0).state["turns"][0]["ids"] == page.state["turns"][0]["ids"]
    assert Page("bar").do("open_view", files=[file]).goto["tab"] == "chat"


def test_a_link_holds_the_sampled_tokens_themselves():
    page = Page("ppo")
    page.state["form"] |= {"prefix": "Hi", "max_new_tokens": 5}
    page.do("run").state |= {"rewards": {"1": 2.5}, "values": {"0:1": -1}}
    before = page.parsed().preview()
    services.store._entries.clear()
    again = opened(link_of(page)[0]).do("open")
    kind = page.tab.state
    assert without_results(kind, again.state | {}) == without_results(kind, page.parsed().model_dump())
    after = again.do("restore").parsed().preview()
    assert [rollout.ids for rollout in after.group.rollouts] == [rollout.ids for rollout in before.group.rollouts]
    close(after.push, before.push, 1e-9)


@pytest.mark.parametrize("respell", [str, float])
@pytest.mark.parametrize("tab", ["chat", "attention", "layers", "ppo"])
def test_a_saved_view_reads_the_same_with_its_numbers_spelled_otherwise(tab, respell):
    page = Page(tab, **{"chat": {"draft": "42"}, "ppo": {"completions": "1"}}.get(tab, {"layer": 1}))
    texts = {"chat": {}, "ppo": {"prefix": "6", "answer": "36"}}.get(tab, {"text": "12"})
    page.state["form"] |= texts | {"max_new_tokens": 3}
    page.do("run").state |= {"rewards": {"1": 0.5}} if tab == "ppo" else {}
    saved = saved_views.write(tab, page.parsed())
    changed = json.dumps(json.loads(saved, parse_int=respell, parse_float=respell)).encode()
    clean, other = (saved_views.read(Path(uploaded("view.json", content)["path"])) for content in (saved, changed))
    assert other == clean
    assert Page(tab, **other[1].model_dump()).do("restore").text()
