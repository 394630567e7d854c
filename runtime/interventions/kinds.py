"""Every kind of intervention."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor


@dataclass(frozen=True)
class Intervention(ABC):
    site: ClassVar[str]  # a key of `SITES`

    layer: int

    @abstractmethod
    def edit(self, values: Tensor) -> Tensor:
        """The site's values with the change made. The tensor that is given stays as it is."""


@dataclass(frozen=True)
class ZeroHead(Intervention):
    site = "head"

    head: int

    def edit(self, values: Tensor) -> Tensor:
        return values.index_fill(2, torch.tensor([self.head], device=values.device), 0)
