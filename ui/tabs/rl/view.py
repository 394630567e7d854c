"""Draws the GRPO and PPO tabs, from top to bottom as the algorithm runs."""

from collections.abc import Iterator

from rl import critics
from rl.group import Group, get_group
from rl.presets import PRESETS, matching_preset
from rl.preview import Preview
from rl.training import time_budget
from rl.update import get_update
from rl.views import group as group_views
from rl.views import learning, objective
from rl.views.group import Selection
from runtime.adapters import stored_adapter
from runtime.config import limits
from runtime.errors import Refusal
from runtime.views import blocks
from runtime.views.blocks import Block, Child, button, caption, card, check, fold, number, select, slider
from ui.tab import guarded
from ui.tabs import common
from ui.tabs.rl.downloads import config_text
from ui.tabs.rl.state import Experiment

_RULES = {"exact": "Exact", "contains": "Contains", "number": "Last number"}


def draw(state: Experiment) -> Iterator[Child]:
    answer = blocks.control("text", "form.answer", "Expected answer", placeholder="Answer")
    yield blocks.box(
        "inputs",
        common.prompt_box("form.prefix", "Prompt", "Sample", answer),
        blocks.row(
            button(
                "Sampling options",
                assign={"open.sampling": not state.open.get("sampling")},
                style="quiet",
                pressed=bool(state.open.get("sampling")),
            ),
            blocks.box("examples", *common.example_buttons(state.algorithm)),
        ),
        _sampling(state) if state.open.get("sampling") else None,
    )
    if state.streaming:
        yield card(
            "Sampling",
            blocks.table("New rollouts", ["", "Rollout"], [(str(at), text) for at, text in enumerate(state.streaming)]),
        )
    if state.group_id:
        yield from guarded(lambda: _result(state, get_group(state.group_id or "")))
    yield blocks.box(
        "card more", blocks.text("Train: sample, reward and update, again and again", "title"), *_training(state)
    )
    yield fold("own", "Bring your own rollouts", state.open, lambda: _own_rollouts(state))
    yield fold("export", "Export", state.open, lambda: _export(state))


def _sampling(state: Experiment) -> Block:
    return blocks.box(
        "grid",
        number("form.group_size", "Group size", min=2, max=limits().group_size),
        number("form.max_new_tokens", "Length", min=1, max=limits().rollout_new_tokens),
        slider("form.temperature", "Temperature", 0.1, 2, 0.05),
        number("form.seed", "Seed", min=0),
        number("form.critic_samples", "Monte-Carlo samples", min=0, max=limits().critic_samples)
        if state.algorithm == "ppo"
        else None,
        blocks.control("text", "form.assistant_prefix", "Assistant prefix"),
        blocks.control("text", "form.system", "System prompt"),
        *common.template_controls(state.bar),
    )


def _result(state: Experiment, group: Group) -> Iterator[Child]:
    index = common.within(state.rollout, len(group.rollouts))
    selection = index, common.within(state.position, len(group.rollouts[index].tokens))
    result, problem = None, None
    try:
        result = state.preview()
    except Refusal as refusal:  # the controls stay, so that the setting can be put right
        problem = blocks.text(refusal.message, "warning")
    yield common.provenance(
        group.policy.adapter.model if group.policy else "Imported numbers", state.shown or {}, state.note
    )
    yield blocks.box(
        "columns wide-left",
        card(
            "1 Rollouts and 2 Rewards",
            _reward_controls(state),
            problem,
            *(_rollouts(state, result, selection) if result else []),
        ),
        card(
            "3 Advantages",
            *(_advantages(result, selection) if result else []),
            *_advantage_controls(state, group, result, selection),
        ),
    )
    if result and state.versus in PRESETS[state.algorithm]:
        own = matching_preset(state.algorithm, state.settings) or "Your settings"
        other = state.preview(PRESETS[state.algorithm][state.versus])
        yield card("Side by side", *objective.side_by_side([(own, result), (state.versus, other)], selection))
    yield card(
        "4 Objective",
        _presets(state),
        blocks.columns(
            blocks.box("stack", *objective.clipping_curve(result, selection)),
            blocks.box("stack", *objective.token_arithmetic(result, selection)),
        )
        if result
        else None,
        caption(" ".join(result.notes())) if result else None,
        fold("objective", "Clipping, KL and step size", state.open, lambda: [_objective_controls(state)]),
        fold(
            "tokens", "Token table", state.open, lambda: [group_views.token_table(result, selection)] if result else []
        ),
    )
    yield blocks.box("card more", blocks.text("5 Update", "title"), *_update(state, group, selection))


def _reward_controls(state: Experiment) -> Block:
    edited = any(value is not None for value in [*state.rewards.values(), *state.values.values()])
    return blocks.row(
        select("settings.reward_rule", "Reward rule", _RULES),
        select("colour", "Colour by", {"advantage": "Advantage", "push": "Push"}),
        button("Undo my edits", assign={"rewards": {}, "values": {}}, style="quiet") if edited else None,
        button(f"Open in {'PPO' if state.algorithm == 'grpo' else 'GRPO'}", "hand_over", style="quiet"),
    )


def _rollouts(state: Experiment, result: Preview, selection: Selection) -> Iterator[Child]:
    def editor(index: int, reward: float) -> Block:
        return number(f"rewards.{index}", f"Reward of rollout {index}", fallback=reward, bare=True, step="any")

    yield from group_views.rollout_rows(result, selection, state.colour, editor)
    if note := result.no_signal():
        yield blocks.text(note, "warning")


def _advantages(result: Preview, selection: Selection) -> list[Block]:
    return (group_views.along_rollout if result.critic else group_views.group_advantages)(result, selection)


def _advantage_controls(
    state: Experiment, group: Group, result: Preview | None, selection: Selection
) -> Iterator[Child]:
    if state.algorithm == "grpo":
        yield check("settings.normalize", "Divide by the group's standard deviation")
        return
    kinds = {"auto": "Best available"} | {kind: critics.NAMES[kind] for kind in critics.available(group)}
    value = round(result.batch.values[selection].item(), 4) if result else None
    yield blocks.row(slider("settings.gae_lambda", "λ", 0, 1, 0.05), slider("settings.gamma", "γ", 0, 1, 0.01))
    yield blocks.row(
        check("settings.critic", "Critic"),
        select("settings.critic_kind", "Which critic", kinds, bare=True),
        number(f"values.{selection[0]}:{selection[1]}", "Value here", fallback=value, step="any"),
        check("settings.normalize", "Whiten"),
    )


def _presets(state: Experiment) -> Block:
    presets, current = PRESETS[state.algorithm], matching_preset(state.algorithm, state.settings)
    return blocks.row(
        *(
            button(
                name,
                assign={f"settings.{key}": value for key, value in own.items()},
                style="chip",
                pressed=name == current,
            )
            for name, own in presets.items()
        ),
        select("versus", "Compare with", {"": "nothing"} | {name: name for name in presets}),
        slider(
            "settings.drift", "Drift", -3, 3, 0.1, hint="As if earlier updates had moved the policy from the sampler"
        ),
    )


def _objective_controls(state: Experiment) -> Block:
    grpo = [
        select("settings.kl_estimator", "KL estimator", {"k3": "k3", "k3_weighted": "k3 × ratio"}),
        number("settings.cispo_cap", "CISPO cap", min=0, step="any")
        if state.settings.get("objective") == "cispo"
        else None,
    ]
    return blocks.box(
        "grid",
        check("settings.clipping", "Clipping"),
        slider("settings.epsilon", "ε below", 0.01, 0.99, 0.01),
        slider("settings.epsilon_high", "ε above", 0.01, 0.99, 0.01, fallback=state.settings.get("epsilon")),
        check("settings.kl", "KL penalty"),
        slider("settings.beta", "β", 0, 2, 0.01),
        slider("settings.reference_drift", "Reference drift", -3, 3, 0.1),
        slider("settings.step_size", "Step size of the idealised preview", 0, 100, 1),
        *(grpo if state.algorithm == "grpo" else []),
    )


def _update(state: Experiment, group: Group, selection: Selection) -> Iterator[Child]:
    yield blocks.row(
        button("Apply this update", "apply"),
        number("optimiser.epochs", "Epochs", min=1, max=limits().epochs),
        number("optimiser.learning_rate", "Learning rate", min=0, step="any"),
    )
    yield caption(
        "All of the above is idealised: it moves each token alone, and may pretend drift. This takes real optimiser "
        "steps on a LoRA of your own, and measures what happened."
    )
    if state.update_id:
        yield from guarded(lambda: learning.measured_update(group, get_update(state.update_id or ""), selection))


def _training(state: Experiment) -> Iterator[Child]:
    model = common.known_model(state.bar)
    going_on = any(own.id == state.trained_id for own in state.bar.adapters)
    yield blocks.row(
        button("Train on" if going_on else "Train", "train"),
        number("optimiser.steps", "Steps", min=1, max=limits().train_steps),
        button("Chat with the result", style="quiet", assign={"draft": state.form.get("prefix") or ""})
        | {"goto": "chat"}
        if state.bar.adapters
        else None,
        caption(f"On {blocks.short_name(model.id)}, for at most {time_budget(model):.0f} s. Stop keeps the progress.")
        if model
        else None,
    )
    if state.trained_id:
        yield from guarded(lambda: _curves(state))


def _curves(state: Experiment) -> list[Block]:
    trained = stored_adapter(state.trained_id or "").training
    return learning.training_curves(trained.history, state.step) if trained and trained.history else []


def _own_rollouts(state: Experiment) -> Iterator[Child]:
    yield blocks.control(
        "textarea", "completions", "Completions of the prompt above, one on each line (\\n is a line break)", rows=5
    )
    yield blocks.row(
        button("Score them", "score"),
        button("Start from the current ones", "copy_texts", style="quiet") if state.group_id else None,
        blocks.upload("Import JSON or JSON Lines", "upload", ".json,.jsonl,.txt", limits().rollout_file_mb),
    )


def _export(state: Experiment) -> Iterator[Child]:
    yield blocks.row(
        blocks.command("Group as JSON", "download", file="group") if state.group_id else None,
        blocks.command("Token table as CSV", "download", file="table") if state.group_id else None,
        blocks.command("TRL config" if state.algorithm == "grpo" else "verl options", "download", file="config"),
    )
    yield from guarded(lambda: [blocks.text(config_text(state), "code")])
