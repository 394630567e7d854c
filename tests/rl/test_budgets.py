"""Small files that stand for much, and files that are not quite whole."""

import io
import json

import pyarrow
import pyarrow.parquet
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.helpers import call, refused, uploaded
from tests.logs import as_upload, healthy_rows, lines, zipped
from tokenglass.rl.logs.following import FollowedFolder
from tokenglass.rl.requests import ScoreRequest
from tokenglass.rl.rewards import parts
from tokenglass.runtime.base.errors import Refusal
from tokenglass.runtime.base.files import json_value, parse_json
from tokenglass.runtime.base.schema import parse
from tokenglass.runtime.base.tasks import finish
from tokenglass.service.trying import scoring
from tokenglass.ui.api import ENDPOINTS

ROWS = healthy_rows(steps=1)
LONG = "a" * 100_000
HEADER = "prompt,completion,reward\n"


def parquet(cells, **options):
    count = len(cells)
    table = pyarrow.table({"prompt": ["Hi"] * count, "completion": ["Ho"] * count, "reward": [1] * count, "x": cells})
    file = io.BytesIO()
    pyarrow.parquet.write_table(table, file, compression="zstd", **options)
    return file.getvalue()


def opened(name, content):
    return call("upload_log", files=[uploaded(name, content)])


def told(name, content):
    return refused("upload_log", files=[uploaded(name, content)])


@pytest.mark.parametrize(
    ("cells", "options"),
    [
        ([LONG] * 50, {}),
        (pyarrow.array([LONG] * 50, pyarrow.large_string()), {}),
        (pyarrow.array([LONG] * 50).dictionary_encode(), {}),
        (pyarrow.array([f'"{LONG}"'] * 50, pyarrow.json_()), {}),
        ([LONG.encode()] * 50, {}),
        (pyarrow.array([LONG.encode()] * 50, pyarrow.binary(len(LONG))), {}),
        ([[{"role": "user", "content": LONG}] * 50], {}),
        (pyarrow.array([[(str(at), LONG) for at in range(50)]], pyarrow.map_(pyarrow.utf8(), pyarrow.utf8())), {}),
        ([[{LONG: 1}] * 50], {}),
        ([[0] * 500_000], {}),
        ([LONG] * 50, {"use_dictionary": False, "column_encoding": {"x": "DELTA_BYTE_ARRAY"}}),
    ],
    ids=range(11),
)
def test_parquet_is_measured_before_it_is_unpacked(cells, options, limit, monkeypatch):
    content = parquet(cells, **options)
    limit(log_mb=20)
    assert opened("a.parquet", content)["rollouts"] == len(cells)
    limit(log_mb=2, set_file_mb=2)
    monkeypatch.setattr("tokenglass.rl.parquet._as_series", pytest.fail)
    assert "unpacked log is at least" in told("a.parquet", content)
    assert "unpacked set is at least" in refused("upload_set", file=uploaded("a.parquet", content))


def test_one_budget_holds_over_all_files(limit, tmp_path):
    limit(log_mb=2, log_rollouts=1000)
    one = parquet([LONG] * 8)
    assert opened("a.zip", zipped({f"{at}.parquet": one for at in range(2)}))["rollouts"] == 16
    assert "unpacked log" in told("a.zip", zipped({f"{at}.parquet": one for at in range(3)}))
    assert "at least 1,008 rows" in told("a.zip", zipped({f"{at}.jsonl": lines(ROWS * 21) for at in range(3)}))
    folder = FollowedFolder(tmp_path)
    for at in range(2):
        (tmp_path / f"{at}.parquet").write_bytes(one)
    folder.log()
    (tmp_path / "2.parquet").write_bytes(one)
    with pytest.raises(Refusal, match="unpacked log"):
        folder.log()


def test_columns_and_cells_are_counted_over_all_files(limit):
    def wide(files, rows=1):
        own = [lines([ROWS[0] | {f"a{at}_{name}": 1 for name in range(100)}] + ROWS * rows) for at in range(files)]
        return zipped({f"{at}.jsonl": content for at, content in enumerate(own)})

    assert len(opened("a.zip", wide(2))["parts"]) == 200
    assert "304 columns; the limit is 300" in told("a.zip", wide(3))
    assert "1,004 columns" in told("a.zip", wide(40))
    limit(log_mb=1)
    assert "125,000 cells" in told("a.zip", wide(2, rows=25))


def test_json_is_counted_before_it_is_parsed_or_made_a_table(limit, monkeypatch):
    limit(log_rollouts=100)
    assert "at least 5,000 rows" in told("a.json", json.dumps([{}] * 5000).encode())
    monkeypatch.setattr("tokenglass.runtime.base.files._MOST_PARSED_BYTES", 100_000)
    assert "brackets and commas" in told("a.json", json.dumps([{}] * 5000).encode())
    assert "brackets and commas" in told("a.csv", f"{HEADER}{',' * 5000}".encode())
    with pytest.raises(Refusal, match="brackets and commas"):
        parse_json(json.dumps([{}] * 5000), "The view")


def test_a_long_file_can_be_stopped_while_it_is_read():
    task = ENDPOINTS["upload_log"].call({"files": as_upload(ROWS * 200)})
    assert [progress.message for progress in task][:2] == ["Reading log.jsonl"] * 2


def test_columns_of_one_name_are_all_kept():
    log = opened("a.csv", b"prompt,completion,reward,a,a,a 5\nHi,Ho,1,2,3,4\n")
    assert log["parts"] == ["a", "a 5 5", "a 5"]


@pytest.mark.parametrize("others", [1, 0.5, None])
def test_a_number_too_large_for_a_float_is_unknown(others):
    log = call("upload_log", files=as_upload([row | {"x": others if at else 10**400} for at, row in enumerate(ROWS)]))
    first, second, *_ = call("log_groups", log_id=log["log_id"])["groups"][0]["rollouts"]
    assert (first["parts"].get("x"), second["parts"].get("x")) == (None, others)


def test_a_reward_may_be_missing_in_words_or_have_a_typeset_minus():
    rows = [row | {"reward": reward} for row, reward in zip(ROWS, ["n/a", "−1", 0.25, True], strict=False)]
    (group,) = call("log_groups", log_id=call("upload_log", files=as_upload(rows))["log_id"])["groups"]
    assert [row["reward"] for row in group["rollouts"]] == [None, -1, 0.25, 1]


@given(st.lists(st.sampled_from(["\ud83d", "\ude00", "\\", "ud83d", "ude00", "a", '"'])).map("".join))
def test_half_an_emoji_is_a_replacement_character(text):
    expected = text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    assert json_value(json.dumps(text)) == parse_json(json.dumps(text), "It") == expected


def test_a_log_with_half_an_emoji_opens():
    log = call("upload_log", files=as_upload([ROWS[0] | {"completion": "Hi \ud83d"}, *ROWS[1:]]))
    assert call("log_groups", log_id=log["log_id"])["groups"][0]["rollouts"][0]["text"] == "Hi \ufffd"


@pytest.mark.parametrize(
    ("name", "content", "fault"),
    [
        ("a.csv", f'{HEADER}Hi,"a\nb",1\nHi,c,0\nHi,"d, and\nth'.encode(), "row 4 opens a quote that is never closed"),
        ("a.jsonl", lines(ROWS[:2]) + '{"prompt": "😀'.encode()[:-2], "its last line, 3, is only half written"),
    ],
)
def test_a_log_that_is_cut_off_opens_and_a_set_does_not(name, content, fault):
    log = opened(name, content)
    assert log["rollouts"] == 2
    assert log["notes"][0].startswith(f"{name}: {fault}, and is left out")
    assert refused("upload_set", file=uploaded(name, content)) == f"{name}: {fault}."


def test_a_quoted_last_cell_needs_no_line_break():
    log = opened("a.csv", f'{HEADER}Hi,a,1\nHi,b,"0"'.encode())
    assert (log["rollouts"], log["notes"]) == (2, [])


@pytest.mark.parametrize(
    ("prompt", "start"),
    [
        ([{"role": "user"}], "problems[0].prompt[0].content: this field is missing."),
        ([{"role": "user", "content": "a"}] * 201, "problems[0].prompt: got 201; the limit is 200."),
        (["Hi"], "problems[0].prompt[0]: expected a JSON object, got 'Hi'."),
    ],
)
def test_a_wrong_message_in_a_set_is_named_and_nothing_else(prompt, start):
    assert refused("import_set", problems=[{"prompt": prompt}]) == start


def test_scoring_can_be_stopped_and_does_nothing_twice(monkeypatch):
    asked = []
    score_each = parts.score_each
    monkeypatch.setattr(parts, "score_each", lambda some, replies: asked.extend(replies) or score_each(some, replies))
    reward = [{"rule": "contains", "weight": weight} for weight in (1, 2)] + [{"rule": "number"}]
    request = parse(ScoreRequest, {"replies": [f"{at % 20} 3" for at in range(60)], "answer": "7", "reward": reward})
    contained = [float(at % 20 == 7) for at in range(60)]
    assert finish(scoring(request)) == [contained, contained, [0.0] * 60]
    assert len(asked) == 40
    asked.clear()
    task = scoring(request)
    next(task)
    next(task)
    task.close()
    assert len(asked) == 8


@pytest.mark.parametrize("empty_rows", [0, 300])
def test_a_long_repeated_text_late_in_a_file_is_measured_too(empty_rows, limit, monkeypatch):
    limit(log_mb=2)
    monkeypatch.setattr("tokenglass.rl.parquet._as_series", pytest.fail)
    assert "unpacked log is at least" in told("a.parquet", parquet([None] * empty_rows + ["a"] * 300 + [LONG] * 50))


def test_texts_that_are_counted_as_they_are_read_stop_at_the_limit(limit):
    limit(log_mb=2)
    message = told("a.parquet", parquet(["a" * 1000] * 30_000))
    assert float(message.partition("at least ")[2].split()[0]) < 4  # of 30 MB
