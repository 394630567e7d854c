"""A visitor in Chromium, or in Firefox."""

import shutil
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlparse

from playwright.sync_api import expect, sync_playwright

from tests.harness.server import wait_until

TABS = ["Chat", "Attention", "Layers", "Causes", "GRPO", "PPO", "Train", "Logs", "Changes"]
_FRESH_DRAW = Path(__file__).with_name("fresh_draw.js").read_text().rstrip(";\n")
_IDLE = """name => {
  const page = window.tokenglass;
  return page?.panels[name].isIdle && page.panels.bar.isIdle && page.share.isIdle && page.keeper?.isIdle !== false;
}"""
# Gradio's client reports these as it closes its stream on leaving the page.
_ON_LEAVING = (
    "AbortError",
    "Connection errored out",
    # A job sent just before makes it open a stream for the session that it has closed.
    "Unexpected error 404",
    "ERR_INCOMPLETE_CHUNKED_ENCODING",
    "TypeError: network error",
)
_LOOPBACK = ("127.0.0.1", "localhost")
_FLAGS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
    # Each new profile would draw an address bar, which takes as long as our page.
    "--disable-features=WebUIOmniboxPopup,WebUIOmniboxAimPopup,PreloadTopChromeWebUI,WebUIReloadButton,InitialWebUI,"
    "SpareRendererForSitePerProcess,"
    # This flag replaces Playwright's own, so here is what matters of that.
    "AvoidUnnecessaryBeforeUnloadCheckSync,DestroyProfileOnBrowserClose,PaintHolding,ThirdPartyStoragePartitioning",
    # No other host can be reached. Playwright's routes could see to that too, but they turn the cache off.
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND" + "".join(f", EXCLUDE {host}" for host in _LOOPBACK),
]
_DOWNLOADS = {}  # the folder of a browser whose driver reports no download

expect.set_options(timeout=30_000)


@contextmanager
def chromium():
    found = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=found, args=_FLAGS)
        yield browser
        browser.close()


@contextmanager
def firefox():
    """The system's own, over WebDriver BiDi. Its driver cannot set a page's scheme, so every page is dark."""
    found = next(filter(None, map(shutil.which, ("firefox", "firefox-esr"))), None)
    assert found, "Firefox is not on the PATH."
    only_loopback = {"network.proxy.type": 0, "network.dns.disabled": True}
    dark = {"layout.css.prefers-color-scheme.content-override": 0}
    one_process = {"fission.webContentIsolationStrategy": 0}  # or the driver's pointer reaches no other site's frame
    with sync_playwright() as playwright, tempfile.TemporaryDirectory() as folder:
        saving = {"browser.download.folderList": 2, "browser.download.dir": folder}
        browser = playwright.firefox.launch(
            channel="moz-firefox", executable_path=found, firefox_user_prefs=only_loopback | dark | one_process | saving
        )
        _DOWNLOADS[browser] = Path(folder)
        yield browser
        browser.close()


def _is_complete(file):
    return file.suffix != ".part" and file.exists() and file.stat().st_size > 0


class Visitor:
    """A fresh profile. It notes every console error, and every request that would have left loopback."""

    def __init__(self, browser, url, width=1366, height=768, scheme="light", frame=False, bare=False, **options):
        """An address without a query opens Chat, unless it is to stay `bare`."""
        if browser.browser_type.name == "chromium":
            options["color_scheme"] = scheme
        self.context = browser.new_context(viewport={"width": width, "height": height}, **options)
        self.page = self.context.new_page()
        self.problems = []
        self._is_leaving = False
        self.page.on("console", lambda message: message.type == "error" and self._note(message.text))
        self.page.on("pageerror", lambda error: self._note(error.stack))
        self.context.on("request", self._check_host)
        self.page.goto(url if bare or not url.endswith("/") else f"{url}?tab=chat")
        self.root = self.page.wait_for_selector("iframe").content_frame() if frame else self.page
        self.bar = self.root.locator(".tg[data-tab=bar]")
        self.dialog = self.bar.get_by_role("dialog")
        self.name = "chat"

    def __enter__(self):
        return self

    def __exit__(self, failure, *_):
        self.context.close()
        assert failure or not self.problems, self.problems

    def _note(self, problem):
        is_gradios = any(words in problem for words in _ON_LEAVING) and "/tokenglass/" not in problem
        if not (self._is_leaving and is_gradios):
            self.problems.append(problem)

    def _check_host(self, request):
        if urlparse(request.url).hostname not in (*_LOOPBACK, None):
            self.problems.append(f"request to {request.url}")

    @property
    def panel(self):
        return self.root.locator(f".tg[data-tab={self.name}]")

    def at(self, name):
        """Wait until this tab is showing and has nothing left to do."""
        self.name = name.lower()
        expect(self.panel).to_be_visible()
        return self.idle()

    def idle(self, seconds=180):
        """Waits until nothing is left to do. The page must then equal a fresh draw of its state."""
        deadline = time.monotonic() + seconds
        while True:
            self.root.wait_for_function(_IDLE, arg=self.name, timeout=1000 * seconds)
            difference = self.root.evaluate(_FRESH_DRAW, self.name)
            if difference is None:
                return self
            assert difference in ("moving", "painting"), difference
            assert time.monotonic() < deadline, f"the page is still {difference}"
            self.page.wait_for_timeout(50)

    def open(self, title):
        self.root.get_by_role("tab", name=title, exact=True).click()
        return self.at(title)

    def button(self, label):
        return self.panel.get_by_role("button", name=label, exact=True).first

    def press(self, label):
        self.button(label).click()
        return self.idle()

    def field(self, label):
        return self.panel.get_by_label(label, exact=True)

    def fill(self, label, value):
        self.field(label).fill(str(value))
        return self.idle()

    def choose(self, label, option):
        self.field(label).select_option(label=option)
        return self.idle()

    def unfold(self, title):
        self.panel.locator(".tg-fold > summary", has_text=title).click()
        return self.idle()

    def tokens(self, strip="Tokens"):
        return self.panel.get_by_role("listbox", name=strip, exact=True).first.get_by_role("option")

    def pick(self, position, strip="Tokens"):
        self.tokens(strip).nth(position).click()
        return self.idle()

    def text(self):
        return self.panel.inner_text()

    def state(self):
        return self.root.evaluate("name => window.tokenglass.panels[name].state.values", self.name)

    def in_bar(self, label):
        self.bar.get_by_role("button", name=label, exact=True).first.click()
        return self.idle()

    @contextmanager
    def leaving(self):
        """For what makes the page load anew."""
        self._is_leaving = True
        with self.page.expect_event("load"):
            yield
        self._is_leaving = False

    def start_reload(self):
        with self.leaving():
            self.page.reload()

    def reload(self):
        self.start_reload()
        return self.at(self.name)

    def share(self, kind="Share"):
        self.bar.get_by_role("button", name=kind, exact=True).first.click()
        shared = self.idle().bar.locator(".tg-shared").inner_text()
        self.bar.get_by_role("button", name="Close").click()
        return shared

    def card(self, name):
        return self.panel.locator(f"[data-card={name}]")

    def choose_figure(self, card, figure, way):
        """Opens the dialog on a card. `figure` is a figure's name, or None for the whole card."""
        self.card(card).locator(".tg-tools > button").first.click()
        self.idle().in_dialog(way)
        choice = self.dialog.get_by_label("What", exact=True)
        for index in range(choice.locator("option").count()):
            if self.root.evaluate("window.tokenglass.share.request.figure") != figure:
                choice.select_option(index=index)
        assert self.idle().root.evaluate("window.tokenglass.share.request.figure") == figure
        return self

    def in_dialog(self, label):
        self.dialog.get_by_role("button", name=label, exact=True).click()
        return self.idle()

    def save_figure(self, card, figure, kind):
        self.choose_figure(card, figure, "Download")
        saved = self.download(self.dialog.get_by_role("button", name=kind, exact=True)).read_bytes()
        self.in_dialog("Close")
        return saved

    def embed(self, card, figure=None):
        snippet = self.choose_figure(card, figure, "Embed").dialog.locator(".tg-shared").inner_text()
        self.in_dialog("Close")
        return snippet

    def collect(self, card):
        """Adds a card to the post."""
        return self.choose_figure(card, None, "Download").in_dialog("Interactive file")

    def read_post(self):
        """Makes the post's file, and goes there with no network."""
        saved = self.download(self.bar.get_by_role("button", name="Make the file"))
        with self.idle().leaving():  # the app draws again after a job, and would report the lost network
            self.page.goto("about:blank")
        self.context.set_offline(True)
        self.page.goto(saved.rename(saved.with_suffix(".html")).as_uri())
        expect(self.page.locator(".tg-carried").first).to_be_visible()
        return self.page

    def download(self, button):
        if folder := _DOWNLOADS.get(self.context.browser):
            before = set(folder.iterdir())
            button.click()
            (file,) = wait_until(lambda: [new for new in set(folder.iterdir()) - before if _is_complete(new)])
            return file
        with self.page.expect_download() as started:
            button.click()
        return started.value.path()
