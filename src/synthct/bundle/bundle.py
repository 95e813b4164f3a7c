"""A MONAI bundle, built from its own inference config."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from pydoc import locate
from typing import Any, Self

import torch
from monai.bundle import ComponentLocator, ConfigParser
from monai.data import MetaTensor
from monai.inferers import Inferer
from torch import Tensor, nn

from synthct.bundle.catalogue import checksum, find_bundle, read_configs
from synthct.bundle.changes import with_changes
from synthct.bundle.protocols import Check, Input
from synthct.bundle.values import (
    Exam,
    FailedCheck,
    Intervals,
    Mark,
    Prediction,
    Prepared,
    Provenance,
    SyntheticCt,
    Verdict,
)
from synthct.bundle.weights import TunedCopy
from synthct.core.errors import Refusal, unwrapping_errors
from synthct.core.grid import Grid, voxels_of
from synthct.core.hounsfield import BODY_ABOVE_HU
from synthct.core.precision import choose_device, choose_dtype, without_tf32
from synthct.core.resample import coarsened

# It lists all of MONAI at its first use, which each parser would otherwise do again.
LOCATOR = ComponentLocator()
MARKED_CELL_MM = 4.0
REQUIRED = ("input", "network", "preprocessing", "inferer", "postprocessing")


class Bundle:
    """The input, transforms, network, check and inferer that a bundle's `configs/inference.json` states.

    Args:
        name_or_dir: a shipped bundle's name, or any bundle's folder.
        device: by default the config's, which is a GPU if there is one.
        settings: new values for arguments of the config's inferer, as in `{"steps": 4}`.
        changes: new arguments for any component, as in `{"network_def": {"lean": False}}`.
        components: objects to use in place of the config's.
    """

    def __init__(
        self,
        name_or_dir: str | Path,
        *,
        device: str | torch.device | None = None,
        settings: Mapping[str, Any] | None = None,
        changes: Mapping[str, Mapping[str, Any]] | None = None,
        components: Mapping[str, Any] | None = None,
    ) -> None:
        self.root = find_bundle(name_or_dir)
        self.stored = read_configs(self.root)
        if missing := [key for key in REQUIRED if key not in self.stored["inference"]]:
            raise Refusal(f"The inference.json of {self.root.name} lacks {', '.join(missing)}. Add what is missing.")
        self.metadata = self.stored["metadata"]
        self.name: str = self.metadata.get("name", self.root.name)
        self.version: str = self.metadata["version"]
        self.changes, self._settings = dict(changes or {}), dict(settings or {})
        self.config = with_changes(with_changes(self.stored["inference"], self.changes), {"inferer": self._settings})
        given = {"bundle_root": self.root} | ({"device": choose_device(device)} if device else {})
        self._parser = ConfigParser({**copy.deepcopy(self.config), **given})
        self._parser.locator = LOCATOR
        self._components = dict(components or {})

    def component(self, key: str) -> Any:
        """The object that the config states under `key`, built once; None if it states none."""
        if key not in self._components:
            if key != "input":  # a bundle is asked for that even if the settings are meant for another
                self._check_settings()
            with unwrapping_errors():
                self._components[key] = self._parser.get_parsed_content(key) if key in self.config else None
        return self._components[key]

    def _check_settings(self) -> None:
        # The class may have gained arguments, such as quality, since the bundle was stored.
        stated = self.stored["inference"]["inferer"]
        if unknown := self._settings.keys() - stated.keys():
            unknown -= set(getattr(locate(stated["_target_"]), "__dataclass_fields__", ()))
        if unknown:
            raise Refusal(f"The bundle {self.name} has no setting {', '.join(sorted(unknown))}. Leave it out.")

    def load(self) -> Self:
        """Build everything now, not when it is first used."""
        for key in ("input", "preprocessing", "postprocessing", "check"):
            self.component(key)
        self.tuned_network()
        getattr(self.component("recogniser"), "tuned", None)
        return self

    @property
    def input(self) -> Input:
        return self.component("input")

    @property
    def input_check(self) -> Check | None:
        return self.component("check")

    @property
    def network(self) -> nn.Module:
        """With its weights. Inference follows any change to them."""
        return self.component("network")

    @cached_property
    def checksum(self) -> str:
        return checksum(self.root)

    @cached_property
    def device(self) -> torch.device:
        return choose_device(self.component("device"))

    @cached_property
    def _dtype(self) -> torch.dtype:
        return choose_dtype(getattr(self.component("inferer"), "precision", "float32"), self.device)

    @cached_property
    def tuned_network(self) -> TunedCopy:
        return TunedCopy(self.network, self._dtype)

    @property
    def settings(self) -> dict[str, Any]:
        """The inferer's plain arguments, with the device and precision in use."""
        arguments = vars(self.component("inferer"))
        plain = {key: value for key, value in arguments.items() if isinstance(value, int | float | str | list)}
        return {**plain, "precision": str(self._dtype).removeprefix("torch."), "device": str(self.device)}

    def predict(self, image: Any, *, force: bool = False) -> MetaTensor:
        """The CT in HU. From a volume (channels, X, Y, Z), it comes on the same grid.

        Raises:
            Refusal: the image is not this bundle's input, or is unlike its training data and `force` is not set.
        """
        exam = self.input.exam_of(image)
        if not force:
            self.require(self.screen(exam))
        prepared = self.prepare(exam)
        if not force:
            self.require(self.check(prepared))
        made = self.synthesise(prepared)
        self.require(Verdict(problem=None if force else made.findings.problem))
        return made.ct

    def screen(self, exam: Exam) -> Verdict:
        """The part of the check that needs no preparing."""
        return self.input_check.screen(exam) if self.input_check else Verdict()

    def prepare(self, exam: Exam) -> Prepared:
        with unwrapping_errors():
            data = self.component("preprocessing")({"image": exam.image})
        return Prepared(exam, data["image"], data.get("placement"))

    def check(self, prepared: Prepared) -> Verdict:
        with without_tf32(self._dtype):
            return self.input_check(prepared, self.tuned_network()) if self.input_check else Verdict()

    def require(self, verdict: Verdict) -> Verdict:
        if verdict.problem:
            raise self.refusal(verdict, f"for {self.name}, {verdict.problem}")
        return verdict

    def refusal(self, verdict: Verdict, reasons: str) -> FailedCheck:
        advice = self.input_check.advice if self.input_check else ""
        message = f"The exam ({self.input.modality}) fails the input check: {reasons}. {advice}"
        return FailedCheck(message, self.provenance(verdict))

    def provenance(self, verdict: Verdict) -> Provenance:
        return Provenance(self.name, self.version, self.metadata, self.settings, verdict, self.checksum)

    def infer(self, prepared: Prepared, verdict: Verdict | None = None, force: bool = False) -> SyntheticCt:
        """Without a `verdict` the exam is checked first. With one that failed, the CT is made and says so.

        A CT that anatomy does not allow fails the check too. With `force` it is given all the same.
        """
        verdict = verdict or self.require(self.check(prepared))
        made = self.synthesise(prepared)
        if made.findings.problem and not verdict.problem:
            verdict = replace(verdict, problem=made.findings.problem)
            verdict = verdict if force else self.require(verdict)
        marks = (*self._unseen(prepared, made.ct), *made.findings.marks)
        findings = replace(made.findings, notes=(*prepared.exam.notes, *made.findings.notes), marks=marks)
        uncertainty, provenance = self._intervals(made, marks), self.provenance(verdict)
        return SyntheticCt(prepared.exam, made.ct, uncertainty, findings, provenance, made.reprojection)

    def synthesise(
        self, prepared: Prepared, network: nn.Module | None = None, inferer: Inferer | None = None
    ) -> Prediction:
        """The CT alone, unchecked. Training gives its own `network` and `inferer`."""
        inferer, network = inferer or self.component("inferer"), self.tuned_network() if network is None else network
        placement = () if prepared.placement is None else (prepared.placement,)
        with unwrapping_errors(), torch.no_grad(), without_tf32(self._dtype):
            (made,) = inferer(prepared.image[None].to(self.device), network, *placement)
            if isinstance(made, Tensor):
                grid, channels = Grid.of(prepared.image), made.as_subclass(Tensor).cpu()
                made = Prediction(grid.holding(channels[0]), cues=grid.holding(channels[1:]) if len(made) > 1 else None)
            data = {"pred": made.ct, "findings": made.findings, "image": prepared.image, "input": prepared.exam.image}
            finished = self.component("postprocessing")(data)
        return replace(made, ct=finished["pred"], findings=finished["findings"])

    def _unseen(self, prepared: Prepared, ct: MetaTensor) -> list[Mark]:
        if not (check := self.input_check):
            return []
        cells = coarsened(ct, [MARKED_CELL_MM] * 3)
        mask = check.unseen(prepared, cells)
        is_lower_end = getattr(check, "hangs_from_vertex", False)
        mark = Mark(f"This lies {check.unseen_region}", Grid.of(cells).holding(mask), is_lower_end)
        return [mark] if (mask & (voxels_of(cells) > BODY_ABOVE_HU)).any() else []

    def _intervals(self, made: Prediction, marks: Sequence[Mark]) -> Intervals | None:
        uncertainty = self.component("uncertainty")
        if uncertainty is None or not uncertainty.holds_for(self.component("inferer")):
            return None
        return uncertainty(made.ct, made.cues, marks)
