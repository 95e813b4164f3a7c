"""A site's settings: `configs/site.json`, overlaid with the site's own file."""

import json
import unicodedata
from importlib import resources
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, StringConstraints, ValidationError

from synthct.core.errors import Refusal
from synthct.core.validation import Pattern


def label(length: int) -> Any:
    description = f"text of 1 to {length} characters, without a backslash"
    return Field(pattern=rf"^[^\\\x00-\x1f\x7f]{{1,{length}}}$", description=description)


def number(low: float, high: float, kind: str = "number") -> Any:
    return Field(ge=low, le=high, description=f"a {kind} from {low} to {high}, without quotes")


def must_be(description: str, **rules: Any) -> Any:
    return Field(description=description, **rules)


AeTitle = Annotated[str, StringConstraints(pattern=r"^[ -\[\]-~]{1,16}$")]
ImageType = Annotated[str, StringConstraints(pattern=r"^[A-Z0-9_ ]+$")]
AE_TITLE, SWITCH = must_be("1 to 16 ASCII characters"), must_be("true or false, without quotes")
HOST, PORT = must_be("a host name or address", pattern=r"^[\w.:-]+$"), number(1, 65535, "whole number")
FILE = must_be("a file's path", min_length=1)


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", strict=True)


class SeriesSettings(Section):
    """None leaves the choice to the bundle."""

    prefer_description: Pattern | None = must_be("a regular expression", default=None)
    skip_description: Pattern | None = must_be("a regular expression", default=None)
    skip_image_types: list[ImageType] | None = must_be("a list, each entry in capitals, as in ImageType", default=None)


class OutputSettings(Section):
    series_description: str | None = label(50)
    series_number: int = number(1, 2**31 - 1, "whole number")
    uid_root: str | None = must_be(
        "a UID of at most 40 characters, such as 1.2.840.99", pattern=r"^[012](\.(0|[1-9][0-9]*))+$", max_length=40
    )
    kvp: float | None = number(20, 200)
    manufacturer: str = label(64)
    scanner_name: str | None = label(64)
    station_name: str | None = label(16)
    pixel_mm: float | None = number(0.2, 10)
    slice_mm: float | None = number(0.2, 10)
    whole_length: bool = SWITCH
    structure_set: bool = SWITCH
    parametric_map: bool = SWITCH
    pdf_report: bool = SWITCH


class NodeSettings(Section):
    ae_title: AeTitle = AE_TITLE
    host: str = HOST
    port: int = PORT
    callers: list[AeTitle] = must_be("a list, each entry 1 to 16 ASCII characters")
    settle_seconds: float = number(0, 86400)
    idle_seconds: float = number(0.1, 86400)
    retry_seconds: float = number(0.1, 86400)
    give_up_hours: float = number(0, 100_000)
    abandon_minutes: float = number(0, 100_000)
    keep_source_hours: float = number(0, 100_000)
    keep_refused_days: float = number(0, 10_000)
    keep_history_days: float = number(0, 10_000)
    keep_audit_days: float = number(1, 100_000)
    report_refusals: bool = SWITCH
    monitor_port: int | None = PORT
    tls_certificate: str | None = FILE
    tls_key: str | None = FILE
    tls_callers_ca: str | None = FILE


class DestinationSettings(Section):
    ae_title: AeTitle | None = AE_TITLE
    host: str | None = HOST
    port: int | None = PORT
    tls_ca: str | None = FILE


class Site(Section):
    series: SeriesSettings
    output: OutputSettings
    node: NodeSettings
    destination: DestinationSettings

    def changed(self, /, **sections: dict[str, Any]) -> "Site":
        """With these values in place of its own. A None changes nothing."""
        content = self.model_dump()
        for name, values in sections.items():
            if name not in content or not isinstance(values, dict):
                raise Refusal(
                    f"The site settings have no section {name!r} of that form. They have {', '.join(content)}."
                )
            if unknown := [key for key in values if key not in content[name]]:
                raise Refusal(f"There is no site setting {name}.{unknown[0]}. There are {', '.join(content[name])}.")
            content[name] |= {key: value for key, value in values.items() if value is not None}
        try:
            return Site.model_validate(content)
        except ValidationError as invalid:
            name, key = map(str, invalid.errors()[0]["loc"][:2])
            rule = type(getattr(self, name)).model_fields[key].description
            raise Refusal(f"The site setting {name}.{key} is {content[name][key]!r}. It must be {rule}.") from invalid


def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    for index, (key, _) in enumerate(pairs):
        if key in dict(pairs[:index]):
            raise ValueError(f"{key!r} is given twice")
    return dict(pairs)


def read_site(path: Path | str | None = None) -> Site:
    """The defaults, with whatever the file at `path` sets. A null keeps the default."""
    site = Site.model_validate_json(resources.files("synthct.configs").joinpath("site.json").read_bytes())
    if path is None:
        return site
    try:
        given = json.loads(Path(path).read_bytes(), object_pairs_hook=without_repeats)
    except (OSError, ValueError, RecursionError) as error:
        raise Refusal(f"The site settings cannot be read as JSON: {error}.") from error
    if not isinstance(given, dict):
        raise Refusal(f"The site settings must be one JSON object, with any of {', '.join(Site.model_fields)}.")
    return site.changed(**tidied(given, Path(path).parent))


def tidied(value: Any, folder: Path, key: str = "") -> Any:
    """Outer and no-break spaces are never meant, JSON does not tell 104.0 from 104, and files lie in `folder`."""
    if isinstance(value, dict):
        return {name: tidied(entry, folder, name) for name, entry in value.items()}
    if isinstance(value, list):
        return [tidied(entry, folder) for entry in value]
    if isinstance(value, float) and value.is_integer():
        return int(value)
    if isinstance(value, str) and value.strip() and key.startswith("tls_"):
        return str(folder / value)
    return unicodedata.normalize("NFKC", value).strip() if isinstance(value, str) else value
