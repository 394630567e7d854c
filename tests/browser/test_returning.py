"""Back and Forward, and a visitor who closes the browser and returns."""

import json

import pytest
from playwright.sync_api import expect

from tests.browser.test_first_minute import PHONE
from tests.browser.test_interruptions import messages, start_a_long_reply
from tests.harness.blog import post
from tests.harness.browser import Visitor
from tests.helpers import SAMPLES, Page, over_the_wire
from tests.runtime.test_media import encoded, shape
from tests.ui.test_links import contains
from tokenglass.ui import opening

PROMPT = "Text to look inside"


def sample(version):
    return json.loads((SAMPLES / f"visit-v{version}.json").read_text())


def kept(visitor):
    entries = visitor.root.evaluate("({...localStorage})")
    return [json.loads(text) for key, text in entries.items() if key.startswith("tokenglass")]


def once_kept(visitor, words):
    """What would be left of this browser if it were killed now."""
    visitor.root.wait_for_function("words => Object.values(localStorage).join().includes(words)", arg=words)
    return visitor.context.storage_state()


def offer(visitor):
    return visitor.bar.get_by_role("region", name="Your earlier work")


@pytest.mark.parametrize(("version", "storage"), [(1, "sessionStorage"), (2, "sessionStorage"), (2, "localStorage")])
def test_a_stored_visit_opens_whole(version, storage):
    entries = sample(version)[storage].values()
    shelf = next(entry["shelf"] for entry in entries if "shelf" in entry)
    stored = next({"tab": entry["tab"], "states": entry["states"]} for entry in entries if "states" in entry)
    first = over_the_wire(opening.boot({"query": "", "kept": stored, "shelf": shelf}))
    assert (first["tab"], first["notice"], len(shelf)) == ("attention", None, 1)
    assert contains(first["shared"]["shelf"], shelf)
    for tab, state in stored["states"].items():
        assert contains(first["states"][tab] | first["shared"], state), tab
        assert Page(tab, **first["states"][tab]).drawing()["problems"] == {}


def test_a_tab_that_was_not_kept_opens_on_its_example_with_the_chosen_model():
    stored = {"tab": "changes", "states": {"chat": {"bar": {"model": "gemma3"}}}}
    first = over_the_wire(opening.boot({"query": "", "kept": stored}))
    assert first["states"]["changes"] == over_the_wire(opening.boot({"query": ""}))["states"]["changes"]
    assert first["shared"]["bar"]["model"] == "gemma3"


def test_the_browser_finds_a_visit_of_either_format(browser, tiny_server):
    fill = """stores => Object.entries(stores).forEach(([name, entries]) => Object.entries(entries).forEach(
        ([key, value]) => window[name].setItem(key, JSON.stringify(value))))"""
    with Visitor(browser, tiny_server.url) as visitor:
        stores = {"localStorage": sample(2)["localStorage"], **sample(1)}
        visitor.at("chat").page.add_init_script(f"({fill})({json.dumps(stores)})")
        visitor.page.evaluate("history.replaceState(null, '')")  # the first format had nothing there
        visitor.start_reload()
        assert visitor.at("attention").field(PROMPT).input_value() == "The kettle is on"
        visitor.open("Chat").fill("Message", "Other").bar.get_by_role("button", name="Open my work").click()
        assert (messages(visitor.at("attention").open("Chat")), visitor.state()["draft"]) == (["Hello"], "A draft")


def test_back_and_forward_step_through_the_tabs_and_a_link_stays_with_its_own(browser, tiny_server):
    link = f"{tiny_server.url}?tab=chat&text=From+a+link&__theme=dark"
    with Visitor(browser, link) as visitor:
        visitor.at("chat").fill("Message", "Mine").open("Attention").fill(PROMPT, "one two").open("Logs")
        assert visitor.page.url == f"{tiny_server.url}?tab=logs&__theme=dark"
        visitor.page.go_back()
        assert visitor.at("attention").reload().field(PROMPT).input_value() == "one two"
        expect(offer(visitor)).to_be_hidden()
        visitor.page.go_back()
        assert (visitor.at("chat").field("Message").input_value(), visitor.page.url) == ("Mine", link)
        visitor.page.go_forward()
        assert visitor.at("attention").field(PROMPT).input_value() == "one two"


def test_work_is_offered_after_a_kill_survives_a_link_and_can_be_forgotten(browser, tiny_server):
    with Visitor(browser, tiny_server.url) as visitor:
        assert kept(visitor.at("chat").open("GRPO")) == []
        visitor.fill("Reward of rollout 1", 3).press("Apply this update").open("Chat").fill("Message", "My draft")
        left = once_kept(visitor, "My draft")
        before = visitor.state()
        visit = visitor.page.evaluate("tokenglass.visit")

    with Visitor(browser, f"{tiny_server.url}?tab=attention&text=A+link", storage_state=left) as visitor:
        expect(offer(visitor.at("attention"))).to_contain_text("(Chat, GRPO and 1 adapter)")
        once_kept(visitor.fill(PROMPT, "From the link"), "From the link")
        offer(visitor).get_by_role("button", name="Open my work").click()
        assert visitor.at("chat").state() == before
        assert (visitor.page.url, visitor.page.evaluate("tokenglass.visit")) == (f"{tiny_server.url}?tab=chat", visit)
        assert len(kept(visitor)) == 2

        visitor.in_bar("Models and adapters").in_bar("Earlier work").in_bar("Forget it")
        assert [entry["visit"] for entry in kept(visitor)] == [visit]
        assert "expired" not in visitor.bar.inner_text()
        with visitor.leaving():
            visitor.in_bar("Forget my work").bar.get_by_role("button", name="Forget everything").click()
        assert (visitor.at("chat").state()["shelf"], visitor.state()["draft"], kept(visitor)) == ({}, "", [])
        drawn = visitor.page.evaluate(
            "state => tokenglass.panels.bar.host.server.draw({state})", {"bar": before["bar"]}
        )
        assert "has expired" in drawn


def test_an_embed_leaves_the_history_and_the_storage_alone(browser, tiny_server, tmp_path):
    frame = f'<iframe src="{tiny_server.url}?tab=chat" width="100%" height="700"></iframe>'
    # On the app's own site, since Chromium may close the storage to a frame from another.
    with (
        post(tmp_path, frame) as address,
        Visitor(browser, address.replace("localhost", "127.0.0.1"), frame=True) as reader,
    ):
        steps = reader.page.evaluate("history.length")
        reader.at("chat").fill("Message", "Mine").open("Logs").root.evaluate("dispatchEvent(new Event('pagehide'))")
        assert (reader.page.evaluate("history.length"), kept(reader)) == (steps, [])


def test_a_notice_is_shown_once_and_goes_with_its_cause(browser, tiny_server):
    with Visitor(browser, tiny_server.url) as visitor:
        picture = {"name": "a.png", "mimeType": "image/png", "buffer": encoded(shape())}
        visitor.at("chat").panel.locator("input[type=file]").set_input_files(picture)
        expect(visitor.panel.get_by_alt_text("Attachment")).to_be_visible()
        assert "cannot see images" in visitor.press("Send").text()
        visitor.bar.get_by_label("Model", exact=True).select_option(index=1)
        assert "cannot see images" not in visitor.idle().text()

        visitor.context.route("**/component_server*/**", lambda route: route.abort())
        visitor.page.evaluate("[tokenglass.current, tokenglass.panels.bar].forEach(panel => panel.redraw())")
        lost = visitor.page.get_by_text("The server did not answer")
        expect(lost).to_have_count(2)
        expect(lost.locator("visible=true")).to_have_count(1)
        visitor.context.unroute("**/component_server*/**")
        expect(lost).to_have_count(0)
        visitor.problems.clear()  # the browser logs each failed request

        assert "as it was before its last change" in visitor.press("New chat").in_bar("Undo").text()


def test_on_a_phone_the_header_is_low_a_lesson_can_be_followed_and_stop_covers_nothing(browser, tiny_server):
    with Visitor(browser, tiny_server.url, height=720, **PHONE) as visitor:
        assert visitor.at("chat").panel.bounding_box()["y"] < 200
        visitor.open("Start").press("4. Learning from rewards")
        expect(visitor.panel.locator(".tg-options > button").first).to_be_in_viewport()
        visitor.panel.locator(".tg-options > button").last.tap()
        expect(visitor.idle().panel.locator(".tg-verdict")).to_be_in_viewport()
        assert visitor.page.evaluate("document.documentElement.scrollWidth <= innerWidth")
        assert visitor.open("Attention").panel.get_by_placeholder("Your own text").bounding_box()["width"] > 150

        start_a_long_reply(visitor.open("Chat"))
        expect(visitor.button("Stop")).to_be_in_viewport(ratio=1)
        visitor.panel.locator(".tg-status progress").tap()
        assert messages(visitor.press("Stop")) == ["Hello there"]
        expect(visitor.panel.get_by_text("Stopped at your request.")).to_be_in_viewport()
