"""How far two models' predictions lie apart."""

import math

import torch
from torch import Tensor


def jensen_shannon(logp: Tensor, logq: Tensor) -> Tensor:
    """In nats, between 0 and ln 2, along the last dimension. Equal distributions give exactly 0."""
    middle = torch.where(logp == logq, logp, torch.logaddexp(logp, logq) - math.log(2))
    terms = logp.exp() * (logp - middle) + logq.exp() * (logq - middle)
    return (terms.nan_to_num(0).sum(dim=-1, dtype=torch.float64) / 2).clamp(0, math.log(2))
