"""`synthct train`: runs a bundle's train config, as `python -m monai.bundle run` would."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from monai.bundle import ConfigParser

from synthct.bundle.bundle import Bundle
from synthct.bundle.catalogue import find_bundle, read_configs, read_shipped
from synthct.bundle.migration import with_current_names
from synthct.core.errors import Refusal, unwrapping_errors
from synthct.core.precision import choose_device
from synthct.io.cases import UNPAIRED
from synthct.mr.pairs import check_can_be_simulated


def train(
    bundle: str | Path,
    dataset_dir: str | Path,
    output_dir: str | Path,
    *,
    input: str | Path | None = None,
    overlays: Sequence[str | Path] = (),
    ct_dir: str | Path | None = None,
    other_ct_dir: str | Path | None = None,
    radiograph_dir: str | Path | None = None,
    device: str | None = None,
    **settings: Any,
) -> None:
    """Train into the new bundle `output_dir`, or resume the run that was making it.

    Args:
        input: what the new bundle takes, as a shipped declaration's name or a JSON file. By default, what the
            data was prepared for.
        overlays: shipped overlays' names, or JSON files, applied in order.
        ct_dir: CTs without an MR, to learn from through simulated MR. By default, the data set's own `unpaired`.
        other_ct_dir: with CTs alone, further CTs of body regions that the input check should refuse.
        radiograph_dir: real radiographs, for the overlay `real2sim`.
        settings: entries of the train config's `settings`, such as `max_minutes` or `from_scratch`.
    """
    root, unpaired = find_bundle(bundle), Path(dataset_dir) / UNPAIRED
    if "train" not in read_configs(root):
        raise Refusal(f"The bundle {root.name} has no configs/train.json, so it cannot be trained.")
    ct_dir = ct_dir or (unpaired if unpaired.is_dir() else None)
    if ct_dir and "simulated_mr" not in overlays:
        check_can_be_simulated(Bundle(root).input)
        overlays = ["simulated_mr", *overlays]

    def configured(names: Sequence[str | Path]) -> ConfigParser:
        parser = ConfigParser(read_configs(root)["train"])
        known = set(parser["settings"])
        for name in names:
            try:
                parser.update(with_current_names(read_shipped("overlay", name)))
            except KeyError as error:
                raise Refusal(f"The overlay {name} does not fit this bundle, which has no {error}.") from error
        if unknown := settings.keys() - parser["settings"].keys():
            raise Refusal(f"The bundle has no training setting {', '.join(sorted(unknown))}.")
        config = json.dumps(parser.config)
        if unused := [key for key in parser["settings"].keys() - known if f"@settings#{key}" not in config]:
            raise Refusal(f"The bundle has no training setting {', '.join(sorted(unused))}, which an overlay sets.")
        parser["settings"].update(settings)
        return parser

    parser = configured(overlays)
    if not parser["settings"]["from_scratch"]:
        parser = configured(["fine_tune", *overlays])
    # As Path objects, because MONAI would read a string that starts with $, @ or % as config syntax.
    parser.update({"bundle_root": root, "dataset_dir": Path(dataset_dir), "output_dir": Path(output_dir)})
    if input:
        parser["changes#input"] = parser["changes"].get("input", {}) | read_shipped("input", input)
    if ct_dir:
        parser["ct_dir"] = Path(ct_dir)
    if other_ct_dir:
        if "ct_dir" not in parser:
            raise Refusal("--other-cts needs the simulator. Add --cts, or --overlay simulated_mr.")
        parser["train#dataset#other_ct_dir"] = Path(other_ct_dir)
    if radiograph_dir:
        if "radiograph_dir" not in parser:
            raise Refusal("Only Real2Sim trains on radiographs. Add --overlay real2sim.")
        parser["radiograph_dir"] = Path(radiograph_dir)
    if device:
        parser["device"] = choose_device(device)
    with unwrapping_errors():
        for stage in ("initialize", "run", "finalize"):
            parser.get_parsed_content(stage, default=None)
