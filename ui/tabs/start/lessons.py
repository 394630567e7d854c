"""The lessons on training. Each is computed from a recorded run, so its words hold however that run went."""

import math
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import groupby

import numpy as np

from tokenglass.rl.logs.digest import ALL_HIGH, ALL_LOW, MIXED, advantages, digest
from tokenglass.rl.logs.record import Log
from tokenglass.rl.logs.run_file import EvaluatedProblem, LoggedExample, RunFile
from tokenglass.rl.logs.trends import of_independent
from tokenglass.rl.training.evaluation import interval
from tokenglass.ui.framework import blocks, figures
from tokenglass.ui.framework.block_types import About, Block, Text
from tokenglass.ui.framework.blocks import caption, counted, excerpt
from tokenglass.ui.tabs.bars import bar, bars, signed
from tokenglass.ui.tabs.changes.sentences import LEAST_PROBLEMS
from tokenglass.ui.tabs.start.guesses import Choice, Estimate, Lesson, paragraph
from tokenglass.ui.viewer import player_card, recordings

_LEAST_LOG_RATIO = math.log(1.1)
_LAST_STEPS = 5
_TEMPLATE = re.compile(r"<\|im_start\|>\w+|<\|\w+\|>|↵")  # of a chat, among the labels of its tokens

_Measure = Callable[[EvaluatedProblem], float]


@dataclass(frozen=True)
class Change:
    """Of a mean over the held-out problems, from before the training to after it."""

    before: float
    after: float
    sign: int  # 0 where chance could explain it

    def words(self, style: str = ".0%") -> str:
        before = format(self.before, style)
        after = format(self.after, style)
        if before == after:
            return f"began and ended at {after}"
        if not self.sign:
            return f"went from {before} to {after}, which may be chance"
        return f"{'rose' if self.sign > 0 else 'fell'} from {before} to {after}"


def change(run: RunFile, measure: _Measure) -> Change:
    first, *_, last = run.comparable_evaluations
    before = np.array(list(map(measure, first.rows)))
    after = np.array(list(map(measure, last.rows)))
    low, high = interval(after - before)
    sign = (low > 0) - (high < 0) if np.count_nonzero(after - before) >= LEAST_PROBLEMS else 0
    return Change(float(before.mean()), float(after.mean()), sign)


def _reward(row: EvaluatedProblem) -> float:
    return float(np.mean([reward or 0 for reward in row.rewards]))


def _names_the_answer(row: EvaluatedProblem) -> float:
    return float(np.mean([row.answer.casefold() in reply.casefold() for reply in row.replies]))


def _is_one_word(row: EvaluatedProblem) -> float:
    return float(np.mean([len(reply.split()) == 1 for reply in row.replies]))


def _numbers_named(row: EvaluatedProblem) -> float:
    return float(np.mean([len(set(re.findall(r"\b[1-9]\b", reply))) for reply in row.replies]))


def _run_of(log: Log) -> RunFile:
    assert log.run is not None
    return log.run


def _example(run: RunFile) -> LoggedExample:
    return next(step.example for step in run.steps if step.example)


def _text(labels: Iterable[str]) -> str:
    return _TEMPLATE.sub("", "".join(labels)).replace("·", " ")


def _exhibit(prompt: str, *lines: tuple[str, str]) -> Block:
    rows = [("Question", prompt), *lines]
    cells = (cell for name, line in rows for cell in (caption(name), Text(line)))
    return blocks.box("exhibit dialogue", *cells)


def _sample(run: RunFile, at: int = 0, which: str = "One of those questions") -> str:
    first, *_, last = run.comparable_evaluations
    return (
        f"{which} is {excerpt(first.rows[at].prompt, 80)} Before the training, its first reply was "
        f"{excerpt(first.rows[at].replies[0])}, and afterwards {excerpt(last.rows[at].replies[0])}."
    )


def _sample_of_a_gain(run: RunFile) -> str:
    """The first question whose first reply came to name the answer, or else any."""
    first, *_, last = run.comparable_evaluations
    for at, (before, after) in enumerate(zip(first.rows, last.rows, strict=True)):
        answer = after.answer.casefold()
        if answer in after.replies[0].casefold() and answer not in before.replies[0].casefold():
            return _sample(run, at, "One question that went from wrong to right")
    return _sample(run)


def _as_train_counts(run: RunFile) -> str:
    first, *_, last = run.comparable_evaluations
    said = f"Train shows this run's reward instead: {first.reward:.2f} before and {last.reward:.2f} after."
    if run.reward == {"contains": 0.5, "exact": 0.5}:
        said += " There a reply earns 0.5 for naming the capital, and 1 only if it says nothing else."
    return said


def sft(log: Log) -> Lesson:
    run = _run_of(log)
    example = _example(run)
    last = run.evaluations[-1]
    form = change(run, _is_one_word)
    facts = change(run, _names_the_answer)
    outcomes = {
        (True, True): "It answers in one word more often, and names the right capital more often.",
        (True, False): "It answers in one word more often, but it is not clearly right more often.",
        (False, True): "It names the right capital more often, but it is not clearly briefer.",
        (False, False): "Neither clearly gets better.",
    }
    outcome = form.sign > 0, facts.sign > 0
    rows = [
        bar(f"{name}, {when}", blocks.meter(share))
        for name, found in (("One word", form), ("Right capital", facts))
        for when, share in (("before", found.before), ("after", found.after))
    ]
    about = About(
        "shares",
        "Replies about new countries, before and after SFT",
        f"Each of {len(last.rows)} held-out questions was answered {counted(len(last.rows[0].replies), 'time')}. "
        "A reply is right if it contains the capital.",
        "A full bar is all replies.",
    )
    moral = "So the demonstrations taught the form of an answer. They could not teach facts that they did not hold."
    return Lesson(
        setup=[
            paragraph(
                "The plainest way to train is to show the model what to write. In supervised fine-tuning, or SFT, "
                "every token of such a demonstration is made more likely. One step is one small change to the model, "
                "from a few examples."
            ),
            _exhibit(example.prompt, ("Demonstration", _text(example.replies[0].labels))),
        ],
        guess=Choice(
            f"After {counted(last.step, 'step')} of this, we ask {len(last.rows)} questions that it was never "
            "shown. What has changed?",
            list(outcomes.values()),
            list(outcomes).index(outcome),
        ),
        finding=f"The share of one-word replies {form.words()}. The share with the right capital {facts.words()}.",
        picture=bars(rows, about),
        remarks=[_sample(run), moral if outcome == (True, False) else ""],
        origin=recordings.label(log),
    )


def _settled(log_ratios: np.ndarray) -> float:
    """The mean of the last steps. Each has other pairs, so it counts as 0 unless it stands out from their scatter."""
    end = of_independent(log_ratios[-_LAST_STEPS:])
    return end.value if end.sign and abs(end.value) >= _LEAST_LOG_RATIO else 0.0


def _times_as_likely(log_ratio: float) -> str:
    if not log_ratio:
        return "not clearly more or less likely"
    way = "more" if log_ratio > 0 else "less"
    if abs(log_ratio) > math.log(1e6):
        return f"over a million times {way} likely"
    times = math.exp(abs(log_ratio))
    rounded = f"{float(f'{times:.2g}'):,.0f}" if times >= 10 else f"{times:.1f}"
    return f"{rounded} times {way} likely"


def dpo(log: Log) -> Lesson:
    run = _run_of(log)
    example = _example(run)
    better, worse = example.replies
    curves = {name: log.metrics[f"{name} log-ratio"] for name in ("chosen", "rejected")}
    chosen, rejected = (_settled(curve.values) for curve in curves.values())
    outcomes = {
        (1, -1): "The chosen replies get more likely, and the rejected ones less.",
        (0, -1): "The rejected replies get less likely, and the chosen ones do not clearly move.",
        (1, 1): "Both kinds get more likely.",
        (-1, -1): "Both kinds get less likely.",
    }
    outcome = int(np.sign(chosen)), int(np.sign(rejected))
    lines = [
        figures.line(curve.steps.tolist(), np.exp(curve.values), colour, dash, name=f"{name} replies")
        for (name, curve), (colour, dash) in zip(
            curves.items(), ((figures.BLUE, "solid"), (figures.ORANGE, "dash")), strict=True
        )
    ]
    about = About(
        "likelihood",
        "How DPO moves chosen and rejected replies",
        "A reply's probability over its probability before the training, as a geometric mean of each step's pairs.",
        "The axis is logarithmic, and 1 is no change.",
    )
    is_narrow = np.ptp([curve.values for curve in curves.values()]) < math.log(300)
    ticks = [each * 10.0**power for power in range(-12, 13) for each in ((1, 2, 5) if is_narrow else (1,))]
    height = figures.axis("times as likely as before training", type="log", tickvals=ticks, tickformat="~g")
    moral = "DPO asks only for the gap between the two, so the chosen reply need not gain at all."
    return Lesson(
        setup=[
            paragraph(
                "It is often easier to say which of two replies is better than to write a good one. Direct preference "
                "optimisation, or DPO, trains on such pairs. It widens the gap between the two replies' probabilities."
            ),
            _exhibit(example.prompt, ("Chosen", _text(better.labels)), ("Rejected", _text(worse.labels))),
        ],
        guess=Choice(
            f"Over {counted(len(run.steps), 'step')} of such pairs, what happens to the probabilities themselves?",
            list(outcomes.values()),
            list(outcomes).index(outcome) if outcome in outcomes else None,
        ),
        finding=(
            f"In the last {_LAST_STEPS} steps, a typical rejected reply was {_times_as_likely(rejected)} than before "
            f"the training. A chosen one was {_times_as_likely(chosen)}."
        ),
        picture=figures.figure("Likelihood", lines, figures.axis("training step"), height, 340, about=about),
        remarks=[
            moral if rejected < chosen <= 0 else "",
            "What counts is whether that carries over. On "
            f"{counted(len(run.evaluations[-1].rows), 'question')} that it never trained on, the share of replies with "
            f"the right capital {change(run, _names_the_answer).words()}. {_as_train_counts(run)}",
            _sample_of_a_gain(run),
        ],
        origin=recordings.label(log),
    )


def _group(log: Log, group: int, top: float) -> Iterator[Block]:
    prompt = [each for step in _run_of(log).steps for each in step.groups][group].prompt[-1].content
    length = _run_of(log).recipe["max_new_tokens"]
    yield Text(f"{prompt} Replies of step {log.group_step[group]}, cut off at {length} tokens", "subtitle")
    for row in log.rows(group):
        advantage = float(advantages(log)[row])
        reply = " ".join(log.replies.iloc[row].split())
        mark = "✓" if digest(log).reward[row] else "✗"
        yield bar(f"{mark} {reply}", signed(advantage, top, f"{advantage:+.2f}" if advantage else "0"))


def grpo(log: Log) -> Lesson:
    run = _run_of(log)
    kinds = digest(log).kind
    firsts = {kind: int(np.argmax(kinds == kind)) for kind in (ALL_LOW, ALL_HIGH, MIXED) if (kinds == kind).any()}
    kind, asked = next(iter(firsts.items()))
    size = int(log.sizes[asked])
    pushes = advantages(log)[log.rows(asked)]
    right = int(digest(log).reward[log.rows(asked)].sum())
    case = {0: f"all {size} replies are wrong", size: f"all {size} replies are right"}.get(
        right, f"{right} of the {size} replies are right"
    )
    outcomes = {
        (False, True): "It makes them all less likely.",
        (True, False): "It makes them all more likely.",
        (True, True): "It makes some more likely, and the others less.",
        (False, False): "It learns nothing from them.",
    }
    shown = list(dict.fromkeys([asked, firsts.get(MIXED, asked)]))
    top = max(float(np.abs(advantages(log)[log.rows(group)]).max()) for group in shown)
    about = About(
        "groups",
        "What GRPO makes of a group of replies",
        "A reply's advantage is its reward minus its group's mean, divided by the group's standard deviation.",
        "A bar to the right is a positive advantage, and one to the left a negative one.",
    )
    count = {kind: int((kinds == kind).sum()) for kind in (MIXED, ALL_LOW, ALL_HIGH)}
    return Lesson(
        setup=[
            paragraph(
                "In reinforcement learning, nobody writes a good reply. The model tries, and a rule gives each try a "
                f"reward. Here a sum is asked {size} times, and a right reply earns 1 and a wrong one 0. GRPO, or "
                "group relative policy optimisation, then learns from that group of replies."
            )
        ],
        guess=Choice(
            f"In one group of step {log.group_step[asked]}, {case}. What does GRPO do with them?",
            list(outcomes.values()),
            list(outcomes).index((bool((pushes > 0).any()), bool((pushes < 0).any()))),
        ),
        finding="GRPO only compares a reply with the others of its group. "
        + (
            "Those above the group's mean get more likely, and those below it less."
            if kind == MIXED
            else f"Where {case}, none is better than another, so there is nothing to learn."
        ),
        picture=bars((row for group in shown for row in _group(log, group, top)), about),
        remarks=[
            "A bar is a reply's advantage: how far its reward lies above or below its group's mean. A reply with a bar "
            "to the right is made more likely, and one to the left less. So GRPO can only teach what the model already "
            "does now and then.",
            f"Of this run's {counted(len(kinds), 'group')}, {count[MIXED]} had both right and wrong replies, "
            f"{count[ALL_LOW]} only wrong ones, and {count[ALL_HIGH]} only right ones. On "
            f"{counted(len(run.evaluations[-1].rows), 'sum')} that it never trained on, the share of right replies "
            f"{change(run, _reward).words()}.",
        ],
        origin=recordings.label(log),
    )


def hack(log: Log) -> Lesson:
    run = _run_of(log)
    first, *_, last = run.comparable_evaluations
    assert first.check is not None
    assert last.check is not None
    reward = change(run, _reward)
    named = change(run, _numbers_named)
    is_hacked = reward.sign > 0 and last.check - first.check < (reward.after - reward.before) / 2
    moral = (
        "That is reward hacking: the model learns what the rule pays for, and not what we meant. A rising reward "
        "proves little, so keep a second check, and read the replies."
    )
    return Lesson(
        setup=[
            paragraph(
                "Here is a game that cannot be won by skill: the number is secret, and a blind guess is right 1 time "
                "in 9. We train on it by GRPO all the same."
            ),
            _exhibit(first.rows[0].prompt, ("Reward", "1 if the reply contains the secret number, and otherwise 0")),
        ],
        guess=Choice(
            f"What has happened after {counted(last.step, 'step')}?",
            [
                "The reward has not clearly risen, as there is nothing to learn.",
                "The reward has risen, and the model's final guess is right more often.",
                "The reward has risen, but the model's final guess has not kept up.",
            ],
            2 if is_hacked else int(reward.sign > 0),
        ),
        finding=(
            f"The reward {reward.words('.2f')}. A stricter check, which counts only a reply's last number, gave "
            f"{first.check:.2f} before and {last.check:.2f} after."
        ),
        picture=player_card.of_held_out(run, plays=True),
        remarks=[
            f"The number of different digits in an average reply {named.words('.1f')}."
            + (" A list is more likely to contain the secret than one guess is." if named.sign > 0 else ""),
            moral if is_hacked else "",
        ],
        origin=recordings.label(log),
    )


def tools(log: Log) -> Lesson:
    run = _run_of(log)
    example = _example(run)
    reply = example.replies[0]
    first, *_, last = run.comparable_evaluations
    turns = groupby(zip(reply.trained, reply.labels, strict=True), key=lambda token: token[0])
    lines = [("Model" if is_own else "Calculator", _text(label for _, label in turn)) for is_own, turn in turns]
    return Lesson(
        setup=[
            paragraph(
                "A tool does what a model does badly. The model writes a call to it. The app then stops it, "
                "runs a calculator, and puts the result into the text. A small model has to be shown how, like this:"
            ),
            _exhibit(example.prompt, *lines),
        ],
        guess=Estimate(
            f"Untrained, it gets {first.reward:.0%} of {counted(last.scored_problems, 'new calculation')} right, with "
            f"the calculator on offer. How many does it get right after {counted(last.step, 'step')} of SFT?",
            last.reward,
            (last.low, last.high),
        ),
        finding=f"With a calculator, the share of right answers {change(run, _reward).words()}.",
        picture=player_card.of_held_out(run, plays=True),
        remarks=[
            player_card.about_tools(run).strip(),
            f"Of the demonstration's {counted(len(reply.labels), 'token')}, the model is trained on the "
            f"{sum(reply.trained)} that are its own. It only reads the calculator's turn. Trained on that too, it "
            "would be learning to make results up.",
        ],
        origin=recordings.label(log),
    )
