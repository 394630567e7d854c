"""The rules that read an answer, against worked cases and math-verify."""

import math_verify
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.rl.grading import reward
from tokenglass.rl.rewards.rules import RULES, Reply

# An answer, replies that are right, and replies that are wrong. math-verify agrees on each.
MATHEMATICS = [
    (r"35\%", ["35", r"35\%", "0.35"], ["3.5", r"0.35\%"]),
    (r"72^\circ", [r"72^{\circ}", "72"], ["27", r"73^\circ"]),
    ("12", [r"12 \text{ cm}", "x = 12", "12.0", r"\frac{24}{2}", r"\sqrt{144}"], ["12x", r"12\pi", "12, 13", "-12"]),
    (r"7\sqrt{3}", [r"\sqrt{147}", r"7 \sqrt3", r"\frac{21}{\sqrt{3}}"], ["7", "3", "12.12"]),
    (r"\frac{\pi}{2}", [r"\pi/2", r"\frac12\pi", r"0.5\pi"], [r"\frac{2}{\pi}", "2"]),
    ("x^2+2x+1", ["(x+1)^2", "1 + 2x + x^{2}"], ["(x-1)^2", "y^2+2y+1"]),
    ("1,3,5", ["5, 3, 1", r"\{1,3,5\}"], ["1,3", "1,3,5,7"]),
    ("(1,2)", [r"\left( 1, \frac42 \right)"], ["(2,1)", "(1,2,3)"]),
    (r"(-\infty,0]", [r"(-\infty, 0]"], [r"(-\infty,0)"]),
    (r"1 \pm \sqrt{2}", [r"1-\sqrt2, 1+\sqrt2"], [r"1+\sqrt{2}"]),
    ("6-5i", ["-5i + 6"], ["6+5i"]),
    (r"10,\!080", ["10080", "10{,}080"], ["80"]),
    (r"12\frac{3}{5}", ["12.6", r"\frac{63}{5}"], [r"\frac{36}{5}"]),
    ("2^{100}", ["4^{50}"], ["2^{100}+1"]),
    ("y = 2x + 3", ["y = 3 + 2x"], ["y = 2x - 3"]),
    (r"\begin{pmatrix} 1/2 \\ 3 \end{pmatrix}", [r"\begin{pmatrix} \frac12 \\ 3 \end{pmatrix}"], ["3"]),
]
STONES = ("It floats", "It melts", "It sinks", "It burns")


@pytest.mark.parametrize(("answer", "right", "wrong"), MATHEMATICS)
def test_boxed_agrees_with_math_verify(answer, right, wrong):
    gold = math_verify.parse(rf"\boxed{{{answer}}}", parsing_timeout=None)
    for found in right + wrong:
        reply = rf"So it is $\boxed{{{found}}}$."
        theirs = math_verify.verify(gold, math_verify.parse(reply, parsing_timeout=None), timeout_seconds=None)
        assert (found, reward(reply, answer, "boxed"), theirs) == (found, found in right, found in right)


@pytest.mark.parametrize(
    ("rule", "answer", "right", "wrong"),
    [
        ("boxed", "42", ["#### 42 apples", "#### **42**"], ["#### 42 million", "#### 42 or 43", "#### 4 2"]),
        ("boxed", r"12\text{ cm}", [r"\boxed{12}", "#### 12 centimeters", "#### 12cm"], ["#### 12 m", "#### 12 cm^2"]),
        ("boxed", r"\text{4:30 p.m.}", [r"\boxed{4:30 \text{ p.m.}}"], [r"\boxed{4:30 \text{ a.m.}}"]),
        ("boxed", r"\text{east}", [r"\boxed{East}"], [r"\boxed{seat}"]),
        ("boxed", "1.5", ["#### 1 1/2"], ["#### 11/2", r"\boxed{9^{9^{9^9}}}", r"\boxed{1/0}", r"\boxed{}"]),
        ("number", "3", [r"\sqrt{9} = 3", "It is 3!", "**3**", r"\pi \approx 3"], [r"7\sqrt{3}", "7√3", "sqrt(3)"]),
        ("number", "3", [r"3^\circ", r"\(3\)"], [r"3\pi", r"\frac{\pi}{3}", r"\sqrt{2} + 3", "3x", "3^n", r"\ln 3"]),
        ("number", r"35\%", ["35", "35 percent", "0.35"], ["0.35%", "3500"]),
        ("number", r"100\text{ square units}", ["It is 100."], ["10"]),
        ("contains", "3", ["3 or 4"], [r"7\sqrt{3}"]),
        ("contains", "12 Angry Men", ["It is 12 angry men"], ["12"]),
        ("tag", "Lisbon", ["<answer> lisbon. </answer>"], ["Not Lisbon. <answer>Porto</answer>", "<answer>Lisbon"]),
        ("tag", "0.5", [r"<answer>1</answer> <answer>$\frac12$</answer>"], ["0.5", "<answer>0.5 or 1</answer>"]),
        ("choice", "A", ["(A)", "a", "A is right", "**A.** It floats", "it floats"], ["C, since a stone sinks."]),
        ("choice", "A", ["Not B. The answer is (A)."], ["A stone sinks.", "A or B", "A, B, C, D", "Not A", ""]),
        ("choice", "A", [r"B? No: \boxed{\text{A}}"], ["A. It floats\nB. It melts", "A. It floats B. It melts"]),
        ("choice", "C", ["A stone sinks, so C.", "C, since A is too light", "I think it sinks."], ["30 °C"]),
        ("choice", "It sinks", ["Answer: C. A stone is heavy.", "A is wrong. C"], ["The answer is C or D."]),
    ],
)
def test_worked_cases(rule, answer, right, wrong):
    earned = {reply: reward(reply, answer, rule, choices=STONES) for reply in right + wrong}
    assert earned == dict.fromkeys(right, 1) | dict.fromkeys(wrong, 0)


@pytest.mark.parametrize("rule", ["exact", "contains", "number", "boxed", "tag"])
def test_any_accepted_answer_earns(rule):
    form = {"boxed": "#### {}", "tag": "<answer>{}</answer>"}.get(rule, "{}")
    assert [reward(form.format(said), "7", rule, other_answers=("8",)) for said in (7, 8, 9)] == [1, 1, 0]


def test_choices_are_read_from_a_prompt_that_lists_them():
    assert reward("It sinks.", "B", "choice", prompt="A stone?\nA. It floats\nB. It sinks") == 1


def test_the_reasoning_is_seen_only_on_request():
    reply = Reply("4", reasoning="2 + 2")
    options = {"pattern": r"(?s)^<think>.+</think>\d"}
    assert [RULES["regex"].score(reply, options | {"with_reasoning": flag}) for flag in (False, True)] == [0, 1]


PIECES = [*"0129.,/-+^{}()[]!=%x ²°A", r"\frac", r"\sqrt", r"\pm", r"\pi", r"\ln", r"\{", r"\}", " cm", r"\binom"]
scrawls = st.lists(st.sampled_from(PIECES), max_size=12).map("".join)


@given(scrawls, scrawls)
def test_any_scrawl_is_graded_without_a_failure(found, answer):
    for rule in ("boxed", "number", "contains", "choice"):
        assert reward(f"#### {found}", answer, rule) in (0, 1)
