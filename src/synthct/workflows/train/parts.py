"""Training one of a bundle's helper networks, such as Real2Sim, and leaving the rest as it is."""

from dataclasses import dataclass
from pathlib import Path

import torch
from torch import nn

from synthct.bundle.bundle import Bundle
from synthct.bundle.catalogue import copy_bundle, write_configs
from synthct.bundle.weights import Part, save_weights
from synthct.core.errors import Refusal
from synthct.workflows.train.export import BundleExport
from synthct.workflows.train.trainer import BundleTrainer


def starting_part(bundle: Bundle, key: str, from_scratch: bool, seed: int) -> nn.Module:
    if key not in bundle.config:
        raise Refusal(f"The bundle {bundle.name} has no {key}. Start from a shipped one that has.")
    torch.manual_seed(seed % 2**63)
    part: Part = bundle.component(key)
    return part.network if from_scratch else part.trained.requires_grad_()


@dataclass(kw_only=True)
class PartExport(BundleExport):
    """Copies the parent with new weights for the component `key`: those of `submodule` of what was trained."""

    key: str
    submodule: str = ""

    def _write(self, trainer: BundleTrainer, root: Path) -> None:
        copy_bundle(self.parent.root, root)
        save_weights(trainer.best_network.get_submodule(self.submodule), root / self.parent.component(self.key).file)
        record = {"data": self.split.summary(), "settings": self.settings, "steps": trainer.state.iteration}
        metadata = self.parent.metadata
        how = f"{self.parent.name} {self.parent.version}, with its {self.key} trained anew."
        named = {"name": root.name, "version": "1.0.0", "changelog": {"1.0.0": how}, "eval_metrics": {}}
        parts = {**metadata.get("parts", {}), self.key: record}
        write_configs({"metadata": {**metadata, **named, "parts": parts}}, root)
        for name in ("docs/README.md", "LICENSE"):
            notice = f"{root.name} is {how} The terms and limits of that training's data apply too.\n\n"
            (root / name).write_text(notice + (root / name).read_text(encoding="utf-8"), encoding="utf-8")
