"""Cards 1 to 4: rollouts, rewards, advantages and the objective, with the controls of each."""

from collections.abc import Iterator

from tokenglass.rl.critics import values
from tokenglass.rl.group import Group
from tokenglass.rl.presets import PRESETS, matching_preset
from tokenglass.rl.preview import Preview
from tokenglass.rl.rewards import parts
from tokenglass.rl.rewards.rules import RULES
from tokenglass.rl.settings import GrpoSettings, PpoSettings
from tokenglass.runtime.base.errors import Refusal
from tokenglass.ui.framework import blocks, controls
from tokenglass.ui.framework.block_types import Block, Button
from tokenglass.ui.framework.blocks import Child, caption, fold
from tokenglass.ui.framework.cards import result_card
from tokenglass.ui.framework.messages import in_page_words
from tokenglass.ui.tabs import results, reward_editor
from tokenglass.ui.tabs.rl import group_figures, objective_figures
from tokenglass.ui.tabs.rl.group_figures import Selection
from tokenglass.ui.tabs.rl.state import Experiment

# The settings whose controls are in the objective's fold. A preset sets `objective`, which may match none afterwards.
_FOLDED = {
    "objective",
    "clipping",
    "epsilon",
    "epsilon_high",
    "cispo_cap",
    "kl",
    "beta",
    "kl_estimator",
    "reference_drift",
    "step_size",
}


def draw(state: Experiment, group: Group, selection: Selection) -> Iterator[Child]:
    result = None
    problem: Child = None
    try:
        parts.check(state.settings.parts)
        if parts.is_ready(state.settings.parts):
            result = state.preview()
        else:  # drawing never waits for a download
            problem = blocks.row(reward_editor.load_button("reward"))
    except Refusal as refusal:  # the controls stay, so that the setting can be put right
        problem = blocks.warning(in_page_words(type(state), refusal)[0])
    listed = state.settings.reward
    yield blocks.box(
        "columns wide-left",
        result_card(
            "rollouts",
            "1. Rollouts and rewards",
            _reward_controls(state),
            *(reward_editor.editor(state, "settings.reward", "reward", listed) if listed else []),
            problem,
            *(_rollouts(state, result, selection) if result else []),
        ),
        result_card(
            "advantages",
            "2. Advantages",
            *(_advantages(result, selection) if result else []),
            *_advantage_controls(state, group, result, selection),
        ),
    )
    if result and state.versus in PRESETS[state.algorithm]:
        in_use = _preset_in_use(state) or "Your settings"
        other = state.preview(PRESETS[state.algorithm][state.versus])
        yield result_card(
            "presets",
            "Side by side",
            *objective_figures.side_by_side([(in_use, result), (state.versus, other)], selection),
        )
    yield result_card(
        "objective",
        "3. Objective",
        _presets(state),
        *(_objective(result, selection) if result else []),
        fold("objective", _objective_title(state), state.open, lambda: [_objective_controls(state)]),
        fold(
            "tokens",
            "Token table",
            state.open,
            lambda: [group_figures.token_table(result, selection) if result else None],
        ),
    )


def _objective_title(state: Experiment) -> str:
    in_force = results.off_default(state, "settings", ignored=type(state.settings).model_fields.keys() - _FOLDED)
    return "Clipping, KL and step size" + (f": {', '.join(in_force)}" if in_force else "")


def _back_to_one_rule(listed: list[parts.Part]) -> Child:
    """To the first part that is left, of those that need no options."""
    rule = next((part.rule for part in listed if not RULES[part.rule].fields), None)
    if rule is None:
        return None
    assign = {"settings.reward": None, "settings.reward_rule": rule}
    return Button(f"Back to one rule: {RULES[rule].title}", assign=assign, style="quiet")


def _preset_in_use(state: Experiment) -> str | None:
    return matching_preset(state.algorithm, state.settings.model_dump())


def _reward_controls(state: Experiment) -> Block:
    edited = any(value is not None for value in [*state.rewards.values(), *state.values.values()])
    plain = {name: rule.title for name, rule in RULES.items() if not rule.fields or name == state.settings.reward_rule}
    return blocks.row(
        *(
            [_back_to_one_rule(state.settings.reward)]
            if state.settings.reward
            else [controls.select(state, "settings.reward_rule", plain), reward_editor.add_button("reward")]
        ),
        controls.select(state, "colour", {"advantage": "Advantage", "push": "Push"}),
        Button(f"Open in {'PPO' if state.algorithm == 'grpo' else 'GRPO'}", "hand_over", style="quiet"),
        Button("Clear my edits", assign={"rewards": {}, "values": {}}, style="quiet") if edited else None,
    )


def _rollouts(state: Experiment, result: Preview, selection: Selection) -> Iterator[Child]:
    def editor(index: int, reward: float | None) -> Block:
        label = f"Reward of rollout {index}"
        return controls.number(state, f"rewards.{index}", label=label, fallback=reward, bare=True, placeholder="none")

    yield from group_figures.rollout_rows(result, selection, state.colour, editor)
    if len(result.settings.parts) > 1:
        yield group_figures.reward_parts(result, selection)
    given = sum(rollout.reward is not None for rollout in result.group.rollouts)
    if given < len(result.group.rollouts) and not result.is_unscored:
        yield from results.guarded(lambda: [group_figures.reasons(result)])
    if given:
        has_texts = any(rollout.text for rollout in result.group.rollouts)
        yield blocks.row(
            caption(f"{given} of the rewards came with the file, so the rule and the answer do not change them."),
            Button("Use the rule instead", "use_rule", style="quiet") if has_texts else None,
        )
    if note := result.no_signal():
        yield blocks.warning(note)


def _advantages(result: Preview, selection: Selection) -> list[Block]:
    return (group_figures.along_rollout if result.critic else group_figures.group_advantages)(result, selection)


def _advantage_controls(
    state: Experiment, group: Group, result: Preview | None, selection: Selection
) -> Iterator[Child]:
    if not isinstance(state.settings, PpoSettings):
        yield controls.check(state, "settings.normalize")
        return
    kinds = {"auto": "Best available"} | {kind: values.NAMES[kind] for kind in values.available(group)}
    kinds.setdefault(state.settings.critic_kind, f"{values.NAMES.get(state.settings.critic_kind)} (not at hand)")
    value = round(result.batch.values[selection].item(), 4) if result else None
    is_off = not state.settings.critic
    yield blocks.row(
        controls.slider(state, "settings.gae_lambda", 0.05), controls.slider(state, "settings.gamma", 0.01)
    )
    yield blocks.row(
        controls.check(state, "settings.critic"),
        controls.select(
            state, "settings.critic_kind", kinds, bare=True, disabled=is_off, fallback=state.settings.critic_kind
        ),
        controls.number(state, f"values.{selection[0]}:{selection[1]}", fallback=value, disabled=is_off),
        controls.check(state, "settings.normalize"),
    )


def _presets(state: Experiment) -> Block:
    presets = PRESETS[state.algorithm]
    current = _preset_in_use(state)
    return blocks.row(
        *(
            Button(
                name,
                assign={f"settings.{key}": value for key, value in preset.items()},
                style="chip",
                pressed=name == current,
            )
            for name, preset in presets.items()
        ),
        controls.select(state, "versus", {"": "nothing"} | {name: name for name in presets}),
        controls.slider(state, "settings.drift", 0.1),
    )


def _objective(result: Preview, selection: Selection) -> Iterator[Child]:
    yield blocks.columns(
        blocks.box("stack", *objective_figures.clipping_curve(result, selection)),
        blocks.box("stack", *objective_figures.token_arithmetic(result, selection)),
    )
    notes = result.notes()
    if drift := result.settings.drift:
        notes.insert(0, f"These ratios include a pretended drift of {drift:g}.")
    yield caption(" ".join(notes))


def _objective_controls(state: Experiment) -> Block:
    settings = state.settings
    if isinstance(settings, GrpoSettings) and settings.formula.is_capped:
        bounds = [controls.number(state, "settings.cispo_cap")]
    else:
        bounds = [
            controls.number(state, "settings.epsilon"),
            controls.number(state, "settings.epsilon_high", placeholder=f"{settings.epsilon:g}"),
        ]
    return blocks.box(
        "grid",
        controls.check(state, "settings.clipping"),
        *bounds,
        controls.check(state, "settings.kl"),
        controls.slider(state, "settings.beta", 0.01),
        controls.slider(state, "settings.reference_drift", 0.1),
        controls.slider(state, "settings.step_size", 1),
        controls.select(state, "settings.kl_estimator", {"k3": "k3", "k3_weighted": "k3 × ratio"})
        if isinstance(settings, GrpoSettings)
        else None,
    )
