"""Turning a finished run into a complete new bundle."""

import hashlib
import json
import logging
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ignite.distributed as idist
import monai
import numpy as np
import torch

from synthct import __version__
from synthct.atomic import check_is_new, staged
from synthct.bundle import INFERENCE_CONFIG, Bundle, read_tensors, save_weights
from synthct.catalogue import METADATA, WEIGHTS, copy_bundle, read_json, write_json
from synthct.training.data import Split
from synthct.training.trainer import BundleTrainer

LOG = logging.getLogger(__name__)
TRAIN_CONFIG = Path("configs/train.json")
# What the new bundle can share with its parent; the rest describes the parent's data.
INHERITED_METADATA = (
    "schema",
    "synthct_bundle_format",
    "intended_use",
    "references",
    "network_data_format",
    "series_description",
    "parts",
    "limits",
)
OWN_TERMS = "These weights carry the terms of the data that they were trained on. Their trainer states those here.\n"
CARD = """# {name} {version}

Research software, not a medical device. {description}

## Data

{data[training_cases]} cases of {data[training_patients]} patients trained it; {data[validation_cases]} cases of \
{data[validation_patients]} other patients validated it. Add here where they came from: scanners, protocols and who
was included.

## Scores

{score}

That figure also chose the checkpoint. Before use, run `synthct evaluate` on patients kept apart.

## Training

```json
{record}
```

## Limits

It is valid only for images like its training data. Its terms are in `LICENSE`.
"""


@dataclass
class BundleExport:
    """`settings` and `changes` are the train config's. The input check is fitted on `check_samples` patches."""

    parent: Bundle
    split: Split
    settings: dict[str, Any]
    changes: dict[str, Any]
    output_dir: Path | str
    check_samples: int = 1500

    def identity(self) -> str:
        """What must be unchanged for a run to resume. Its length may change."""
        settings = {key: value for key, value in self.settings.items() if key not in ("epochs", "max_minutes")}
        files = [(case.name, path.stat().st_size) for case in self.split.training for path in sorted(case.glob("*.*"))]
        run = [self.parent.name, self.parent.version, settings, self.changes, files]
        return hashlib.sha256(json.dumps(run, sort_keys=True).encode()).hexdigest()

    def train_and_write(self, trainer: BundleTrainer) -> None:
        output_dir = Path(self.output_dir).resolve()
        check_is_new(output_dir)
        trainer.run()
        if idist.get_rank() == 0:
            with staged(output_dir) as root:
                self._write(trainer, root)
            shutil.rmtree(trainer.dataset.cache_dir, ignore_errors=True)  # it holds patients' images
            LOG.info("Wrote the bundle %s", output_dir.name)

    def _write(self, trainer: BundleTrainer, root: Path) -> None:
        copy_bundle(self.parent.root / "configs", root / "configs")
        (root / WEIGHTS).parent.mkdir()
        weights = trainer.best_network.state_dict()
        save_weights(trainer.best_network, root / WEIGHTS)
        for key in self.parent.metadata.get("parts", {}):
            file = self.parent.component(key).file
            shutil.copyfile(self.parent.root / file, root / file)
        if "check" in self.parent.config:
            self.parent.component("check").fit(trainer.best_network, trainer.dataset, self.check_samples, root)
        if "uncertainty" in self.parent.config and self.split.validation:
            self.parent.component("uncertainty").fit(trainer.validation.results(trainer.best_network), root)
        if not self.settings["from_scratch"]:
            given = read_tensors(self.parent.root, WEIGHTS)
            if all(torch.equal(value.cpu(), given[name]) for name, value in weights.items()):
                LOG.warning("No epoch validated better than the starting weights, so the new bundle keeps those.")
        write_json(self.parent.config, root / INFERENCE_CONFIG)
        settings = {**self.settings, "from_scratch": False, "max_minutes": None}
        write_json({**read_json(root / TRAIN_CONFIG), "settings": settings}, root / TRAIN_CONFIG)

        metadata = self._metadata(trainer, root.name)
        write_json(metadata, root / METADATA)
        mae_hu = trainer.state.best_mae_hu
        score = "No patient was held out." if mae_hu is None else f"Validation MAE: {mae_hu:.1f} HU."
        record = metadata["training"]
        card = CARD.format(**metadata, data=record["data"], score=score, record=json.dumps(record, indent=2))
        (root / "docs").mkdir()
        (root / "docs/README.md").write_text(card, encoding="utf-8")
        terms = OWN_TERMS
        if record["started_from"] or "parts" in metadata:
            terms += f"\nThe bundle derives from {self.parent.name} {self.parent.version}, whose terms also apply:\n\n"
            terms += (self.parent.root / "LICENSE").read_text(encoding="utf-8")
        (root / "LICENSE").write_text(terms, encoding="utf-8")

    def _metadata(self, trainer: BundleTrainer, name: str) -> dict[str, Any]:
        parent, mae_hu = self.parent, trainer.state.best_mae_hu
        started_from = None if self.settings["from_scratch"] else f"{parent.name} {parent.version}"
        how = (
            f"Fine-tuned from {started_from}."
            if started_from
            else f"Trained from scratch with the configs of {parent.name}."
        )
        metadata = {key: parent.metadata[key] for key in INHERITED_METADATA if key in parent.metadata}
        if dims := getattr(trainer.network, "spatial_dims", None):  # an overlay may have changed it
            for side in metadata["network_data_format"].values():
                for tensor in side.values():
                    tensor["spatial_shape"] = ["*"] * dims
        return {
            "name": name,
            "version": "1.0.0",
            "changelog": {"1.0.0": how},
            "task": "Synthetic CT, trained on a site's own patients",
            "description": how,
            "authors": "Not stated",
            "copyright": "See LICENSE",
            "monai_version": monai.__version__,
            "pytorch_version": str(torch.__version__),
            "numpy_version": np.__version__,
            "required_packages_version": {"synthct": __version__},
            **metadata,
            "eval_metrics": {} if mae_hu is None else {"validation_mae_hu": round(mae_hu, 2)},
            "calibration_patients": self.split.summary()["validation_patients"],
            "training": {
                "started_from": started_from,
                "data": self.split.summary(),
                "settings": self.settings,
                "changes": {key: change for key, change in self.changes.items() if change},
                "steps": trainer.state.iteration,
                "minutes": round(trainer.state.seconds / 60, 1),
                "processes": idist.get_world_size(),
            },
        }
