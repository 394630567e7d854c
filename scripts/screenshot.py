"""Takes the README's screenshot from the running app."""

from tests.harness.browser import Visitor, chromium
from tests.harness.server import ROOT, Server


def main() -> None:
    with Server() as server, chromium() as browser, Visitor(browser, server.url, height=700) as visitor:
        visitor.at("chat").open("PPO").pick(8, "Rollout 2")
        visitor.page.wait_for_timeout(1000)  # Plotly paints after the panel is idle
        visitor.page.screenshot(path=ROOT / "docs" / "screenshot.png")


if __name__ == "__main__":
    main()
