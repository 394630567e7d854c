"""The cards that need no training: the finding with its picture, and on request the steps behind it."""

from collections.abc import Collection, Iterator

from tokenglass.rl.critics import values
from tokenglass.rl.group import Group
from tokenglass.rl.presets import PRESETS, matching_preset
from tokenglass.rl.preview import Preview
from tokenglass.rl.rewards import parts
from tokenglass.rl.rewards.rules import RULES
from tokenglass.rl.settings import GrpoSettings, PpoSettings
from tokenglass.runtime.base.errors import Refusal
from tokenglass.ui.framework import blocks, controls
from tokenglass.ui.framework.block_types import Block, Button, Text
from tokenglass.ui.framework.blocks import Child, caption, fold
from tokenglass.ui.framework.cards import result_card, result_fold
from tokenglass.ui.framework.messages import in_page_words
from tokenglass.ui.tabs import results, reward_editor
from tokenglass.ui.tabs.rl import group_figures, objective_figures, push_steps, sentences
from tokenglass.ui.tabs.rl.sentences import Selection
from tokenglass.ui.tabs.rl.state import Experiment

# The settings whose controls are in each fold. A preset sets `objective`, which may match none afterwards.
_OF_THE_OBJECTIVE = {"objective", "drift"}
_OF_THE_LIMITS = {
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
_OF_THE_CRITIC = {"gae_lambda", "gamma", "critic", "critic_kind", "normalize"}


def preview_or_why_not(state: Experiment) -> tuple[Preview | None, Child]:
    try:
        parts.check(state.settings.parts)
        if parts.is_ready(state.settings.parts):
            return state.preview(), None
    except Refusal as refusal:  # the controls stay, so that the setting can be put right
        return None, blocks.warning(in_page_words(type(state), refusal)[0])
    return None, blocks.row(reward_editor.load_button("reward"))  # drawing never waits for a download


def draw(state: Experiment, group: Group, result: Preview | None, problem: Child) -> Iterator[Child]:
    selection = state.selection(group, result)
    finding = blocks.takeaway(sentences.finding(result)) if result else None
    is_ppo = isinstance(state.settings, PpoSettings)
    if is_ppo:
        yield result_card(
            "advantages",
            "The critic, token by token",
            finding,
            *(group_figures.along_rollout(result, selection) if result else []),
            fold(
                "critic",
                _naming(state, "Change the critic, λ and γ", _OF_THE_CRITIC),
                state.open,
                lambda: _critic_controls(state, group, result, selection),
            ),
        )
    listed = state.settings.reward
    yield result_card(
        "rollouts",
        "Rollouts and rewards",
        None if is_ppo else finding,
        problem,
        *(_rollouts(state, result, selection) if result else []),
        _reward_controls(state),
        *(reward_editor.editor(state, "settings.reward", "reward", listed) if listed else []),
    )
    if result and state.versus in PRESETS[state.algorithm]:
        in_use = _preset_in_use(state) or "Your settings"
        other = state.preview(PRESETS[state.algorithm][state.versus])
        yield result_card(
            "presets",
            "Side by side",
            *objective_figures.side_by_side([(in_use, result), (state.versus, other)], selection),
        )
    if not is_ppo:
        yield result_fold(
            "advantages",
            _naming(state, "From a reward to an advantage", {"normalize"}),
            state.open,
            lambda: [
                *(group_figures.group_advantages(result, selection) if result else []),
                controls.check(state, "settings.normalize"),
            ],
        )
    title = _naming(state, "From an advantage to a push", _OF_THE_OBJECTIVE | _OF_THE_LIMITS)
    yield result_fold("objective", title, state.open, lambda: _objective(state, result, selection))
    yield fold(
        "tokens",
        "Token table",
        state.open,
        lambda: [group_figures.token_table(result, selection) if result else None],
    )


def _naming(state: Experiment, title: str, settings: Collection[str]) -> str:
    """A fold's title, with those of its settings that were changed."""
    in_force = results.off_default(state, "settings", ignored=type(state.settings).model_fields.keys() - settings)
    return f"{title}: {', '.join(in_force)}" if in_force else title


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
    yield Text(sentences.about_token(result, selection), "verdict")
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
    if result.critic and (note := result.no_signal()):  # for GRPO, that is the finding
        yield blocks.warning(note)


def _critic_controls(state: Experiment, group: Group, result: Preview | None, selection: Selection) -> Iterator[Child]:
    assert isinstance(state.settings, PpoSettings)
    kinds = {"auto": "Best available"} | {kind: values.NAMES[kind] for kind in values.available(group)}
    kinds.setdefault(state.settings.critic_kind, f"{values.NAMES.get(state.settings.critic_kind)} (not at hand)")
    value = round(result.batch.values[selection].item(), 4) if result else None
    is_off = not state.settings.critic
    index, position = selection
    yield blocks.row(
        controls.slider(state, "settings.gae_lambda", 0.05), controls.slider(state, "settings.gamma", 0.01)
    )
    yield caption(
        "At λ = 0, a token answers only for the change that it made itself. At λ = 1, it also answers for all that "
        "follows. A γ below 1 makes a reward count for less, the later it comes."
    )
    yield blocks.row(
        controls.check(state, "settings.critic"),
        controls.select(
            state, "settings.critic_kind", kinds, bare=True, disabled=is_off, fallback=state.settings.critic_kind
        ),
        controls.number(
            state,
            f"values.{index}:{position}",
            fallback=value,
            disabled=is_off,
            hint="The critic's prediction before the selected token",
            assign={"rollout": index, "position": position},  # or the edit might move the selection
        ),
        controls.check(state, "settings.normalize", hint="Scale all advantages to a mean of 0 and a spread of 1"),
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
    )


def _objective(state: Experiment, result: Preview | None, selection: Selection) -> Iterator[Child]:
    yield Text(
        "A token's push is how hard the update tries to change its probability. Clipping and the KL penalty are "
        "brakes, which only act once the model has moved. Move Drift to see them after some earlier updates.",
        "lead",
    )
    yield controls.slider(state, "settings.drift", 0.1)
    if result:
        yield blocks.columns(
            blocks.box("stack", *push_steps.draw(result, selection)),
            blocks.box("stack", *objective_figures.clipping_curve(result, selection)),
        )
        yield from map(caption, result.notes())
    yield _presets(state)
    title = _naming(state, "Clipping, KL and step size", _OF_THE_LIMITS)
    yield fold("limits", title, state.open, lambda: [_objective_controls(state)])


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
