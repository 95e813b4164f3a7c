"""What a run is given: files, and what the user says about them."""

import os
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from monai.data import MetaTensor
from pydicom import Dataset

from synthct.core.errors import Refusal
from synthct.core.folders import files_under
from synthct.core.site_settings import SeriesSettings
from synthct.io.dicom.files import check_one_patient, no_images, read_images
from synthct.io.dicom.selection import BY_OPTION, Advice, is_of_series
from synthct.io.dicom.stacks import Stack
from synthct.io.dicom.volume import read_stack
from synthct.io.pictures import is_picture
from synthct.io.volume_files import find_volume, is_volume_file, read_volume


@dataclass(frozen=True, eq=False)
class Source:
    """Files and folders. Their headers and voxels are read once, however many bundles ask.

    Args:
        series: a number, label or UID; for an input of several channels, one for each, with commas between.
        views: what each of two radiograph files shows.
        heart_on_right: why a frontal radiograph shows the heart there.
        pixel_mm: the pixel size of both pictures, or of each.
        rules: the site's, for choosing among series.
        advice: what a refusal says where the rules leave a choice.
        belongs: which of the DICOM images count, where the files hold others too.
        dicom_only: whether volume files in the folders are passed over.
    """

    paths: Sequence[Path]
    series: str | None = None
    views: Sequence[str] | None = None
    heart_on_right: str | None = None
    rules: SeriesSettings = field(default_factory=SeriesSettings)
    advice: Advice = BY_OPTION
    belongs: Callable[[Dataset], bool] = lambda image: True
    dicom_only: bool = False
    pixel_mm: Sequence[float] | float | None = None
    _volumes: dict[Hashable, MetaTensor] = field(default_factory=dict, init=False, repr=False)

    def __post_init__(self) -> None:
        if not all(map(os.path.lexists, self.paths)):
            raise Refusal("The input does not exist. Check its path.")

    @cached_property
    def files(self) -> list[Path]:
        return files_under(self.paths)

    @cached_property
    def images(self) -> list[Dataset]:
        """The DICOM images, which are one patient's."""
        images = list(filter(self.belongs, read_images(self.files)))
        check_one_patient(images)
        return images

    def required_images(self) -> list[Dataset]:
        if not self.images:
            raise no_images(self.files)
        return self.images

    def volume_of(self, stack: Stack) -> MetaTensor:
        return self._once((stack.header.get("Modality"), stack.label), lambda: read_stack(stack))

    def volume_in(self, file: Path) -> MetaTensor:
        return self._once(file, lambda: read_volume(file))

    def _once(self, key: Hashable, read: Callable[[], MetaTensor]) -> MetaTensor:
        if key not in self._volumes:
            self._volumes[key] = read()
        return self._volumes[key]

    @property
    def named_series(self) -> Sequence[str | None]:
        """A lone None if the user names none."""
        return self.series.split(",") if self.series else [None]

    def meant_images(self, *modalities: str) -> list[Dataset]:
        """Those of these DICOM modalities that `series` leaves in."""
        images = (image for image in self.images if image.get("Modality") in modalities)
        return [image for image in images if any(is_of_series(image, series) for series in self.named_series)]

    def pictures(self) -> list[Path]:
        """In the order given. An earlier run may have left its preview among them."""
        files = (file for path in self.paths for file in files_under([path]))
        return [file for file in files if is_picture(file) and file.name != "preview.png"]

    def volume_files(self, *stems: str) -> list[Path]:
        """Those that were given, and those of these names that lie in a folder that was given."""
        found = (find_volume(path, stem) or path for path in self.paths for stem in stems if not self.dicom_only)
        return [path for path in dict.fromkeys(found) if not path.is_dir() and is_volume_file(path)]
