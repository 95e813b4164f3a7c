"""Turning a finished run into a complete new bundle."""

import hashlib
import json
import logging
import shutil
from contextlib import nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import ignite.distributed as idist
import torch

from synthct.bundle.bundle import Bundle
from synthct.bundle.catalogue import WEIGHTS, write_configs
from synthct.bundle.changes import with_changes
from synthct.bundle.fingerprints import fingerprint, read_fingerprints, write_fingerprints
from synthct.bundle.uncertainty import MIN_PATIENTS
from synthct.bundle.weights import read_tensors, save_weights
from synthct.core.atomic import check_is_new, owned, staged_folder
from synthct.workflows.train.card import licence, model_card, new_metadata
from synthct.workflows.train.data import Split
from synthct.workflows.train.regions import recognised_region
from synthct.workflows.train.start import added_channels
from synthct.workflows.train.trainer import BundleTrainer

LOG = logging.getLogger(__name__)
DESCRIPTION_RULES = ("contrasts", "prefer_description", "skip_description")


@dataclass
class BundleExport:
    """`settings` are the train config's.

    Args:
        check_samples: how many patches the input check is fitted on.
        inferer: arguments that the new bundle's inferer gets, because they follow from how it was trained.
    """

    parent: Bundle
    split: Split
    settings: dict[str, Any]
    output_dir: Path | str
    check_samples: int = 1500
    inferer: dict[str, Any] = field(default_factory=dict)

    def identity(self) -> str:
        """What must be unchanged for a run to resume. Its length may change. Stored checkpoints hold this hash."""
        settings = {key: value for key, value in self.settings.items() if key not in ("epochs", "max_minutes")}
        changes = {
            key: change for key, change in self.parent.changes.items() if change or key not in ("input", "check")
        }
        cases = [*self.split.training, *self.split.unpaired]
        files = [(case.name, path.stat().st_size) for case in cases for path in sorted(case.glob("*.*"))]
        run = [self.parent.name, self.parent.version, settings, changes, files]
        return hashlib.sha256(json.dumps(run, sort_keys=True).encode()).hexdigest()

    def train_and_write(self, trainer: BundleTrainer) -> None:
        check_is_new(Path(self.output_dir))
        with owned(trainer.work_dir) if idist.get_rank() == 0 else nullcontext():
            trainer.run()
            if idist.get_rank() == 0:
                with staged_folder(Path(self.output_dir)) as root:
                    self._write(trainer, root)
                shutil.rmtree(trainer.dataset.cache_dir, ignore_errors=True)  # it holds patients' images
                LOG.info("Wrote the bundle %s", root.name)

    def _write(self, trainer: BundleTrainer, root: Path) -> None:
        parent, from_scratch = self.parent, self.settings["from_scratch"]
        self._write_weights(trainer, root)
        inference = with_changes(parent.config, {"inferer": self.inferer}) | {"input": self._own_input()}
        if "recogniser" in inference:
            inference["recogniser"] = inference["recogniser"] | {"region": recognised_region(parent, trainer.dataset)}
        metadata = new_metadata(parent, root.name, self._training_record(trainer), trainer.state.best_mae_hu)
        patients = self.split.summary()["validation_patients"]
        if "uncertainty" in inference and patients >= MIN_PATIENTS:
            inference["uncertainty"] = trainer.validation.calibrate(root, trainer.best_network)
            metadata["calibration_patients"] = patients
        elif "uncertainty" in inference:
            LOG.warning(
                "With under %d held-out patients the bundle has no uncertainty. See synthct calibrate.", MIN_PATIENTS
            )
        # What an overlay added means nothing without that overlay.
        settings = {key: self.settings[key] for key in parent.stored["train"]["settings"]}
        settings |= {"from_scratch": False, "max_minutes": None}
        train = parent.stored["train"] | {"settings": settings, "network_def": inference["network_def"]}
        write_configs(parent.stored | {"metadata": metadata, "inference": inference, "train": train}, root)
        inherited = set() if from_scratch else read_fingerprints(parent.root)
        write_fingerprints(inherited | set(map(fingerprint, trainer.dataset.data)), root)
        (root / "docs").mkdir()
        (root / "docs/README.md").write_text(model_card(metadata), encoding="utf-8")
        (root / "LICENSE").write_text(licence(parent, metadata), encoding="utf-8")

    def _write_weights(self, trainer: BundleTrainer, root: Path) -> None:
        (root / WEIGHTS).parent.mkdir()
        save_weights(trainer.best_network, root / WEIGHTS)
        for key in self.parent.metadata.get("parts", {}):
            file = self.parent.component(key).file
            shutil.copyfile(self.parent.root / file, root / file)
        if check := self.parent.input_check:
            before, after = self.parent.stored["inference"], self.parent.config
            is_same_kind = before["input"].get("modality") == after["input"].get("modality")
            is_fine_tuned = is_same_kind and not added_channels(before, after) and not self.settings["from_scratch"]
            check.fit(trainer.best_network, trainer.dataset, self.check_samples, root, is_fine_tuned)
        if not self.settings["from_scratch"]:
            given, trained = (read_tensors(folder, WEIGHTS) for folder in (self.parent.root, root))
            if all(torch.equal(value, given[name]) for name, value in trained.items()):
                LOG.warning("No epoch validated better than the starting weights, so the new bundle keeps those.")

    def _own_input(self) -> dict[str, Any]:
        """Unless the data or the user says which series it was, the parent's descriptions are not this bundle's."""
        declared = self.parent.config["input"]
        if "channels" not in declared or "channels" in self.parent.changes.get("input", {}):
            return declared
        LOG.info("The data does not say which sequence it is, so the bundle prefers none. To state it, use --input.")
        channels = [
            {k: v for k, v in channel.items() if k not in DESCRIPTION_RULES} for channel in declared["channels"]
        ]
        return declared | {"channels": channels}

    def _training_record(self, trainer: BundleTrainer) -> dict[str, Any]:
        cts = sum(map(trainer.dataset.is_simulated, range(len(trainer.dataset))))
        return {
            "started_from": None if self.settings["from_scratch"] else f"{self.parent.name} {self.parent.version}",
            "data": self.split.summary() | ({"cts_with_simulated_mr": cts} if cts else {}),
            "settings": self.settings,
            "changes": {key: change for key, change in self.parent.changes.items() if change},
            "steps": trainer.state.iteration,
            "minutes": round(trainer.state.seconds / 60, 1),
            "processes": idist.get_world_size(),
        }
