"""Problem sets in the shapes in which they are published. The rows are our own."""

import gzip
import io
import json

import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.helpers import Page, call, refused, uploaded
from tests.logs import lines
from tokenglass.rl.problems.lines import split
from tokenglass.service.services import services


def opened(content, name="set.jsonl", **options):
    content = lines(content) if isinstance(content, list) else content
    return call("upload_set", file=uploaded(name, content.encode() if isinstance(content, str) else content), **options)


def first(content, name="set.jsonl", **options):
    return opened(content, name, **options)["problems"][0]


def pairs(found):
    return [(problem["prompt"], problem["answer"]) for problem in found["problems"]]


COLOURS = ["red", "green", "blue"]


@pytest.mark.parametrize(
    "row",
    [
        {"choices": COLOURS, "answer": 2},
        {"choices": COLOURS, "answer": "2"},
        {"options": COLOURS, "answer": "c"},
        {"options": COLOURS, "answer": "Blue"},
        {"options": ["A)red", "B)green", "C)blue"], "correct": "C"},
        {"options": {"A": "red", "B": "green", "C": "blue"}, "answer": "(C)"},
        {"choices": {"text": COLOURS, "label": ["A", "B", "C"]}, "answerKey": "C"},
        {"choices": COLOURS, "label": 3},
        {"A": "red", "B": "green", "C": "blue", "Answer": "C"},
        {"options": "a ) red , b ) green , c ) blue", "answer": "C. blue"},
        {"question": "Sky?\nA. red\nB. green\nC. blue", "choices": COLOURS, "answer": 2},
    ],
)
def test_choices_are_lettered_once_and_the_answer_is_the_letter(row):
    rows = [{"question": "Sky?"} | row]
    as_csv = pd.json_normalize(rows).to_csv(index=False)
    for problem in (first(rows), first(as_csv, "set.csv")):
        assert (problem["prompt"], problem["answer"]) == ("Sky?\nA. red\nB. green\nC. blue", "C")
        assert problem["choices"] == COLOURS


def test_a_number_among_numeric_choices_is_an_index_unless_it_is_written_as_the_choice():
    row = {"prompt": "1 + 1?", "choices": ["1", "2", "3"]}
    assert [call("import_set", problems=[row | {"answer": each}])["problems"][0]["answer"] for each in (2, "2")] == [
        "C",
        "B",
    ]
    assert "none of its 3 choices" in refused("import_set", problems=[row | {"answer": "nine"}])
    assert "choices" not in first([{"prompt": "2 + 3?", "a": 2, "b": 3, "answer": 5}])


@pytest.mark.parametrize(
    ("cells", "answers"),
    [
        ([["7"], ["8", "eight"]], ["7", ["8", "eight"]]),
        ([[7], [8, 9]], ["7", ["8", "9"]]),
        (["[1,2]", "3"], ["[1,2]", "3"]),
        (["[1, 2]"], ["[1, 2]"]),
        ([12345678901234567890, 0.5], ["12345678901234567890", "0.5"]),
    ],
)
def test_answers_are_lists_or_stay_as_written(cells, answers):
    found = opened([{"question": f"Q{at}", "answer": None, "final_answer": cell} for at, cell in enumerate(cells)])
    assert [problem["answer"] for problem in found["problems"]] == answers


def test_a_questions_body_is_read_and_the_other_columns_are_named_and_kept():
    row = {"Body": "Ann has 3.", "Question": "How many?", "Answer": 3.0, "Type": "Count", "info": {"nums": [3], "n": 1}}
    found = opened([row])
    assert found["problems"] == [
        {"prompt": "Ann has 3. How many?", "answer": "3", "columns": {"Type": "Count", "info": {"nums": [3], "n": 1}}}
    ]
    assert "Left out of what the model reads: “Type”, “info.nums”, “info.n”" in found["notes"][1]
    assert first('prompt,target,nums,id\nGo,24,"[1, 2]",007\n', "set.csv")["columns"] == {
        "nums": [1, 2],
        "id": "007",
    }


@pytest.mark.parametrize(
    "solution",
    [
        "Two and two make four.\n#### 4",
        "So we get $\\boxed{4}$ in all.",
        "<think>Two and two</think><answer>4</answer>",
    ],
)
@pytest.mark.parametrize("column", ["answer", "solution", "output"])
def test_a_worked_solution_is_an_answer_and_a_demonstration(column, solution):
    problem = first([{"question": "2 + 2?", column: solution}])
    assert (problem["answer"], problem["demonstration"]) == ("4", solution)


def talk(*turns):
    return [{"from": speaker, "value": text} for speaker, text in turns]


def test_sharegpt_with_tools_is_a_prompt_and_a_demonstration():
    turns = talk(("human", "Sum?"), ("function_call", '{"name": "add"}'), ("observation", "4"), ("gpt", "It is 4."))
    problem = first([{"conversations": turns, "system": "Be brief."}])
    assert problem["prompt"] == [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Sum?"}]
    assert [turn["role"] for turn in problem["demonstration"]] == ["assistant", "tool", "assistant"]
    assert call("import_set", problems=[problem])["problems"] == [problem]


ASKED = {"role": "user", "content": "Hi"}


@pytest.mark.parametrize(
    "reply",
    [
        lambda text: {"from": "gpt", "value": text},
        lambda text: text,
        lambda text: [{"role": "assistant", "content": text}],
        lambda text: [ASKED, {"role": "assistant", "content": text}],
        lambda text: f"\n\nHuman: Hi\n\nAssistant: {text}",
    ],
)
def test_preference_pairs(reply):
    row = {"chosen": reply("Hello!"), "rejected": reply("Go away.")}
    has_its_prompt = "Hi" in json.dumps(row)
    problem = first([row if has_its_prompt else row | {"conversations": talk(("human", "Hi"))}])
    assert problem == {"prompt": [ASKED], "answer": None, "chosen": "Hello!", "rejected": "Go away."}


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("What is P(A|B)?", ("What is P(A|B)?", "")),
        ("What is P(A | B)? | 0.5", ("What is P(A | B)?", "0.5")),
        ("Is {x | x > 0} open?", ("Is {x | x > 0} open?", "")),
        ("2+2|4", ("2+2", "4")),
        ("|x| = 1?", ("|x| = 1?", "")),
        ("Sad :( | yes", ("Sad :(", "yes")),
        ("Close (\t)", ("Close (", ")")),
        (r"Is 1 \neq 2?\nSay so. => yes", ("Is 1 \\neq 2?\nSay so.", "yes")),
        (r"One\nnext\neven", ("One\nnext\neven", "")),
    ],
)
def test_a_typed_line(line, expected):
    assert split(line) == expected


@given(st.text(alphabet="ab ()[]|=>", max_size=12), st.text(alphabet="ab1 ", max_size=4))
def test_a_tab_always_separates_the_answer(prompt, answer):
    assert split(f"{prompt}\t{answer}") == (prompt.strip(), answer.strip())


ROWS = [('"Hamlet" was written by?', "Shakespeare"), ("Half of 5, please?", "2.5")]


def workbook():
    book = openpyxl.Workbook()
    for row in (["My quiz"], [], ["Question", "Answer"], ROWS[0], [], [ROWS[1][0], 2.5]):
        book.active.append(row)
    book.save(buffer := io.BytesIO())
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("quiz.txt", "".join(f"{prompt} | {answer}\n" for prompt, answer in ROWS)),
        ("quiz.tsv", "question\tanswer\n" + "".join(f"{prompt}\t{answer}\n" for prompt, answer in ROWS)),
        ("quiz.csv", 'question;answer\n"""Hamlet"" was written by?";Shakespeare\nHalf of 5, please?;2,5\n'),
        ("quiz.jsonl.gz", gzip.compress(lines({"question": prompt, "answer": answer} for prompt, answer in ROWS))),
        ("quiz.xlsx", workbook()),
    ],
    ids=lambda value: value if len(value) < 20 else "",
)
def test_each_kind_of_file_gives_the_same_problems(name, content):
    assert pairs(opened(content, name)) == ROWS


def test_a_packed_file_is_refused_with_its_cause(limit):
    assert "as a workbook" in refused("upload_set", file=uploaded("quiz.xlsx", b"no zip"))
    assert "cannot be unpacked" in refused(
        "upload_set", file=uploaded("quiz.csv.gz", gzip.compress(b"prompt\nHi")[:-9])
    )
    limit(set_file_mb=0.01)
    assert "limit" in refused("upload_set", file=uploaded("quiz.txt.gz", gzip.compress(b"Hi\n" * 100_000)))


def test_the_preview_is_the_prompt_that_the_tokenizer_makes():
    call("load")
    rows = [{"question": "Sky?", "choices": COLOURS, "answer": 2, "subject": "art"}]
    page = Page("train", open={"problems": True}).do("upload_problems", files=[uploaded("set.jsonl", lines(rows))])
    tokenizer = services.catalogue.model(None).vocabulary.tokenizer
    messages = [{"role": "user", "content": "Sky?\nA. red\nB. green\nC. blue"}]
    expected = tokenizer.apply_chat_template(messages, add_generation_prompt=True, tokenize=False)
    shown = page.text()
    assert json.dumps(expected)[1:-1] in shown
    assert "“subject”" in shown
