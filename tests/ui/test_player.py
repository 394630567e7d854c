"""The before-and-after player, on runs of ours and on other trainers' logs."""

from dataclasses import replace

import numpy as np
import pytest

from tests.helpers import Page, close, objects
from tests.logs import as_upload, healthy_rows
from tests.ui.test_course import answering, copy_of
from tokenglass.rl.logs.record import of_metrics, of_run
from tokenglass.ui.framework.block_types import Player
from tokenglass.ui.viewer import player_card
from tokenglass.ui.viewer.recordings import TITLES, recorded


def log_of(rows):
    return Page("logs").do("upload", files=as_upload(rows)).parsed().log()


def played(log):
    return next(block for block in player_card.draw(log).children if isinstance(block, Player))


@pytest.mark.parametrize("name", TITLES)
def test_every_recording_plays_within_its_axis(name):
    player = played(recorded(name))
    assert len(player.frames) > 1
    assert all(player.levels[0][0] <= frame["reward"] <= player.levels[-1][0] for frame in player.frames)
    assert all(frame["rows"] for frame in player.frames)


def test_a_visitors_own_run_plays_its_held_out_replies():
    page = Page("train").do("choose_task", task="sums")
    page.assign({"form.steps": 2, "form.max_new_tokens": 2, "form.evaluated": 2, "form.group_size": 2}).do("run")
    (player,) = (block for block in objects(page.drawing()) if block.get("type") == "player")
    evaluations = page.parsed().log().run.evaluations
    assert [(each["step"], each["reward"]) for each in player["frames"]] == [(e.step, e.reward) for e in evaluations]
    assert player["frames"][-1]["rows"][0]["earlier"].startswith("Before training: ")


@pytest.mark.parametrize(
    ("before", "after", "said"),
    [
        (0, 1, "go from 0% right to 100% in 15 steps of GRPO"),
        (1, 0, "go from 100% right to 0%"),
        (1, 1, "begin and end at 100% right"),
        (0.5, -2, "go from a reward of 0.50 to -2.00"),
    ],
)
def test_the_title_follows_the_run(before, after, said):
    run = copy_of("sums")
    answering(run.evaluations[0], "5", before)
    answering(run.evaluations[-1], "5", after)
    assert said in player_card.title(run)


def test_a_reward_with_a_check_beside_it_is_not_called_right():
    player = played(recorded("guess"))
    assert "right" not in player.measure
    assert {row["is_right"] for frame in player.frames for row in frame["rows"]} == {None}


@pytest.mark.parametrize("steps", [5, 60])
def test_a_log_plays_the_mean_of_each_stretch_and_a_prompts_earlier_reply(steps):
    rows = healthy_rows(steps=steps)
    frames = played(log_of(rows)).frames
    ends = [0, *(frame["step"] for frame in frames)]
    assert (len(frames), ends[-1]) == (min(steps, 24), steps)
    for frame, after in zip(frames, ends, strict=False):
        close(frame["reward"], np.mean([row["reward"] for row in rows if after < row["step"] <= frame["step"]]), 1e-9)
    shown = frames[-1]["rows"][0]
    first = next(row for row in rows if row["prompt"] == shown["prompt"])
    assert shown["earlier"] == f"At step {first['step']}: {first['completion']}"
    assert not any(row["earlier"] for row in frames[0]["rows"])


def test_prompts_that_were_not_logged_are_not_taken_for_the_same():
    log = log_of(healthy_rows())
    frames = played(replace(log, prompts=log.prompts.str[:0], key="no prompts")).frames
    assert not any(row["earlier"] for frame in frames for row in frame["rows"])


def test_it_says_why_it_cannot_play():
    unscored = [row if row["step"] == 1 else row | {"reward": None} for row in healthy_rows(steps=3)]
    once = copy_of("capitals-sft")
    del once.evaluations[1:]
    for log, reason in (
        (log_of(healthy_rows(steps=1)), "from one step"),
        (log_of(unscored), "have a reward"),
        (of_metrics("curves", "trl", {}), "has no replies"),
        (replace(recorded("sums"), has_texts=False), "without its prompts"),
        (of_run(once), "fewer than two steps"),
    ):
        assert reason in player_card.draw(log).children[1].text
