"""How far training has taken a policy from the base model: on its own replies, and on text of no relation to them."""

from collections.abc import Sequence
from dataclasses import replace

from tokenglass.rl.algorithms.grpo import k3
from tokenglass.rl.group import Group, padded
from tokenglass.rl.learner import Learner
from tokenglass.rl.scoring import Completions, score
from tokenglass.runtime.generation.prompts import Encoded
from tokenglass.runtime.models.network import Network

_UNRELATED = (
    "Bread rises because yeast feeds on the sugars in the flour and gives off a gas, which the stretchy dough traps in "
    "thousands of small bubbles.",
    "When the last ferry had left, she walked back along the harbour wall, turning the letter over in her pocket and "
    "wondering whom she could tell.",
    "def mean(values):\n    if not values:\n        return None\n    return sum(values) / len(values)",
    "The tenant shall keep the rooms in good repair, and shall give the landlord one month's notice in writing before "
    "leaving them.",
)
_TOKENS = 40  # of each
READ_TOKENS = len(_UNRELATED) * _TOKENS


def kl_from_base(network: Network, groups: Sequence[Group]) -> float:
    """For each token, on the first sample of each group. No adapter may be active."""
    firsts = [replace(group, rollouts=group.rollouts[:1]) for group in groups]
    base = score(network, Completions.of_groups(firsts)).logp
    own = padded(group.rollouts[0].logp for group in firsts)
    is_trained = padded(group.rollouts[0].covered for group in firsts).bool()
    return k3(own, base)[is_trained].mean().item()


def forgetting(learner: Learner) -> float:
    """The rise in loss on the unrelated texts, in nats for each token."""
    before = learner.network.probed(_unrelated_loss)
    with learner.active():
        return _unrelated_loss(learner.network) - before


def _unrelated_loss(network: Network) -> float:
    texts = [network.model.encode_raw(text)[:_TOKENS] for text in _UNRELATED]
    rest = [ids[2:] for ids in texts]
    completions = Completions([Encoded(ids[:2]) for ids in texts], range(len(texts)), rest, temperature=1.0)
    return -score(network, completions).logp.sum().item() / sum(map(len, rest))
