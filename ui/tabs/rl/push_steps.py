"""How one token's push comes about, as a bar after each step of the arithmetic."""

from collections.abc import Iterator
from typing import NamedTuple

from tokenglass.rl.objectives import fixed_length, mean_of_rollouts, mean_of_tokens
from tokenglass.rl.preview import Preview
from tokenglass.rl.settings import GrpoSettings, PpoSettings
from tokenglass.ui.framework.block_types import About, Block, Text
from tokenglass.ui.framework.blocks import caption, counted, percent, quoted
from tokenglass.ui.tabs.bars import bar, bars, signed
from tokenglass.ui.tabs.rl.sentences import Selection, ratio_of


class Step(NamedTuple):
    name: str
    value: float  # so far
    reason: str


def draw(result: Preview, selection: Selection) -> list[Block]:
    token = f"{quoted(result.group.rollouts[selection[0]].tokens[selection[1]])} in rollout {selection[0]}"
    if not result.terms.weight[selection]:
        return [caption(f"The loss leaves out {token}, so it gets no push.")]
    found = list(steps(result, selection))
    top = max(abs(step.value) for step in found)
    about = About(
        "push",
        f"From the reward to the push on {token}",
        "The push is how fast the loss falls as the token's log-probability rises.",
        "Each bar is the result so far. To the right makes the token more likely, and to the left less.",
    )
    rows = (
        bar(step.name, signed(step.value, top, f"{'= ' if at else ''}{step.value:z.3g}"), step.reason)
        for at, step in enumerate(found)
    )
    drawn = [bars([Text(f"The push on {token}", "subtitle"), *rows], about)]
    if size := result.settings.step_size:
        before = percent(result.prob_before[selection].item())
        after = percent(result.prob_after[selection].item())
        course = f"leave its probability at {after}" if before == after else f"take it from {before} to {after}"
        drawn.append(caption(f"If this token could move alone, a step of size {size:g} would {course}."))
    return drawn


def steps(result: Preview, selection: Selection) -> Iterator[Step]:
    settings = result.settings
    weight = result.terms.weight[selection].item()
    push = result.push[selection].item()
    if isinstance(settings, PpoSettings):
        yield from _estimated_advantage(result, settings, selection)
    else:
        yield _group_advantage(result, selection)
    weighed = _times_the_ratio(result, selection)
    yield weighed
    if isinstance(settings, GrpoSettings) and settings.kl_weight:
        pull = round(push / weight - weighed.value, 9)
        reason = "It pulls the token back towards the base model." if pull else "It does not pull on this token."
        yield Step(f"Plus the KL penalty, {pull:z.3g}", push / weight, reason)
    yield Step(f"Divided by {1 / weight:,.0f}, this is its push", push, _shared_among(result, selection[0]))


def _shared_among(result: Preview, index: int) -> str:
    lengths = result.batch.loss_mask.sum(dim=1).tolist()
    rollouts = counted(len(lengths), "rollout")
    among: dict[object, str] = {
        mean_of_rollouts: f"{rollouts} × this one's {counted(lengths[index], 'token')}",
        mean_of_tokens: f"all {counted(sum(lengths), 'token')}",
        fixed_length: f"{rollouts} × the length limit of {result.batch.max_new_tokens:,}",
    }
    return f"One update is shared among {among.get(result.settings.formula.weight, 'the tokens')}."


def _group_advantage(result: Preview, selection: Selection) -> Step:
    batch = result.batch
    reason = "Its rollout has no reward."
    if batch.scored[selection[0]]:
        mean = batch.rewards[batch.scored].mean()
        reason = f"Its rollout earned {batch.rewards[selection[0]]:zg}, and the group's mean is {mean:z.3g}."
    return Step("Its advantage", result.terms.advantage[selection].item(), reason)


def _estimated_advantage(result: Preview, settings: PpoSettings, selection: Selection) -> Iterator[Step]:
    gae = result.terms.gae
    assert gae is not None
    index, position = selection
    later = gae.value[index, position + 1 :][result.batch.loss_mask[index, position + 1 :]]
    reward = gae.reward[selection].item()
    reason = f"The critic expects {gae.value[selection]:z.3g} before it"
    if len(later):
        discount = "" if settings.gamma == 1 else f", which counts {settings.gamma:g} times"
        reason += f", and {later[0]:z.3g} after it{discount}."
        reason += f" The KL penalty adds {reward:+.3g}." if reward else ""
    else:
        reason += f". It is the last token, and earns {reward:z.3g}."
    delta = gae.delta[selection].item()
    total = gae.unwhitened[selection].item()
    yield Step("Its TD error", delta, reason)
    if len(later):
        share = settings.gamma * settings.gae_lambda
        reason = f"It also gets {share:.3g} times the next token's advantage. λ and γ set that share."
        yield Step(f"Plus what follows, {total - delta:z.3g}", total, reason)
    if settings.normalize:
        reason = "All advantages are shifted and scaled to a mean of 0 and a standard deviation of 1."
        yield Step("Whitened", gae.advantage[selection].item(), reason)


def _times_the_ratio(result: Preview, selection: Selection) -> Step:
    settings = result.settings
    ratio = result.terms.ratio[selection].item()
    advantage = result.terms.advantage[selection].item()
    who = "Its rollout is, per token," if settings.formula.has_rollout_ratio else "It is"
    times = "just" if ratio == 1 else f"{ratio_of(result, selection)} times"
    reason = f"{who} {times} as likely now as when it was sampled."
    if result.terms.clipped[selection]:
        low, high = settings.clip_range
        return Step("Clipped", 0.0, f"{reason} That is outside {low:.6g} to {high:.6g}, so its advantage is dropped.")
    cap = settings.bounds.cap if settings.bounds and settings.formula.is_capped else None
    if cap is not None and ratio > cap:
        return Step(f"Times {cap:g}", cap * advantage, f"{reason} CISPO counts no more than {cap:g}.")
    return Step(f"Times its ratio, {ratio_of(result, selection)}", ratio * advantage, reason)
