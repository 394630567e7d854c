"""The cards that change weights: one real update, and training."""

from collections.abc import Iterator

from tokenglass.rl.group import Group
from tokenglass.rl.training.update import Update
from tokenglass.runtime.base.errors import Refusal
from tokenglass.service.services import services
from tokenglass.service.training.pieces import piece_seconds
from tokenglass.ui.framework import blocks, controls, prices
from tokenglass.ui.framework.block_types import Button
from tokenglass.ui.framework.blocks import Child, caption
from tokenglass.ui.tabs import inputs, results
from tokenglass.ui.tabs.rl import learning_figures
from tokenglass.ui.tabs.rl.sentences import Selection
from tokenglass.ui.tabs.rl.state import Experiment

_PREVIEW_ONLY = {"drift", "reference_drift", "step_size"}
_EDITS = {"answer", "rewards", "values"}


def update(state: Experiment, group: Group, selection: Selection) -> Iterator[Child]:
    yield blocks.row(
        Button("Apply this update", "apply", disabled=group.source is None),
        prices.slot("apply"),
        controls.number(state, "optimiser.epochs"),
        controls.number(state, "optimiser.learning_rate"),
    )
    if group.source is None:
        has_texts = all(rollout.text for rollout in group.rollouts)
        yield blocks.row(
            caption("These numbers came without a prompt and a model that is offered here, so no weights can move."),
            Button("Score their texts with the chosen model", "score_texts") if has_texts else None,
        )
        return
    start = results.made_by(state, group.source.policy.model, state.shown)
    yield caption(
        f"Everything above is a preview. This button really trains {start} on these rollouts, in a LoRA of your own, "
        "and measures how each token's probability moved. The Drift slider plays no part in it."
    )
    if applied := state.applied(group):
        yield from results.outdated(_changed_since_update(state, group, applied), "Apply")
        yield from learning_figures.measured_update(group, applied, selection)
    elif state.update_id and not services.store.find(state.update_id, Update):
        yield blocks.warning("The measurement of your update has expired. Apply it again to see it.")


def _changed_since_update(state: Experiment, group: Group, applied: Update) -> list[str]:
    settings = state.settings_for(group)
    changed = results.changed_fields(state, "settings", applied.settings, _PREVIEW_ONLY | _EDITS | {"reward_rule"})
    changed += results.changed_fields(state, "optimiser", applied.request, {"steps"})
    if getattr(settings, "values", None) != getattr(applied.settings, "values", None):
        changed.insert(0, "Values")
    try:
        same_rewards = tuple(group.rewards(settings)) == applied.rewards
    except Refusal:  # the first card says why there are none
        same_rewards = False
    return changed if same_rewards else ["Rewards", *changed]


def training(state: Experiment) -> Iterator[Child]:
    model = inputs.known_model(state.bar)
    going_on = any(choice.id == state.trained_id for choice in state.bar.adapters)
    yield blocks.row(
        Button("Train on" if going_on else "Train", "train"),
        prices.slot("train"),
        controls.number(state, "optimiser.steps"),
        Button("Train on many like this", "train_on_many", style="quiet"),
        Button("Open the run in Logs", "open_run", style="quiet") if state.trained_id else None,
        Button("See what changed", "see_changes", style="quiet") if state.bar.adapters else None,
        Button("Chat with the result", "chat_with_result", style="quiet") if state.bar.adapters else None,
    )
    if model:
        yield caption(
            "Each step samples a new group, rewards it and updates the model. It starts from "
            f"{results.made_by(state, model.id, state.bar)}, and runs for at most {piece_seconds(model):.0f} s. Stop "
            "keeps the progress."
        )
    yield from results.guarded(lambda: _curves(state))


def _curves(state: Experiment) -> Iterator[Child]:
    if history := state.trained():
        yield results.provenance(history.maker, f"Trained on {blocks.excerpt(history.prompt)}.", slot="training")
        yield from learning_figures.training_curves(history, state.step, state.algorithm)


def changed_since_training(state: Experiment) -> list[str]:
    then = state.trained_from
    if then is None:
        return []
    return [
        *results.changed_fields(state, "form", then.form),
        *results.changed_fields(state, "settings", then.settings, _PREVIEW_ONLY | _EDITS),
        *results.changed_fields(state, "optimiser", then.optimiser, {"steps"}),
    ]
