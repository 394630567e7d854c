"""Draws the GRPO and PPO tabs: what the algorithm makes of one group, and then real training."""

from collections.abc import Iterator

from tokenglass.rl.group import Group
from tokenglass.service.services import services
from tokenglass.ui.framework import blocks, controls, prices
from tokenglass.ui.framework.block_types import Block, Button, Slot, Text, Upload
from tokenglass.ui.framework.blocks import Child, card, fold
from tokenglass.ui.framework.cards import result_card
from tokenglass.ui.framework.tab import Hints, Subject
from tokenglass.ui.tabs import inputs, results
from tokenglass.ui.tabs.results import guarded
from tokenglass.ui.tabs.rl import group_figures, learning_cards, preview_cards
from tokenglass.ui.tabs.rl.downloads import config_text
from tokenglass.ui.tabs.rl.state import Experiment


def draw(state: Experiment) -> Iterator[Child]:
    is_open = bool(state.open.get("sampling"))
    yield blocks.box(
        "inputs",
        inputs.prompt_box(state, "form.prefix", "Sample", controls.text(state, "form.answer", placeholder="Answer")),
        blocks.row(
            Button("Sampling options", assign={"open.sampling": not is_open}, style="quiet", pressed=is_open),
            None if is_open else Slot("sampling"),
            inputs.example_buttons(state.algorithm),
        ),
        blocks.row(
            blocks.caption(f"The prompt follows {blocks.counted(len(state.form.earlier), 'earlier message')}."),
            Button("Drop them", assign={"form.earlier": []}, style="quiet"),
        )
        if state.form.earlier
        else None,
        _sampling(state) if is_open else None,
    )
    if state.streaming:
        rows = [(str(at), text) for at, text in enumerate(state.streaming)]
        yield card("Sampling", blocks.table("New rollouts", ["", "Rollout"], rows))
    if state.group_id:
        yield from guarded(lambda: _result(state, state.group()))
    elif state.shown:
        yield results.pending()
    yield result_card(
        "training",
        "Train on this prompt",
        *learning_cards.training(state),
        style=_style(state.trained_id or state.history),
    )
    yield fold("own", "Bring your own rollouts", state.open, lambda: _own_rollouts(state))
    yield fold("export", "Export", state.open, lambda: _export(state))


def hints(state: Experiment) -> Hints:
    in_force = results.off_default(state, "form", ignored={"prefix", "answer", "earlier"})
    return {
        "sampling": [blocks.caption(", ".join(in_force))] if in_force else [],
        "outdated": results.outdated(
            _changed_since_sampling(state), "Sample" if state.scored is None else "Score them", _earlier_prompt(state)
        ),
        "training": results.outdated(learning_cards.changed_since_training(state), "Train"),
        "config": guarded(lambda: [Text(config_text(state), "code")]) if state.open.get("export") else [],
    }


def _earlier_prompt(state: Experiment) -> str:
    prompt = state.origin.form.prefix if state.origin else ""
    return f"These answer {blocks.excerpt(prompt)}. " if prompt and prompt != state.form.prefix else ""


def _changed_since_sampling(state: Experiment) -> list[str]:
    ignored = {"answer"}  # the preview follows it
    if not (state.algorithm == "ppo" and state.origin and state.origin.form.critic_samples):
        ignored.add("critic_samples")
    changed = results.changed_since(state, state.origin, state.shown, ignored)
    return changed if state.scored in (None, state.completions) else [*changed, "Completions"]


def _sampling(state: Experiment) -> Block:
    return blocks.box(
        "grid",
        controls.number(state, "form.group_size"),
        controls.number(state, "form.max_new_tokens"),
        controls.slider(state, "form.temperature", 0.05),
        controls.number(state, "form.seed"),
        controls.number(state, "form.critic_samples") if state.algorithm == "ppo" and not state.form.tools else None,
        controls.text(state, "form.assistant_prefix"),
        controls.text(state, "form.system"),
        *inputs.template_controls(state),
        inputs.first_token_control(state, state.form.mode),
        *inputs.tool_controls(state, state.form.tools),
    )


def _style(result: object) -> str:
    """An embed of the whole view leaves out a card that has only its button."""
    return "card" if result else "card more"


def subject(state: Experiment) -> Subject | None:
    if state.shown is None or state.origin is None:
        return None
    answer = f". The expected answer is {blocks.excerpt(state.form.answer)}." if state.form.answer.strip() else ""
    return Subject(state.origin.form.prefix, state.maker() + answer)


def drivers(state: Experiment, card: str) -> Iterator[Child]:
    if card in ("advantages", "objective"):
        yield from guarded(lambda: _rollouts_to_click(state))


def _rollouts_to_click(state: Experiment) -> Iterator[Child]:
    result = state.preview()
    values = result.columns()[state.colour].numpy()
    selection = state.selection(result.group, result)
    yield blocks.box("rollouts", *group_figures.strips(result.group, values, selection, state.colour))


def _result(state: Experiment, group: Group) -> Iterator[Child]:
    result, problem = preview_cards.preview_or_why_not(state)
    yield results.provenance(state.maker(), state.current_note())
    yield from preview_cards.draw(state, group, result, problem)
    yield result_card(
        "update",
        "Take one real step",
        *learning_cards.update(state, group, state.selection(group, result)),
        style=_style(state.update_id or state.measured),
    )


def _own_rollouts(state: Experiment) -> Iterator[Child]:
    yield controls.textarea(state, "completions", rows=5)
    yield blocks.caption("A line that you write or change counts as a reply that ended by itself.")
    yield blocks.row(
        Button("Score them", "score"),
        prices.slot("score"),
        Button("Start from the current ones", "copy_texts", style="quiet", disabled=not state.group_id),
        Upload("Import JSON or JSON Lines", "upload", "", services.limits.log_mb),  # a log goes on to Logs
    )


def _export(state: Experiment) -> Iterator[Child]:
    yield blocks.row(
        Button("Group as JSON", "group_file", disabled=not state.group_id),
        Button("Token table as CSV", "table_file", disabled=not state.group_id),
        Button("TRL config" if state.algorithm == "grpo" else "verl options", "config_file"),
    )
    yield Slot("config")
