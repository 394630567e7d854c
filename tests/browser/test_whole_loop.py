"""The whole loop on pasted problems, across a closed browser and a server that is killed while it trains."""

import re

from playwright.sync_api import expect

from tests.harness.browser import Visitor
from tests.harness.server import UNCACHED, Server


def problems(numbers):
    return "\n".join(f"Say {number} | e" for number in numbers)


def prompts_in(table):
    return set(re.findall(r"Say \d+", table.inner_text()))


def test_train_add_problems_train_on_compare_and_find_it_all_after_a_crash(browser, folders, tmp_path):
    settings = {"TOKENGLASS_WORK": str(tmp_path), "TOKENGLASS_EXAMPLES": "false", "PASS_SECONDS": "0.01"}
    with Server([folders["llama"]], python=UNCACHED, **settings) as server:
        with Visitor(browser, f"{server.url}?tab=train") as visitor:
            box = visitor.at("train").press("Paste lines").panel.locator("textarea").first
            box.fill(problems(range(8)))
            assert "cannot score 8 of 8 problems" in visitor.idle().text()
            visitor.unfold("Reward:").choose("Rule of reward part 1", "Pattern").fill("Pattern", "[a-m]")
            visitor.unfold("Training:").fill("Length", 2).fill("Steps", 2).press("Train")
            assert "On 2 problems that it never trained on" in visitor.text()

            box.fill(problems(range(16)))
            visitor.idle().fill("Seed", 7).press("Train on")
            assert "On 4 problems that it never trained on" in visitor.text()
            assert "Steps 3 to 4: GRPO on Pasted problems. Changed: the problems and Seed 7." in visitor.text()
            held_out = prompts_in(visitor.unfold("Held-out replies").card("replies"))
            groups = server.call("log_groups", log_id=visitor.state()["log_id"])["groups"]
            assert not held_out & {group["prompt"][-1]["content"] for group in groups}

            visitor.button("See what changed").click()
            assert "4 held-out problems" in visitor.at("changes").text()
            assert prompts_in(visitor.card("replies")) <= held_out
            compared = visitor.card("replies").inner_text()

            visitor.page.go_back()
            visitor.at("train").fill("Steps", 30).button("Train on").click()
            expect(visitor.panel).to_contain_text("Not finished")
            visitor.field("Run").select_option(label="Recorded: Sums, GRPO")
            expect(visitor.bar).to_contain_text(re.compile(r"step (9|1\d)"))  # it trains on meanwhile
            visitor.page.close(run_before_unload=True)
            server.stop()  # by SIGKILL
            profile = visitor.context.storage_state()
            visitor.problems.clear()  # of the connection that was cut

        server.start()
        with Visitor(browser, server.url, bare=True, storage_state=profile) as visitor:
            visitor.at("start")
            visitor.bar.get_by_role("button", name="Open my work").click()
            assert "to go" in visitor.open("Train").text()
            visitor.press("Train on").choose("Run", "Pasted problems, GRPO 3")
            assert "It has 34 steps" in visitor.text()
            assert (prompts_in(visitor.card("replies")), "Not finished" in visitor.text()) == (held_out, False)
            assert visitor.open("Changes").card("replies").inner_text() == compared
