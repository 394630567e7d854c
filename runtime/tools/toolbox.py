"""An episode is one sequence of tokens. Which of them are the model's own can be told from the ids alone."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from tokenglass.runtime.base.schema import Json
from tokenglass.runtime.models.model import Model
from tokenglass.runtime.text.replies import Reader, Reading
from tokenglass.runtime.text.tokens import Token
from tokenglass.runtime.tools import forms, offered
from tokenglass.runtime.tools.framing import Framing, Ids, framed, framing_of

MOST_CALLS = 8  # that are run in one turn
_USUAL_RESULT = 32  # tokens, for an estimate of the work


@dataclass(frozen=True)
class Toolbox:
    """Plain data, so that it can go to a GPU worker, which finds the functions by their names."""

    schemas: dict[str, Json]
    max_turns: int
    framing: Framing
    end_ids: Ids

    @staticmethod
    def of(model: Model, names: Sequence[str], max_turns: int, thinking: bool = False) -> "Toolbox":
        schemas = {name: offered.schema_of(name) for name in names}
        return Toolbox(schemas, max_turns, framing_of(model, thinking), tuple(sorted(model.end_ids)))

    @property
    def usual_tokens(self) -> int:
        """What results add to an episode that takes all its turns."""
        return (self.max_turns - 1) * (len(self.framing.head) + _USUAL_RESULT + len(self.framing.tail))

    def turns(self, ids: Sequence[int]) -> list[range]:
        """The places of each of the model's turns. The last is empty if results have only just come."""
        turns = []
        start = 0
        while True:
            stop = next((at + 1 for at in range(start, len(ids)) if ids[at] in self.end_ids), len(ids))
            turns.append(range(start, stop))
            tail = _find(ids, self.framing.tail, stop)
            if tail is None:
                return turns
            start = tail + len(self.framing.tail)

    def trained(self, ids: Sequence[int]) -> tuple[bool, ...]:
        own = {at for turn in self.turns(ids) for at in turn}
        return tuple(at in own for at in range(len(ids)))

    def with_results(self, model: Model, results: Sequence[str]) -> Ids:
        return framed(model, self.framing, list(map(offered.cut, results)))

    def answer(self, model: Model, text: str, room: int) -> Ids:
        """Runs a turn's calls. Empty if it has none, or if their results would leave the model none of `room`."""
        calls = forms.read(self.framing.form, text, self.schemas)[1]
        if not calls or len(self.framing.head) + len(self.framing.tail) >= room:
            return ()
        results = [offered.result_of(call, self.schemas) for call in calls[:MOST_CALLS]]
        results += [f"Error: at most {MOST_CALLS} calls in one turn" for _ in calls[MOST_CALLS:]]
        ids = self.with_results(model, results)
        return ids if len(ids) < room else ()

    def in_own_form(self, text: str) -> str:
        """A given turn, whose call may be in any form, as this model would write it."""
        form = self.framing.form
        if form == "plain" or forms.OPENING in text:
            return text
        words, calls = forms.read("plain", text, self.schemas)
        if not calls or calls[0].fault:
            return text
        gap = "\n" if form == "json" else "\n\n"
        return gap.join(filter(None, [words, forms.write(form, calls[0])]))


@dataclass(frozen=True, kw_only=True)
class EpisodeReader(Reader):
    """The text and the reasoning that it reads are those of the model's last turn."""

    tools: Toolbox

    def read(self, tokens: Sequence[Token], *, final: bool = True) -> Reading:
        ids = [token.id for token in tokens]
        *earlier, last = turns = self.tools.turns(ids)
        messages: list[Json] = []
        for turn, following in zip(earlier, turns[1:], strict=True):
            messages.append(self._message(self._reader(turn).read(tokens[turn.start : turn.stop]), is_whole=True))
            messages += self._results(tokens[turn.stop : following.start])
        reading = replace(self._reader(last), stops=self.stops).read(tokens[last.start : last.stop], final=final)
        is_whole = bool(last) and ids[last[-1]] in self.tools.end_ids and not reading.stopped
        messages.append(self._message(reading, is_whole=is_whole))
        shown = (*tokens[: last.start], *reading.tokens, *tokens[last.stop :])
        return replace(reading, tokens=shown, trained=self.tools.trained(ids), messages=tuple(messages))

    def _reader(self, turn: range) -> Reader:
        return Reader(self.markers, self.tools.framing.opens_reasoning if turn.start else self.inside)

    def _message(self, reading: Reading, *, is_whole: bool) -> Json:
        """Only a turn that the model has ended calls anything."""
        words, calls = forms.read(self.tools.framing.form, reading.text, self.tools.schemas) if is_whole else ("", [])
        optional = {"reasoning_content": reading.reasoning, "tool_calls": [call.as_json() for call in calls]}
        message = {"role": "assistant", "content": words if calls else reading.text}
        return message | {name: value for name, value in optional.items() if value}

    def _results(self, tokens: Sequence[Token]) -> Iterator[Json]:
        framing = self.tools.framing
        rest = tokens[len(framing.head) : len(tokens) - len(framing.tail)]
        while True:
            stop = _find([token.id for token in rest], framing.between, 0) if framing.between else None
            yield {"role": "tool", "content": "".join(token.text for token in rest[:stop])}
            if stop is None:
                return
            rest = rest[stop + len(framing.between) :]


def tools_of(reader: Reader) -> Toolbox | None:
    return reader.tools if isinstance(reader, EpisodeReader) else None


def own_tokens(tools: Toolbox | None, ids: Sequence[int]) -> int:
    return sum(map(len, tools.turns(ids))) if tools else len(ids)


def _find(ids: Sequence[int], sought: Ids, start: int) -> int | None:
    places = range(start, len(ids) - len(sought) + 1)
    return next((at for at in places if ids[at] == sought[0] and tuple(ids[at : at + len(sought)]) == sought), None)
