"""Random clicks, typing, Stop, tab changes and reloads, also while a job streams."""

import contextlib
import os
import random
import re

import pytest
from playwright.sync_api import TimeoutError as Gone

from tests.harness.browser import TABS, Visitor

# What Gradio logs of its own when a reload cuts its stream, in either of two places.
CUT_STREAM = re.compile(
    r"Exception in ASGI application(?:(?!Exception in ASGI).)*"
    r"(?:RuntimeError: Caught handled exception|del blocks._queue.pending_messages_per_session)",
    re.DOTALL,
)
SEEDS = range(int(os.getenv("MONKEY_SEEDS", "1")))
MOVES = 120
PROMPTS = {
    "chat": "Message",
    "attention": "Text to look inside",
    "layers": "Text to trace",
    "causes": "Prompt",
    "grpo": "Prompt",
    "ppo": "Prompt",
}
# These put other text in the prompt's box on purpose, or fetch a file.
REPLACING = (
    "Undo",
    "Redo",
    "Use as RL prompt",
    "Inspect this reply",
    "Trace layers",
    "Open in",
    "Why this",
    "Why “",
    "Back to the rec",
)
NOT_PRESSED = (
    "PNG",
    "Download",
    "Saved view",
    "Make the file",
    " as ",
    "config",
    "verl",
    "Copy",
    "SVG",
    "CSV",
    "Project",
    "reward model",
)
DESCRIBE = "button => [button.textContent, button.matches('.tg-examples .tg-chip')]"


class Monkey:
    def __init__(self, visitor, seed):
        self.visitor, self.random = visitor, random.Random(seed)
        self.typed = {name.lower(): [] for name in TABS}
        self.done = []

    def move(self):
        moves = {self.press: 10, self.type: 4, self.adjust: 4, self.pick: 2, self.stop: 2, self.switch: 2}
        moves |= {self.settle: 2, self.reload: 0.4}
        (move,) = self.random.choices(list(moves), list(moves.values()))
        self.visitor.name = self.visitor.root.evaluate("window.tokenglass.current.name")
        self.done.append(f"{move.__name__} in {self.visitor.name}")
        with contextlib.suppress(Gone):  # a job may take away what was aimed at
            move()

    def some(self, selector, holder=None):
        found = (holder or self.visitor.panel).locator(f":is({selector}):visible")
        handles = found.element_handles()
        if not handles:
            raise Gone("nothing to aim at")
        return found.nth(self.random.randrange(len(handles)))

    def press(self):
        holder = self.visitor.bar if self.random.random() < 0.2 else None
        button = self.some(".tg-primary" if self.random.random() < 0.25 else "button:enabled, summary", holder)
        label, is_example = button.evaluate(DESCRIBE, timeout=500)
        self.done[-1] += f": {label}"
        if any(word in label for word in NOT_PRESSED) and not label.startswith("Use as"):
            return
        button.click(timeout=500)
        if is_example or label.startswith(REPLACING) or label in ("New chat", "Retry", "Go on from here", "Save"):
            self.typed = {name: [] for name in self.typed}
            self.visitor.root.wait_for_function("window.tokenglass.current.isDrawn")  # the replacing has happened

    def type(self):
        word, name = f"w{self.random.randrange(10**6)}", self.visitor.name
        if name not in PROMPTS:
            return
        box = self.visitor.field(PROMPTS[name])
        box.press("Control+End", timeout=500)
        self.visitor.page.keyboard.type(f" {word}")
        self.typed[name].append(word)
        if self.random.random() < 0.5:
            self.visitor.page.keyboard.press("Enter")

    def adjust(self):
        control = self.some("select:enabled, [type=checkbox]:enabled, [type=range], [type=number]:enabled")
        kind, options = control.evaluate("own => [own.type, own.options?.length]", timeout=500)
        control = control.and_(self.visitor.panel.locator("select" if options else f"[type={kind}]"))  # it may move
        if kind == "number":
            control.fill(self.random.choice(["", "0", "2", "3", "-1", "0.5", "1e30"]), timeout=500)
        elif kind == "select-one":
            control.select_option(index=self.random.randrange(options), timeout=500)
        else:
            control.click(timeout=500)

    def pick(self):
        self.some(".tg-strip > span, .tg-plot, .nsewdrag").click(timeout=500)

    def stop(self):
        self.some(".tg-status button").click(timeout=500)

    def switch(self):
        title = self.random.choice(TABS)
        self.visitor.root.get_by_role("tab", name=title, exact=True).click()
        self.visitor.root.locator(f".tg[data-tab={title.lower()}] > .tg-stack").last.wait_for()

    def reload(self):
        self.visitor.start_reload()
        self.visitor.root.wait_for_function("window.tokenglass?.current.isDrawn")

    def settle(self):
        with contextlib.suppress(Gone):
            self.stop()
        self.visitor.name = self.visitor.root.evaluate("window.tokenglass.current.name")
        state = str(self.visitor.idle().state())
        assert [word for word in self.typed[self.visitor.name] if word not in state] == []
        assert "Unexpected" not in self.visitor.text()


@pytest.mark.parametrize("seed", SEEDS)
def test_no_error_no_lost_draft_and_no_stale_page(browser, tiny_server, seed):
    with Visitor(browser, tiny_server.url) as visitor:
        monkey = Monkey(visitor.at("chat"), seed)
        try:
            for _ in range(MOVES):
                monkey.move()
            for title in TABS:
                visitor.root.get_by_role("tab", name=title, exact=True).click()
                visitor.root.wait_for_function("name => window.tokenglass.current.name === name", arg=title.lower())
                monkey.settle()
        finally:
            print("\n".join(monkey.done))
    assert "Traceback" not in CUT_STREAM.sub("", tiny_server.log), tiny_server.log
