"""What Chat needs a browser for: the clipboard, dragging, and pressing while a reply streams."""

import io

from PIL import Image
from playwright.sync_api import expect

from tests.harness.browser import Visitor

HAND_OVER = """(target, [kind, bytes]) => {
  const data = new DataTransfer();
  data.items.add(new File([new Uint8Array(bytes)], "image.png", { type: "image/png" }));
  const options = { bubbles: true, cancelable: true, clipboardData: data, dataTransfer: data };
  target.dispatchEvent(kind === "paste" ? new ClipboardEvent(kind, options) : new DragEvent(kind, options));
}"""


def png(colour):
    buffer = io.BytesIO()
    Image.new("RGB", (32, 32), colour).save(buffer, "PNG")
    return list(buffer.getvalue())


def test_queue_stop_continue_copy_edit_and_paste(browser, tiny_server):
    with Visitor(browser, tiny_server.url, permissions=["clipboard-read", "clipboard-write"]) as visitor:

        def stream(message):
            visitor.fill("Message", message).button("Send").click()
            expect(visitor.panel.locator(".tg-assistant").last).to_contain_text("unfinished")

        visitor.at("chat").press("New chat").unfold("System prompt and sampling").fill("Longest reply", 400)
        visitor.fill("Banned words, one on each line", "<|im_end|>").fill("Seed", 1)
        stream("One")
        visitor.field("Message").fill("Two")
        visitor.button("Send").click()
        expect(visitor.panel.locator(".tg-status")).to_contain_text("1 more after this: “Two”")
        assert "back in its box" in visitor.press("Stop").text()
        assert "stopped before its end" in visitor.fill("Longest reply", 2).text()
        ids = visitor.state()["turns"][0]["ids"]
        (turn,) = visitor.press("Continue").press("Copy").state()["turns"]
        assert (turn["ids"][:-2], visitor.page.evaluate("navigator.clipboard.readText()")) == (ids, turn["reply"])

        visitor.press("New chat").fill("Longest reply", 400)
        stream("Three")
        visitor.button("Edit").click()
        visitor.panel.get_by_label("Your message").fill("Four")
        visitor.field("Longest reply").fill("2")
        (turn,) = visitor.press("Save").state()["turns"]
        assert (turn["message"], len(turn["ids"])) == ("Four", 2)

        visitor.field("Message").evaluate(HAND_OVER, ["paste", png("red")])
        visitor.panel.locator(".tg-user").evaluate(HAND_OVER, ["drop", png("blue")])
        expect(visitor.panel.locator(".tg-attachments img")).to_have_count(2)
