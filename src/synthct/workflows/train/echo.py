"""Data echoing (Choi et al. 2019), for samples that take longer to make than to learn from."""

import torch
from torch import Tensor

KEPT_BATCHES = 200


class Echo:
    """Keeps the latest samples on their device, and draws whole batches from them.

    They are not in a checkpoint, so a resumed run draws other batches than the stopped one would have.
    """

    def __init__(self, batch_size: int) -> None:
        self.batch_size, self.capacity, self.count = batch_size, batch_size * KEPT_BATCHES, 0
        self.kept: dict[str, Tensor] = {}

    def __call__(self, fresh: dict[str, Tensor]) -> dict[str, Tensor]:
        self.kept = self.kept or {key: new.new_empty(self.capacity, *new.shape[1:]) for key, new in fresh.items()}
        added, start = len(fresh["case"]), self.count % self.capacity
        for key, new in fresh.items():
            self.kept[key][start : start + added] = new
        self.count += added
        drawn = torch.randint(min(self.count, self.capacity), (self.batch_size,), device=fresh["case"].device)
        return {key: kept[drawn] for key, kept in self.kept.items()}
