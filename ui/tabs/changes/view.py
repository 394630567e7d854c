"""Draws the Changes tab, as four questions."""

from collections.abc import Iterator
from functools import partial

from tokenglass.service.services import services
from tokenglass.ui.framework import blocks, controls, prices
from tokenglass.ui.framework.block_types import Block, Button, Menu, Slot, Text
from tokenglass.ui.framework.blocks import Child, caption, counted, fold
from tokenglass.ui.framework.cards import result_card, result_fold
from tokenglass.ui.framework.tab import Hints, Subject
from tokenglass.ui.tabs import inputs, results, reward_editor
from tokenglass.ui.tabs.changes import asking, behaviour, habit, place, sentences
from tokenglass.ui.tabs.changes.state import Asked, ChangesState, Findings, RecordingName
from tokenglass.ui.tabs.results import guarded
from tokenglass.ui.tabs.start.starts import three_starts
from tokenglass.ui.viewer import recordings

_RECORDED: dict[RecordingName, str] = {
    "sums": "A real run of GRPO on sums, recorded earlier.",
    "tuning": "What did instruction tuning change? A real comparison, recorded earlier.",
}
_SHOW: dict[RecordingName, str] = {"sums": "Show the recorded run", "tuning": "What did instruction tuning change?"}


def draw(state: ChangesState) -> Iterator[Child]:
    found = state.findings()
    yield _inputs(state)
    if asked := found.shown:
        remarks = _RECORDED[state.recording_name], recordings.not_in_the_bar(asked.model, state.bar.model)
        yield results.provenance(_maker(asked), *(remarks if state.is_recorded else [state.current_note()]))
        yield result_card("replies", "What does it say now?", *_answers(state, found, asked))
        yield result_card("tokens", "Which tokens changed?", *_tokens(state, found, asked))
        yield result_fold("skill", "A new skill, or a new habit?", state.open, lambda: _skill(state, found, asked))
        if reply := found.reply:
            inside = partial(place.draw, state, found, asked, reply)
            yield result_fold("network", "Where in the network?", state.open, lambda: guarded(inside))


def _maker(asked: Asked) -> str:
    if asked.has_two_models:
        return f"{asked.after.name}, against {asked.before.name}"
    return f"{blocks.short_name(asked.model)} with {asked.after.name}, against {asked.before.name}"


def subject(state: ChangesState) -> Subject | None:
    asked = state.findings().shown
    origin = _RECORDED[state.recording_name] if state.is_recorded else ""
    return Subject("", f"{_maker(asked)}. {origin}".strip()) if asked else None


def drivers(state: ChangesState, card: str) -> Iterator[Child]:
    found = state.findings()
    if card == "network" and found.reply and found.shown:
        yield from behaviour.reply_text(state, found, found.shown, found.reply)


def hints(state: ChangesState) -> Hints:
    now = asking.fingerprints(state)
    then = asking.fingerprints_then(state)
    seen, count = asking.seen_by_the_bar(state)
    return {
        "outdated": results.outdated([label for label in now if then.get(label, now[label]) != now[label]], "Compare"),
        "seen": [caption(f"The adapter in the top bar {sentences.trained_on(seen, count)}.")] if seen else [],
    }


def _inputs(state: ChangesState) -> Block:
    form = state.form
    bar = asking.compared(state)
    other = asking.other_model(state)
    model = other or asking.model_of(bar or state.bar)
    models = {
        name: blocks.short_name(name)
        for name in services.catalogue.offered_ids()
        if name != asking.model_of(state.bar) or name == form.against_model
    }
    others = {entry.id: entry.label for entry in state.shelf.values() if entry.model == model and not entry.removed}
    is_given = form.source == "given" and bool(form.given)
    given = Button(
        counted(len(form.given), asking.plain_noun(form.given_as)),
        assign={"form.source": "given"},
        style="chip",
        pressed=is_given,
    )
    return blocks.box(
        "inputs",
        blocks.row(
            Text(asking.names(state, bar)[0], "badge")
            if bar
            else caption("Train an adapter, or use one from the Shelf."),
            controls.select(state, "form.against", {None: "the other model" if other else "the base model"} | others),
            controls.select(state, "form.against_model", {None: "none"} | models, assign={"form.against": None})
            if models
            else None,
            caption("on"),
            given if form.given else None,
            Button("Your own prompts", assign={"form.source": "lines"}, style="chip", pressed=not is_given),
            Button("Compare", "run", style="primary"),
            prices.slot("run"),
            *(
                Button(label, "show_recording", {"name": name}, style="quiet")
                for name, label in _SHOW.items()
                if not (state.is_recorded and state.recording_name == name)
            ),
        ),
        None if is_given else controls.textarea(state, "form.lines", rows=2, placeholder="What is 12 + 5? | 17"),
        Slot("seen"),
        fold("settings", _settings_title(state), state.open, lambda: _settings(state)),
    )


def _settings_title(state: ChangesState) -> str:
    in_force = results.off_default(
        state, "form", ignored={"source", "given", "given_as", "lines", "against", "against_model"}
    )
    if state.reward:
        in_force.insert(0, reward_editor.in_words(state.reward))
    return f"Reward and sampling: {', '.join(in_force)}" if in_force else "Reward and sampling"


def _settings(state: ChangesState) -> Iterator[Child]:
    yield None if state.reward else caption("With no reward here, a reply earns 1 if it contains its answer.")
    yield from reward_editor.editor(state, "reward", "reward", state.reward)
    yield blocks.box(
        "grid",
        *(controls.number(state, f"form.{name}") for name in ("max_new_tokens", "samples", "temperature", "seed")),
        controls.select(
            state, "form.mode", {None: "As the model has it", "chat": "Chat", "raw": "Raw text"}, hint=None
        ),
        controls.text(state, "form.system"),
        controls.text(state, "form.assistant_prefix"),
        controls.check(state, "form.thinking"),
        inputs.first_token_control(state, state.form.mode or "chat"),
    )


def _answers(state: ChangesState, found: Findings, asked: Asked) -> Iterator[Child]:
    if found.answers is None:
        yield caption("Compare sets both models' own replies side by side.")
        return
    counts = sentences.about_answers(asked, found.answers)
    if found.skill and (summary := sentences.in_short(asked, found.skill)):
        yield blocks.takeaway(summary)
        yield habit.at_a_glance(asked, found.skill)
        yield caption("The bars are the mean reward of fresh samples, so by chance they differ from a run's own test.")
        yield _starts(state, found)
        yield Text(counts, "lead")
    else:
        yield blocks.takeaway(counts)
    yield from behaviour.answers(state, found, asked, found.answers)


def _starts(state: ChangesState, found: Findings) -> Child:
    """Start and Train show the recorded sums run too, with their own measure of where it began."""
    if not state.is_recorded or state.recording_name != "sums":
        return None
    why = caption(three_starts(found, recordings.recorded("sums")))
    return blocks.box("breakdown", Menu("Why does the run begin at another number on Start?", [why]))


def _tokens(state: ChangesState, found: Findings, asked: Asked) -> Iterator[Child]:
    if found.reply:
        yield from behaviour.tokens(state, found, asked, found.reply)
    else:
        yield blocks.box("row actions", Button("Read the reply that changed most", "read"), prices.slot("read"))
    if (listed := found.answers) and len(listed.rows) > 1:
        yield fold("set", "Is it the same in all the replies?", state.open, lambda: behaviour.over_the_set(listed))


def _skill(state: ChangesState, found: Findings, asked: Asked) -> Iterator[Child]:
    if found.skill:
        yield from habit.draw(state, asked, found.skill)
    elif asked.is_unscorable:
        yield caption(
            "The reward can score none of these prompts. Give them answers that it reads, or change its rule."
        )
    elif not asked.reward:
        yield caption("This needs a reward. Give your prompts answers, or choose a reward that needs none.")
    else:
        about = caption(f"{asked.writer('The')} writes the first few tokens, and {asked.before.name} finishes.")
        yield blocks.box("row actions", about, Button("Try the hand-over", "test_skill"), prices.slot("test_skill"))
