"""What the GRPO and PPO tabs say of a group, computed from its preview."""

import numpy as np

from tokenglass.rl.preview import Preview
from tokenglass.rl.settings import GrpoSettings
from tokenglass.ui.framework.blocks import counted, excerpt, quoted

Selection = tuple[int, int]  # a rollout, and a position in it

_ROUNDING = 1e-9
_LEAST_MOVE = 0.005  # of a value; less would not show in two decimals


def rollout_advantages(result: Preview) -> np.ndarray:
    """The mean over each rollout's own tokens."""
    return (result.terms.advantage.sum(dim=1) / result.batch.loss_mask.sum(dim=1)).detach().numpy()


def critic_moves(result: Preview) -> np.ndarray:
    """[rollouts, tokens]: the value before a rollout's next own token, less the one before this. 0 at the last."""
    values = result.batch.values.numpy()
    moves = np.zeros_like(values)
    for index, is_own in enumerate(result.batch.scored_tokens.numpy()):
        own = np.flatnonzero(is_own)
        moves[index, own[:-1]] = np.diff(values[index, own])
    return moves


def telling_token(result: Preview) -> Selection:
    """Where the critic changes its mind most, or else the start of the best rollout."""
    moves = critic_moves(result)
    sizes = np.abs(moves)
    if result.critic and sizes.max() >= _LEAST_MOVE:
        # Of equal moves, the one that comes closest to the real reward says most.
        misses = np.abs(result.batch.values.numpy() + moves - result.batch.rewards.numpy()[:, None])
        misses[sizes < sizes.max() - _ROUNDING] = np.inf
        index, position = np.unravel_index(misses.argmin(), sizes.shape)
        return int(index), int(position)
    return int(rollout_advantages(result).argmax()), 0


def finding(result: Preview) -> str:
    return _of_ppo(result) if result.critic else result.no_signal() or _of_grpo(result)


def _of_grpo(result: Preview) -> str:
    advantages = rollout_advantages(result)
    above = int((advantages > _ROUNDING).sum())
    below = int((advantages < -_ROUNDING).sum())
    mean = result.batch.rewards[result.batch.scored].mean()
    said = (
        f"Of {len(advantages)} rollouts, {above} earned more than the group's mean reward of {mean:z.3g}, and {below} "
        "earned less. GRPO makes the tokens of the better ones more likely, and those of the worse ones less."
    )
    advantage = result.terms.advantage
    overruled = int(((advantage.abs() > _ROUNDING) & (advantage * result.push <= 0)).sum())
    return said + (
        f" Clipping or the KL penalty overrules that for {counted(overruled, 'token')}." if overruled else ""
    )


def _of_ppo(result: Preview) -> str:
    moves = critic_moves(result)
    if np.abs(moves).max() < _LEAST_MOVE:
        who = (
            "With no critic, PPO expects" if result.critic and result.critic.source == "none" else "This critic expects"
        )
        return f"{who} the same reward all along a rollout, so it cannot tell which token earned the reward."
    index, position = telling_token(result)
    move = moves[index, position]
    before = result.batch.values[index, position].item()
    tokens = result.group.rollouts[index].tokens
    reply = excerpt("".join(token.text for token in tokens if not token.special))
    equals = int(np.isclose(np.abs(moves), abs(move), rtol=0, atol=_LEAST_MOVE).sum()) - 1
    ties = f", though {equals} {'moves' if equals == 1 else 'move'} it as far" if equals else ""
    return (
        f"PPO's critic predicts the reward while a reply is written. In {reply}, the token {quoted(tokens[position])} "
        f"makes that prediction {'rise' if move > 0 else 'fall'} from {round(before, 2):zg} to "
        f"{round(before + move, 2):zg}. In all {len(moves)} replies, no token moves it further{ties}."
    )


def ratio_of(result: Preview, selection: Selection) -> str:
    """With as many digits as it takes to tell it from 1, and from the ends of the clipping range."""
    ratio = result.terms.ratio[selection].item()
    edges = (1, *result.settings.clip_range)
    return next((text for digits in range(3, 7) if float(text := f"{ratio:.{digits}g}") not in edges), f"{ratio:g}")


def about_token(result: Preview, selection: Selection) -> str:
    token = quoted(result.group.rollouts[selection[0]].tokens[selection[1]])
    return f"{token} in rollout {selection[0]} {_fate(result, selection)}"


def _fate(result: Preview, selection: Selection) -> str:
    if not result.batch.loss_mask[selection]:
        return "is a tool's or the template's, so it is not trained."
    settings = result.settings
    advantage = result.terms.advantage[selection].item()
    push = result.push[selection].item()
    direction = "up" if push > 0 else "down"
    if result.terms.clipped[selection]:
        rest = f" Only the KL penalty still pushes it {direction}." if push else ""
        moved = "risen" if advantage > 0 else "fallen"
        subject = "its rollout, per token," if settings.formula.has_rollout_ratio else "it"
        return (
            f"is clipped: {subject} has already {moved} to {ratio_of(result, selection)} times its old "
            f"probability, so its advantage no longer pushes it.{rest}"
        )
    if not push:
        return "is not pushed: " + (
            "the pulls on it cancel." if advantage else "its advantage is 0, and nothing else pulls on it."
        )
    if advantage * push <= 0:
        return f"is pushed {direction} by the KL penalty, back towards the base model."
    did = "better" if advantage > 0 else "worse"
    if isinstance(settings, GrpoSettings):
        return f"is pushed {direction}, because its rollout did {did} than the group's mean."
    than = "on average" if settings.normalize else "the critic expected"
    return f"is pushed {direction}, because from there on things went {did} than {than}."
