"""The Changes tab's sentences on awkward records."""

import numpy as np
import pytest

from tokenglass.rl.changes.answers import Answered, Answers
from tokenglass.rl.changes.hand_over import Estimate, HandedOver, HandOver
from tokenglass.rl.rewards.parts import Part
from tokenglass.runtime.changes.records import ChangedReply, ChangedToken, Remainder
from tokenglass.ui.tabs.changes import sentences
from tokenglass.ui.tabs.changes.state import recording


def asked(count, **fields):
    shown = recording().shown
    fields = {"problems": shown.problems[:1] * count, "noun": "prompt", "reward": [Part(rule="number")]} | fields
    return shown.model_copy(update=fields)


def answers(rewards, answer="5", **fields):
    rows = [
        Answered(prompt="p", answer=answer, before="a", after="b", reward_before=old, reward_after=new, js=[0.2])
        for old, new in rewards
    ]
    return Answers(rows=rows, unrelated=[], raised=[], lowered=[], **fields)


def token(before=-3.0, after=-1.0, js=0.2, recovered=(0.1, 0.9, 1), error=0):
    return ChangedToken(
        id=1, label="x", logp=after, base_logp=before, js=js, contenders=[], recovered=list(recovered), error=error
    )


def skill(problems, rewards=(0.1, 0.85, 0.9), gain=(0.6, 0.9), passes=(0.5, 1), **fields):
    def exactly(mean):
        return Estimate(mean=mean, low=mean, high=mean)

    return HandOver(
        problems=problems,
        curve=[HandedOver(tokens=k, reward=exactly(r), alone=0, opening="", rest="") for k, r in enumerate(rewards)],
        gain=Estimate(mean=sum(gain) / 2, low=gain[0], high=gain[1]),
        pass_before=[exactly(mean) for mean in passes[:1]],
        pass_after=[exactly(mean) for mean in passes[1:]],
        **fields,
    )


@pytest.mark.parametrize(
    ("rewards", "ending"),
    [
        (
            [(0, 1), (None, None)],
            "Only 1 of the 2 could be scored, and its reward goes from 0.00 to 1.00. "
            "That leaves out 1 whose reply changed, for better or worse.",
        ),
        ([(None, None)] * 2, "The reward cannot score any of them."),
        ([(1, 0)], "The greedy reply differs. Its reward goes from 1.00 to 0.00."),
        ([(0, 1), (1, 0)], "Over all 2, the mean reward stays at 0.50: it rose on 1 and fell on 1."),
        ([(0, 1)] * 2, "goes from 0.00 to 1.00: it rose on 2 and fell on 0, which may be chance."),
        ([(1, 0)] * 8, "goes from 1.00 to 0.00: it rose on 0 and fell on 8."),
        ([(-0.001, 0.001)] * 8, "stays at 0.00: it rose on 8 and fell on 0."),
    ],
)
def test_a_mean_says_what_it_scored(rewards, ending):
    assert sentences.about_answers(asked(len(rewards)), answers(rewards)).endswith(ending)


def test_a_part_that_was_not_scored_and_an_unknown_training_are_named():
    two_parts = asked(2, reward=[Part(rule="number"), Part(rule="ended")])
    said = sentences.about_answers(two_parts, answers([(0, 1)] * 2, "Shakespeare", knows_its_training=False))
    assert "For 2, a part of the reward could not be scored." in said
    assert "no full record" in said


def test_noise_alone_is_seldom_called_a_change():
    random = np.random.default_rng(0)
    draws = [random.integers(0, 2, (count, 2)).tolist() for count in (2, 4, 8, 16) for _ in range(25)]
    said = [sentences.about_answers(asked(len(rewards)), answers(rewards)) for rewards in draws]
    assert sum("goes from" in one and "may be chance" not in one for one in said) <= 5


def test_the_reply_that_changed_most_may_have_got_worse():
    assert answers([(1, 1), (1, 0), (None, None)]).most_changed == 1


@pytest.mark.parametrize(
    ("tokens", "words"),
    [
        ([token()], "The reply is one token, “x”, which went from 5.0% to 37%."),
        ([token(), token()], "1 other token changed about as much"),
        ([token(-1, -1), token(js=0)], "which stayed at 37%"),
        ([token(-12, -10), token(js=0)], "rose by 2.00 nats"),
        ([token(js=0.001)] * 2, "No token of this reply moved"),
    ],
)
def test_a_reply(tokens, words):
    assert words in sentences.about_reply(ChangedReply(prompt_ids=[0], text="", tokens=tokens))


@pytest.mark.parametrize(
    ("changed", "ending"),
    [
        (token(-1, -3), "Layer 1 carries 80% of the change in “x”, which went from 37% to 5.0%."),
        (token(recovered=(0.5, 1)), "Layers 0–1 carry 100.0% of the change in “x”, which went from 5.0% to 37%."),
        (token(recovered=(0, 0)), "The rest comes after the last one."),
        (token(recovered=(-0.5, 1)), "That is more than all of it, as other parts work against it."),
        (token(error=0.2), "Rounding can move a share by 10 points."),
        (token(error=0.7), "it is 2.00 nats, and at this model's precision rounding can move it by 0.70."),
        (token(-1, -1.001), "so there is nothing to locate."),
    ],
)
def test_the_layers(changed, ending):
    assert sentences.about_layers(changed).endswith(ending)


def test_what_is_left_may_be_reversed_or_too_small_to_tell():
    left = Remainder(text="", logp=[-4], layers=[0])
    assert "moves the other way, by 50%" in sentences.about_remainder(left, token(), 0)
    assert "too small" in sentences.about_remainder(left, token(error=1), 0)
    assert not sentences.carrying_layers(token(error=1))


def test_a_verdict_needs_enough_problems_and_counts_them():
    assert sentences.about_skill(asked(2), skill(1)).startswith("Too few problems to tell. When sampling on the 1 of 2")
    assert sentences.in_short(asked(2), skill(1)) == ""
    assert "So all of the gain" in sentences.about_skill(asked(9), skill(9, rewards=(0.1, 1, 0.9)))
    assert "no opening" in sentences.about_skill(asked(9), skill(9, rewards=(0.1, 0.9)))


def test_pass_at_k_says_what_it_left_out():
    assert sentences.about_passes(asked(5), skill(3, partly_scored=1)) == (
        "Of 2 problems, 1 earned the full reward within 1 sample before, and 2 now. "
        "That leaves out 3 that the reward cannot score in full."
    )
    assert "no pass@k" in sentences.about_passes(asked(1), skill(1, passes=(), partly_scored=1))
