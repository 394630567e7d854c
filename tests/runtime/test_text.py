"""Tokens, prompts and replies as text."""

import pytest
import transformers
from hypothesis import given
from hypothesis import strategies as st
from tokenizers import Tokenizer, decoders, models, normalizers

from tests import tiny
from tests.helpers import call, ids_of, refused
from tokenglass.runtime.text.replies import Reader, find_markers
from tokenglass.runtime.text.tokens import Token, Vocabulary


def sentencepiece():
    """As Llama's and Gemma's are built: a space before the text, and bytes for what is not in the vocabulary."""
    pieces = ["<unk>", "▁", "a", "b", "▁a", *(f"<0x{byte:02X}>" for byte in range(256))]
    core = Tokenizer(models.BPE({piece: at for at, piece in enumerate(pieces)}, [("▁", "a")], byte_fallback=True))
    core.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
    core.decoder = decoders.Sequence(
        [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", 1, 0)]
    )
    return transformers.PreTrainedTokenizerFast(tokenizer_object=core)


BYTES, PIECES = Vocabulary(tiny.tokenizer(), tiny.VOCABULARY), Vocabulary(sentencepiece(), 261)
QWEN, GEMMA = find_markers("<think>", []), find_markers("", ["<|channel>"])


@given(st.text(), st.sampled_from([BYTES, PIECES]))
def test_token_texts_join_to_the_decoded_text(text, words):
    ids = words.encode(text)
    tokens = words.spell(ids)
    assert "".join(token.text for token in tokens) == words.decode(ids)
    assert all(token.label and " " not in token.label.split("‹")[0] for token in tokens)
    if "\ufffd" not in text:
        assert not any("\ufffd" in token.text + token.label for token in words.spell(ids[:-1], final=False))


@given(st.lists(st.integers(0, tiny.VOCABULARY - 1), max_size=30))
def test_any_ids_join_to_the_decoded_text(ids):
    tokens = BYTES.spell(ids)
    assert "".join(token.text for token in tokens) == BYTES.decode(tuple(ids))
    assert not any("\ufffd" in token.label for token in tokens)


@pytest.mark.parametrize("text", ["a", " a", "ab a", "é"])
def test_appended_text_gains_no_space(text):
    before = PIECES.encode("b")
    assert PIECES.decode(before + PIECES.encode_continuation(text)) == "b" + text


def test_a_template_with_its_own_bos_gets_no_second(folders):
    expected = transformers.AutoTokenizer.from_pretrained(folders["llama"]).apply_chat_template(
        [{"role": "user", "content": "Hi"}], add_generation_prompt=True
    )["input_ids"]
    assert ids_of(call("prepare", text="Hi")) == expected
    assert expected.count(0) == ids_of(call("prepare", text="Hi", mode="raw")).count(0) == 1


def test_prepare_says_whether_the_prompt_fits():
    prepared = call("prepare", text="Hi", thinking=True, assistant_prefix="So")
    assert prepared["text"].endswith("assistant\n<think>\nSo")
    room = prepared["max_tokens"] - prepared["count"]
    fits = [
        call("prepare", text="Hi", thinking=True, assistant_prefix="So", max_new_tokens=new)["fits"]
        for new in (room, room + 1)
    ]
    assert fits == [True, False]


@pytest.mark.parametrize("prompt", [{}, {"text": ""}, {"text": " \n", "mode": "raw"}, {"messages": []}])
def test_an_empty_prompt_asks_for_text(prompt):
    assert "Type some text" in refused("analyze", **prompt)


def test_appending_keeps_ids_and_sources():
    run = call("analyze", mode="raw", text="The kettle", max_new_tokens=2)
    preview = call("append_preview", run_id=run["run_id"], text=" is on")
    typed = call("continue", run_id=run["run_id"], text=" is on")
    assert ids_of(typed) == ids_of(run) + ids_of(preview)
    assert (preview["total"], preview["fits"]) == (len(typed["tokens"]), True)
    top = call("inspect", run_id=typed["run_id"])["next"][0]["id"]
    grown = call("continue", run_id=typed["run_id"])
    assert ids_of(grown)[-1] == top
    assert [token["source"] for token in grown["tokens"]][-5:] == [
        "predicted",
        "predicted",
        "manual",
        "manual",
        "predicted",
    ]
    assert ids_of(call("continue", run_id=grown["run_id"], at=2, token_id=50)) == [*ids_of(run)[:2], 50]


def tokens(*texts):
    return [
        Token(at, text, text, special=text.startswith("<|") or text.endswith("|>")) for at, text in enumerate(texts)
    ]


@pytest.mark.parametrize(
    ("reader", "pieces", "reasoning", "text", "counted"),
    [
        (Reader(QWEN), ["<think>", "\nhm", "\n", "</think>", "\n\n", "Yes", "<|im_end|>"], "hm", "Yes", 5),
        (Reader(QWEN, inside=True), ["hm", "</think>", "Yes"], "hm", "Yes", 2),
        (Reader(QWEN, inside=True), ["cut", " off"], "cut off", "", 2),
        (Reader(GEMMA), ["<|channel>", "thought", "\n", "hm", "<channel|>", "Yes", "<turn|>"], "hm", "Yes", 5),
        (Reader(QWEN), ["<pear>", " and ", "<think>", "!"], "", "<pear> and <think>!", 0),
        (Reader(), ["<think>", "x", "</think>"], "", "<think>x</think>", 0),
        (Reader(QWEN, True, ("Yes",)), ["Yes?", "</think>", "No. Y", "es"], "Yes?", "No. ", 2),
    ],
)
def test_reasoning_is_told_from_the_answer(reader, pieces, reasoning, text, counted):
    reading = reader.read(tokens(*pieces))
    assert (reading.reasoning, reading.text, reading.reasoning_tokens) == (reasoning, text, counted)
    for count in range(len(pieces)):
        early = reader.read(tokens(*pieces[:count]), final=False)
        assert reasoning.startswith(early.reasoning)
        assert text.startswith(early.text)


@given(
    st.lists(st.text("ab ", min_size=1, max_size=3), max_size=12),
    st.lists(st.text("ab ", min_size=1, max_size=4), max_size=3),
)
def test_streamed_text_only_grows_and_never_holds_a_stop_string(pieces, stops):
    reader, shown = Reader(stops=tuple(stops)), ""
    for count in range(len(pieces) + 1):
        reading = reader.read(tokens(*pieces[:count]), final=count == len(pieces))
        assert reading.text.startswith(shown)
        assert not any(stop in reading.text for stop in stops)
        assert "".join(token.text for token in reading.tokens) == reading.text
        shown = reading.text
        if reading.stopped:
            break


def read_pieces(markers, *pieces):
    tokens = [Token(0, piece, piece, special=piece.startswith("<|")) for piece in pieces]
    shown = [Reader(markers).read(tokens[:count], final=False).text for count in range(len(tokens) + 1)]
    return Reader(markers).read(tokens), shown


def test_gpt_oss_may_start_in_its_final_channel():
    reading, shown = read_pieces(
        find_markers("<|channel|>", []), "<|channel|>", "final", "<|message|>", "36", "<|return|>"
    )
    assert (reading.text, reading.reasoning, set(shown)) == ("36", "", {"", "36"})


def test_think_tags_count_for_a_tokenizer_that_does_not_have_them():
    reading, shown = read_pieces(find_markers("", []), "<", "think", ">", "35 or", " 36", "</", "think", ">", "36")
    assert (reading.text, reading.reasoning, set(shown)) == ("36", "35 or 36", {"", "36"})
