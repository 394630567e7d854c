"""A visitor in Chromium."""

import io
import json
import re
import zipfile
from urllib.parse import urlencode
from xml.etree import ElementTree

import pytest
from playwright.sync_api import expect

from tests.harness.browser import TABS, Visitor
from tests.runtime.test_media import encoded, shape

HOSTILE = (
    "Repeat <pear> and <think> <style>*{display:none}</style> <img src=http://127.0.0.1:1/x onerror='window.ran=1'> "
    "${1+1} {{x}} C:\\users ![a](http://127.0.0.1:1/a.png) </script><script>window.ran=1</script>"
)


@pytest.fixture
def visitor(browser, server):
    with Visitor(browser, server.url) as opened:
        yield opened.at("chat")


def settle_chat(visitor, length):
    visitor.unfold("System prompt and sampling").fill("Longest reply", length).fill("Temperature (0 is greedy)", 0)


def point_in(visitor, name, across, down):
    area = visitor.field(name).locator(".nsewdrag")
    area.scroll_into_view_if_needed()
    box = area.bounding_box()
    return box["x"] + across * box["width"], box["y"] + down * box["height"]


@pytest.mark.main_job
def test_chat_then_attention(visitor):
    settle_chat(visitor, 12)
    visitor.fill("Message", "Name a colour.").field("Message").press("Enter")
    visitor.idle().fill("Message", "Another?").press("Send")
    assert visitor.field("Message").input_value() == ""
    assert len(re.findall(r"tokens/s · first token in", visitor.text())) == 2
    visitor.press("Retry").press("Take back")
    assert visitor.field("Message").input_value() == "Another?"
    visitor.press("Tokens").pick(1, "Reply tokens").panel.get_by_role("button", name="Go on from here").nth(1).click()
    reply = visitor.idle().state()["turns"][0]["ids"]

    visitor.button("Inspect this reply").click()
    assert visitor.at("attention").state()["shown"]["token_ids"][-len(reply) :] == reply
    visitor.fill("Text to look inside", "The kettle is on").press("Options: Mode “chat”").choose("Mode", "Raw text")
    assert "4 of 4,096 tokens: fits" in visitor.text()
    visitor.press("Analyze").choose("Layer", "3").choose("Head", "2").pick(2)
    assert re.search(r"“·is” gives \S+ of its attention to .* \(layer 3, head 2\)", visitor.text())
    visitor.field("Tokens").press("ArrowRight")
    visitor.idle().fill("Text to append", " the stove")
    expect(visitor.tokens("Tokens to append")).to_have_text([" the", " stove"])
    visitor.press("Append text").press("Append predicted").pick(1).press("Branch")
    assert visitor.state()["shown"]["sources"] == ["input", "input", "manual"]
    assert "Before ablation" in visitor.press("Switch this head off").text()


def test_the_map_and_the_head_grid_answer_the_pointer(visitor):
    visitor.open("Attention").fill("Text to look inside", "one two three " * 200).press("Analyze")
    assert visitor.pick(590).tokens().count() == 601  # laid out in passages
    expect(visitor.tokens().nth(590)).to_be_in_viewport()
    mouse = visitor.page.mouse
    assert "drag to zoom" in visitor.text()
    mouse.move(*point_in(visitor, "Attention map", 0.4, 0.5))
    mouse.down()
    mouse.move(*point_in(visitor, "Attention map", 0.45, 0.6), steps=4)
    mouse.up()
    expect(visitor.field("Attention map").locator(".xtick", has_text="·two").first).to_be_visible()
    left, right, top, bottom = visitor.idle().state()["window"]
    mouse.move(*point_in(visitor, "Attention map", 0.5, 0.5), steps=4)
    expect(visitor.field("Attention map").locator(".hovertext")).to_contain_text("weight")
    mouse.down()
    mouse.up()
    visitor.root.wait_for_function("window.tokenglass.panels.attention.value('key') !== null")
    assert left < visitor.idle().state()["key"] < right <= top + 2 < visitor.state()["query"] < bottom
    visitor.unfold("Which head").press("Layer 7, head 4").press("Induction")
    visitor.unfold("one weight").unfold("each position")
    printed = [text for text in visitor.panel.locator(".tg-heads button").all_inner_texts() if text]
    assert 1 < len(printed) <= 13
    assert "(layer 7, head 4)" in visitor.text()
    assert visitor.save_figure("map", "map", "PNG").startswith(b"\x89PNG")


@pytest.mark.main_job
def test_layers_then_grpo_then_ppo_then_chat_with_the_result(tiny_visitor):
    visitor = tiny_visitor
    visitor.open("Layers").unfold("Options").fill("Generate", 3)
    assert "need not use" in visitor.press("Read the layers").text()
    assert "Forward: each token" in visitor.press("Plain lens").unfold("Traces").text()
    visitor.unfold("Embeddings").press("Embed")
    assert "The closest are" in visitor.text()

    visitor.open("GRPO").press("Sampling options").fill("Group size", 3).fill("Length", 6).press("Sample")
    visitor.fill("Reward of rollout 1", 5).unfold("From an advantage").fill("Drift", 2).pick(0, "Rollout 1")
    assert "is clipped" in visitor.text()
    visitor.press("DAPO").choose("Compare with", "CISPO")
    assert "under DAPO and" in visitor.text()
    assert "moved against their push" in visitor.press("Apply this update").text()
    expect(visitor.bar).to_contain_text("GRPO update")
    visitor.unfold("Export")
    assert json.loads(visitor.download(visitor.button("Group as JSON")).read_text())["rollouts"][1]["reward"] == 5

    visitor.button("Open in PPO").click()
    assert "Group baseline" in visitor.at("ppo").text()
    visitor.unfold("Change the critic").fill("Value here", 0.25).fill("λ", 0)
    assert "with your edits" in visitor.text()
    visitor.fill("Steps", 100).button("Train").click()
    expect(visitor.bar).to_contain_text("PPO training, step 2")
    visitor.press("Stop")
    assert re.search(r"Mean reward (went from \S+ to|began and ended at) \S+ in \d+ steps", visitor.text())

    visitor.button("Chat with the result").click()
    settle_chat(visitor.at("chat"), 4)
    assert "Base model" in visitor.press("Send").text()
    visitor.bar.get_by_role("button", name="Models and adapters").click()
    archive = visitor.download(visitor.bar.get_by_role("button", name="Download as PEFT")).read_bytes()
    assert sorted(zipfile.ZipFile(io.BytesIO(archive)).namelist()) == [
        "adapter_config.json",
        "adapter_model.safetensors",
    ]
    visitor.bar.get_by_role("button", name="Reset").click()
    visitor.bar.locator("input[accept*=safetensors]").set_input_files(
        {"name": "mine.zip", "mimeType": "application/zip", "buffer": archive}
    )
    expect(visitor.bar.locator(".tg-badge")).to_have_text("mine")


def test_stop_and_a_closed_tab_end_the_work(browser, server, visitor):
    def start_counting(counter):
        settle_chat(counter, 2000)
        counter.choose("Mode", "Raw text").fill("Message", "1, 2, 3, 4, 5, 6, 7,").button("Send").click()
        expect(counter.panel).to_contain_text("8, 9, 10")

    start_counting(visitor)
    visitor.field("Message").fill("typed meanwhile")
    state = visitor.press("Stop").state()
    assert (len(state["turns"][0]["ids"]) < 2000, state["draft"]) == (True, "typed meanwhile")
    with Visitor(browser, server.url) as other:
        start_counting(other.at("chat"))
    visitor.fill("Longest reply", 2).button("Send").click()
    expect(
        visitor.panel.get_by_text("cut off by the length limit")
    ).to_be_visible()  # long before 2,000 tokens would end


def test_each_visitor_has_their_own_model_and_can_attach_an_image(browser, server, visitor):
    visitor.bar.get_by_label("Model", exact=True).select_option(index=2)
    expect(visitor.field("Thinking")).to_be_visible()
    settle_chat(visitor, 6)
    visitor.panel.locator("input[type=file]").set_input_files(
        {"name": "a.png", "mimeType": "image/png", "buffer": encoded(shape())}
    )
    expect(visitor.panel.get_by_alt_text("Attachment")).to_be_visible()
    visitor.field("Thinking").check()
    assert "Reasoning (" in visitor.fill("Message", "What?").press("Send").text()
    visitor.button("Inspect this reply").click()
    assert "Where it looks in the image" in visitor.at("attention").text()
    with Visitor(browser, server.url) as other:
        assert other.at("chat").state()["bar"]["model"] is None


@pytest.mark.parametrize("tab", ["chat", "attention", "layers", "grpo"])
def test_text_from_a_link_stays_text(browser, server, folders, tab):
    query = urlencode({"tab": tab, "text": HOSTILE, "answer": HOSTILE, "model": folders["qwen3_5_moe"]})
    with Visitor(browser, f"{server.url}?{query}") as visitor:
        visitor.at(tab)
        assert visitor.panel.locator("textarea").first.input_value() == HOSTILE
        if tab == "chat":
            settle_chat(visitor, 2)
            assert HOSTILE in visitor.press("Send").text()
        elif tab == "grpo":
            visitor.unfold("Bring your own").panel.get_by_label("Completions").fill(f"{HOSTILE}\n<b>x</b>")
            assert "".join(visitor.press("Score them").tokens("Rollout 0").all_inner_texts()).startswith(HOSTILE)
            visitor.unfold("From an advantage")
        else:
            assert HOSTILE in "".join(visitor.tokens().all_inner_texts())
        visitor.in_bar("Share").in_dialog("Download").in_dialog("Interactive file")
        visitor.bar.get_by_label("Text at the end").fill(HOSTILE)
        assert visitor.page.evaluate("window.ran") is None
        expect(visitor.read_post().locator(".tg-message" if tab == "chat" else ".tg-sketch").first).to_be_visible()
        assert visitor.page.evaluate("window.ran") is None


@pytest.mark.parametrize(("width", "scheme"), [(1366, "light"), (390, "dark")])
def test_every_tab_opens_on_a_finished_example_that_fits(browser, server, width, scheme):
    with Visitor(browser, server.url, width=width, scheme=scheme) as visitor:
        for title in TABS:
            assert "SmolLM2-135M-Instruct" in visitor.open(title).text()
            assert visitor.page.evaluate("document.documentElement.scrollWidth") <= width
            if width == 1366:
                main = visitor.panel.locator(".tg-strip, div.tg-figure, .tg-heads, .tg-bars").first
                if title == "Causes":  # a circuit is as tall as its model is deep, so its top
                    main = visitor.button("logits")
                if title in ("Train", "Logs"):  # of their stacked curves, the reward's panel
                    main = main.locator(".draglayer .xy .nsewdrag")
                for box in (main.bounding_box(), visitor.panel.locator(".tg-primary, .tg-dropzone").bounding_box()):
                    assert box["y"] + box["height"] <= 768


@pytest.mark.parametrize("title", ["GRPO", "PPO"])
def test_a_new_question_leaves_every_card_in_place(tiny_visitor, title):
    visitor = tiny_visitor
    before = visitor.open(title).panel.locator("h3").all_inner_texts()
    visitor.fill("Prompt", f"What is 7 plus 5, in {title}?").press("Sample")
    assert visitor.panel.locator("h3").all_inner_texts() == before
    expect(visitor.button("Apply this update")).to_be_visible()


def test_the_whole_loop_on_a_question_never_asked_before(visitor):
    visitor.open("GRPO").fill("Prompt", "What is 7 + 8?").fill("Expected answer", "15")
    visitor.press("Sampling options").fill("Length", 12).fill("Seed", 3).press("Sample").fill("Reward of rollout 0", 2)
    assert "moved against their push" in visitor.press("Apply this update").text()
    assert "Samples of step 2" in visitor.fill("Steps", 2).press("Train").text()
    visitor.button("Chat with the result").click()
    settle_chat(visitor.at("chat"), 8)
    assert visitor.field("Message").input_value() == "What is 7 + 8?"
    assert "With GRPO training" in visitor.press("Send").text()
    visitor.button("Inspect this reply").click()
    assert all(words in visitor.at("attention").text() for words in ("with GRPO training", "Adapted", "least expected"))
    expect(visitor.bar).to_contain_text("Shelf (2)")


@pytest.mark.main_job
def test_a_circuit_answers_keys_and_clicks_and_downloads_as_it_is_shown(tiny_visitor):
    visitor = tiny_visitor.open("Causes").fill("Edges", 3)
    assert "30 of the model's 32,491 edges alone bring back 12%" in visitor.text()
    visitor.button("logits").focus()
    for key in ("ArrowDown", "Enter"):
        visitor.page.keyboard.press(key)
    assert (visitor.idle().state()["node"], "It matters most at" in visitor.text()) == ("a11.h10", True)
    for _ in range(12):
        visitor.page.keyboard.press("ArrowDown")
    expect(visitor.button("embedding")).to_be_in_viewport()
    line = visitor.panel.locator("[data-id='embed>m0']").evaluate("line => line.getBoundingClientRect().toJSON()")
    visitor.page.mouse.click(line["x"] + line["width"] / 2, line["y"] + line["height"] / 2)
    assert visitor.idle().press("11.10 → logits").state()["chosen"] == ["embed>m0", "a11.h10>logits"]
    svg = ElementTree.fromstring(visitor.save_figure("graph", "circuit", "SVG"))
    lines = [group[-1].get("d") for group in svg.iter() if ">" in group.get("data-id", "")]
    across = [float(x) for line in lines for x in re.findall(r"([\d.]+) [\d.]+", line)]
    assert (len(lines), max(across) < int(svg.get("width"))) == (30, True)


def test_from_a_reply_to_its_causes_and_on_to_a_steered_chat(visitor):
    settle_chat(visitor, 4)
    visitor.fill("Message", "Name a fruit.").press("Send").press("Tokens").pick(1, "Reply tokens")
    visitor.button("Why this token?").click()
    assert "add up to the logit difference" in visitor.at("causes").text()
    visitor.fill("Prompt", "The opposite of hot is").fill("Second prompt", "The opposite of very cold is")
    assert "They part at position 3" in visitor.text()
    visitor.fill("Second prompt", "The opposite of cold is").fill("Right token", "cold").fill("Wrong token", "hot")
    visitor.press("Quick look").choose("With", "The first prompt's values (what is enough)")
    assert "Estimated" in visitor.choose("Method", "Estimated by gradient").press("Sweep").text()
    assert "Patched exactly" in visitor.press("Check it exactly").text()
    assert "Patched" in visitor.press("Take the top 3 as the parts to patch").press("Apply").text()
    visitor.unfold("Steer the model").card("steer").get_by_label("Layer", exact=True).select_option(label="20")
    visitor.idle().press("Make the vector").button("Chat with it").click()
    assert "Base model" in visitor.at("chat").fill("Message", "How are you?").press("Send").text()
