"""A MONAI bundle, built from its own inference config."""

from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from pydoc import locate
from typing import Any, Self

import torch
from monai.bundle import ConfigParser
from monai.data import MetaTensor
from torch import nn

from synthct.catalogue import WEIGHTS, find_bundle, input_modality, read_json, read_metadata
from synthct.checking.verdict import Verdict, unsuitable
from synthct.errors import Refusal, unwrapping_refusals
from synthct.precision import choose_device, choose_dtype, tuned_copy

INFERENCE_CONFIG = Path("configs/inference.json")


def read_tensors(bundle_root: Path, name: Path) -> dict[str, torch.Tensor]:
    if not (bundle_root / name).is_file():
        raise Refusal(f"The bundle has no weights at {name}. Reinstall it, or train it with synthct train.")
    try:
        return torch.load(bundle_root / name, map_location="cpu", weights_only=True)
    except Exception as error:  # the unpickler raises whatever the damage leads it to
        raise Refusal(f"The bundle's {name} is damaged. Reinstall or retrain it.") from error


def load_weights(
    network: nn.Module, bundle_root: Path | str, device: torch.device | str, file: Path | str = WEIGHTS
) -> nn.Module:
    try:
        network.load_state_dict(read_tensors(Path(bundle_root), Path(file)))
    except (RuntimeError, TypeError) as error:
        raise Refusal(f"The bundle's {file} does not fit the network in its config. Retrain it.") from error
    return network.to(device).eval()


def save_weights(network: nn.Module, path: Path) -> None:
    torch.save({name: value.cpu().contiguous() for name, value in network.state_dict().items()}, path)


@dataclass
class Part:
    """A small helper network with a weights `file` of its own, read at first use. It runs on the CPU."""

    network: nn.Module
    bundle_root: Path | str
    file: str

    @cached_property
    def trained(self) -> nn.Module:
        return load_weights(self.network, self.bundle_root, "cpu", self.file).requires_grad_(False)

    def __call__(self, inputs: torch.Tensor) -> torch.Tensor:
        return self.trained(inputs.cpu()).to(inputs.device)


class Bundle:
    """The network, transforms and inferer that a bundle's `configs/inference.json` states.

    Args:
        name_or_dir: a shipped bundle's name, or any bundle's folder.
        settings: new values for arguments of the config's inferer, as in `{"steps": 4}`.
        changes: new arguments for any component, as in `{"network_def": {"lean": False}}`.
        components: objects to use in place of the config's.
    """

    def __init__(
        self,
        name_or_dir: str | Path,
        *,
        device: str | torch.device | None = None,
        settings: dict[str, Any] | None = None,
        changes: dict[str, dict[str, Any]] | None = None,
        components: dict[str, Any] | None = None,
    ) -> None:
        self.root = find_bundle(name_or_dir)
        self.metadata = read_metadata(self.root)
        self.name: str = self.metadata.get("name", self.root.name)
        self.version: str = self.metadata["version"]
        self.device = choose_device(None if device is None else str(device))
        self.config = read_json(self.root / INFERENCE_CONFIG)
        for key, arguments in (changes or {}).items():
            self.config[key] = {**self.config.get(key, {}), **arguments}
        # The class may have gained arguments, such as quality, since the bundle was stored.
        known = {
            *self.config["inferer"],
            *getattr(locate(self.config["inferer"]["_target_"]), "__dataclass_fields__", ()),
        }
        if unknown := (settings or {}).keys() - known:
            raise Refusal(f"The bundle {self.name} has no setting {', '.join(sorted(unknown))}. Leave it out.")
        self.config["inferer"].update(settings or {})
        self._parser = ConfigParser({**self.config, "bundle_root": self.root, "device": self.device})
        self._components = dict(components or {})

    def component(self, key: str) -> Any:
        """The object that the config states under `key`, built once."""
        if key not in self._components:
            with unwrapping_refusals():
                self._components[key] = self._parser.get_parsed_content(key)
        return self._components[key]

    def load(self) -> Self:
        """Build everything now, not when it is first used."""
        for key in ("preprocessing", "postprocessing"):
            self.component(key)
        _ = self._tuned_network
        return self

    @cached_property
    def _dtype(self) -> torch.dtype:
        return choose_dtype(getattr(self.component("inferer"), "precision", "float32"), self.device)

    @cached_property
    def _tuned_network(self) -> nn.Module:
        return tuned_copy(self.component("network"), self._dtype)

    @property
    def settings(self) -> dict[str, Any]:
        """The inferer's plain arguments, with the device and precision in use."""
        arguments = vars(self.component("inferer"))
        plain = {key: value for key, value in arguments.items() if isinstance(value, int | float | str | list)}
        return {**plain, "precision": str(self._dtype).removeprefix("torch."), "device": str(self.device)}

    def predict(self, image: Any, *, force: bool = False) -> MetaTensor:
        """The CT in HU. From an MR volume (1, X, Y, Z), it comes on the same grid.

        Raises:
            Refusal: the image is unlike the bundle's training data, unless `force` is set.
        """
        prepared = self.preprocess(image)
        if not force and (problem := self.check(prepared).problem):
            raise unsuitable({self.name: problem}, input_modality(self.metadata))
        return self.infer(prepared)

    def check(self, prepared: dict[str, Any]) -> Verdict:
        if "check" not in self.config:
            return Verdict(None, None)
        return self.component("check")(prepared, self._tuned_network)

    def uncertainty(self, ct: MetaTensor, prepared: dict[str, Any]) -> MetaTensor | None:
        """The half-width in HU of each 90% interval, on coarser cells; None if the bundle is not calibrated."""
        if "uncertainty" not in self.config:
            return None
        unseen = partial(self.component("check").unseen, prepared) if "check" in self.config else None
        return self.component("uncertainty")(ct, unseen)

    def preprocess(self, image: Any) -> dict[str, Any]:
        return self.component("preprocessing")({"image": image})

    def infer(self, prepared: dict[str, Any], network: nn.Module | None = None) -> MetaTensor:
        """`network` stands in for the bundle's own during training."""
        network = self._tuned_network if network is None else network
        batch = prepared["image"][None].to(self.device)
        prediction = self.component("inferer")(batch, network, **prepared.get("geometry", {}))[0]
        return self.component("postprocessing")({**prepared, "pred": prediction})["pred"]
