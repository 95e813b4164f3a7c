"""The bundles that a run may use."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from synthct.bundle import Bundle
from synthct.catalogue import input_modality, read_metadata
from synthct.errors import Refusal


@dataclass
class Models:
    """Each bundle is loaded when first needed, and then kept. `options` go to `Bundle`."""

    roots: list[Path]
    options: dict[str, Any] = field(default_factory=dict)
    loaded: dict[Path, Bundle] = field(default_factory=dict)

    @property
    def modalities(self) -> set[str]:
        return {input_modality(read_metadata(root)) for root in self.roots}

    @property
    def wanted_description(self) -> str:
        """A regular expression for the series descriptions that any of the bundles asks for."""
        return "|".join(filter(None, (read_metadata(root).get("series_description") for root in self.roots)))

    def taking(self, modality: str) -> list[Path]:
        roots = [root for root in self.roots if input_modality(read_metadata(root)) == modality]
        if not roots:
            names = ", ".join(root.name for root in self.roots) or "none was found"
            raise Refusal(f"No bundle at hand ({names}) takes {modality}. Choose one that does.")
        return roots

    def bundle(self, root: Path) -> Bundle:
        if root not in self.loaded:
            self.loaded[root] = Bundle(root, **self.options).load()
        return self.loaded[root]
