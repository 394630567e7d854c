"""Train and Logs as a visitor uses them."""

import pytest
from playwright.sync_api import expect

from tests.harness.browser import Visitor
from tests.harness.server import Server
from tests.logs import healthy_rows, lines

DROP = """(zone, text) => {
  const dataTransfer = new DataTransfer();
  dataTransfer.items.add(new File([text], "dropped.jsonl"));
  zone.dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true, cancelable: true }));
}"""


@pytest.mark.main_job
def test_train_stop_train_on_reload_and_open_a_group(browser, tiny_server):
    with Visitor(browser, f"{tiny_server.url}?tab=train") as visitor:
        assert "A real run, recorded" in visitor.at("train").text()
        visitor.press("Paste lines").panel.locator("textarea").first.fill("\n".join(f"Say {n} | e" for n in range(8)))
        visitor.idle().unfold("Reward:").choose("Rule of reward part 1", "Pattern").fill("Pattern", "[a-m]")
        assert "The reward gives this reply 1." in visitor.fill("Try a reply", "cab").text()
        visitor.unfold("Training:").fill("Length", 2).fill("Steps", 200).button("Train").click()
        expect(visitor.panel).to_contain_text("Trained on llama")
        visitor.field("Try a reply").fill("typed meanwhile")
        visitor.press("Stop")
        done = next(iter(visitor.state()["shelf"].values()))["steps"]
        assert f"{done + 2} steps" in visitor.fill("Steps", 2).press("Train on").reload().text()
        assert visitor.field("Try a reply").input_value() == "typed meanwhile"
        assert (
            visitor.download(visitor.unfold("Save the run").button("Curves as CSV")).read_text().count("\n") == done + 4
        )
        visitor.unfold("Every reply").button("Open in PPO").click()
        assert "are not the sampler's" in visitor.at("ppo").text()


@pytest.mark.main_job
def test_a_log_is_dropped_or_sent_from_grpo(browser, tiny_server, tmp_path):
    flat = [row | {"reward": float(at == 0)} for at, row in enumerate(healthy_rows())]
    (tmp_path / "2.jsonl").write_bytes(lines(row for row in flat if row["step"] == 2))
    with Visitor(browser, f"{tiny_server.url}?tab=logs") as visitor:
        assert "recorded by TRL" in visitor.at("logs").text()
        visitor.panel.locator(".tg-dropzone").evaluate(DROP, lines(flat).decode())
        expect(visitor.panel).to_contain_text("47 of 48 groups")
        assert "1 to 12 of 47" in visitor.idle().press("Show 47 groups").text()
        visitor.open("GRPO").unfold("Bring your own").panel.get_by_label("Import JSON").set_input_files(
            tmp_path / "2.jsonl"
        )
        expect(visitor.at("logs").panel).to_contain_text("1 step, 4 groups")


def test_a_log_is_chosen_as_a_folder(browser, tiny_server, tmp_path):
    (tmp_path / "checkpoint-1").mkdir()
    (tmp_path / "checkpoint-1" / "state.json").write_text("{}")
    for step in (1, 2):
        (tmp_path / f"{step}.jsonl").write_bytes(lines(row for row in healthy_rows() if row["step"] == step))
    with Visitor(browser, f"{tiny_server.url}?tab=logs") as visitor:
        visitor.at("logs").panel.get_by_label("Choose a folder").set_input_files(tmp_path)
        expect(visitor.panel).to_contain_text("2 steps, 8 groups and 32 rollouts")
        assert "left out" not in visitor.idle().text()


def test_a_folder_named_on_the_command_line_is_followed(browser, folders, tmp_path):
    rows = healthy_rows()
    (tmp_path / "1.jsonl").write_bytes(lines(rows[:16]))
    with (
        Server([folders["llama"]], python=["app.py", "--logs", str(tmp_path)]) as server,
        Visitor(browser, server.url, bare=True) as visitor,
    ):
        assert "1 step," in visitor.at("logs").text()
        (tmp_path / "2.jsonl").write_bytes(lines(rows[16:32]))
        expect(visitor.panel).to_contain_text("2 steps,")
