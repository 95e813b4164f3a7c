"""NIfTI, MHA and NRRD files."""

import math
import zlib
from pathlib import Path

import nibabel
import numpy as np
import SimpleITK
import torch
from monai.data import MetaTensor
from nibabel.filebasedimages import ImageFileError
from nibabel.spatialimages import HeaderDataError

from synthct.errors import Refusal
from synthct.volumes.grid import Grid, voxels_of
from synthct.volumes.itk import from_itk
from synthct.volumes.limits import check_voxel_count

NIFTI_SUFFIXES = (".nii.gz", ".nii")
VOLUME_SUFFIXES = (*NIFTI_SUFFIXES, ".mha", ".mhd", ".nrrd", ".nhdr")
# In the header of every CT that a model made.
SYNTHETIC = "Synthetic CT"
MAX_GZIP_RATIO = 1032
MM_PER_UNIT = {"meter": 1000.0, "micron": 0.001}
UNREADABLE = (OSError, EOFError, RuntimeError, ValueError, zlib.error, ImageFileError, HeaderDataError)


def is_volume_file(path: Path) -> bool:
    return path.name.lower().endswith(VOLUME_SUFFIXES)


def find_volume(folder: Path, stem: str) -> Path | None:
    """`folder/stem.nii.gz`, or the same in another format."""
    return next((path for end in VOLUME_SUFFIXES if (path := folder / (stem + end)).is_file()), None)


def read_volume(path: Path | str) -> MetaTensor:
    """One 3D volume as float32."""
    path = Path(path)
    try:
        volume = _read_nifti(path) if path.name.lower().endswith(NIFTI_SUFFIXES) else _read_itk(path)
    except UNREADABLE as error:
        raise Refusal("The volume file is truncated, damaged or unreadable. Export it again.") from error
    affine = Grid.of(volume).affine
    if not np.isfinite(affine).all() or abs(np.linalg.det(affine)) < 1e-9:
        raise Refusal("The volume's header gives no valid spacing and orientation. Export it again.")
    return volume


def write_volume(volume: MetaTensor, path: Path, dtype: type = np.int16, description: str = "") -> None:
    """Write NIfTI; integer types are rounded."""
    voxels = voxels_of(volume).cpu()
    array: np.ndarray = (voxels.round() if np.issubdtype(dtype, np.integer) else voxels).numpy().astype(dtype)
    image = nibabel.Nifti1Image(array, Grid.of(volume).affine)
    image.set_qform(image.affine, code="scanner")
    image.set_sform(image.affine, code="scanner")
    image.header.set_xyzt_units("mm")
    image.header["descrip"] = description.encode("ascii", "replace")[:79]
    image.to_filename(path)


def _spatial_shape(shape: tuple[int, ...], is_scalar: bool) -> tuple[int, ...]:
    if len(shape) < 3 or any(size != 1 for size in shape[3:]) or not is_scalar:
        raise Refusal(f"The file is not one 3D volume of real numbers: its shape is {shape}. Export one.")
    check_voxel_count(shape, "The volume")
    return shape[:3]


def _read_nifti(path: Path) -> MetaTensor:
    image = nibabel.load(path, mmap=False)
    shape = _spatial_shape(image.shape, image.get_data_dtype().kind in "uif")
    if not (image.header["sform_code"] or image.header["qform_code"]):
        raise Refusal("The NIfTI file states no orientation (sform and qform codes are 0). Convert it again.")
    if math.prod(shape) * image.get_data_dtype().itemsize > MAX_GZIP_RATIO * path.stat().st_size:
        raise EOFError  # before nibabel allocates all that the header claims
    affine = image.affine.copy()
    affine[:3] *= MM_PER_UNIT.get(image.header.get_xyzt_units()[0], 1.0)
    volume = Grid(shape, affine).holding(torch.from_numpy(image.get_fdata(dtype=np.float32).reshape(shape)))
    volume.meta["is_synthetic"] = SYNTHETIC.encode() in image.header["descrip"].item()
    return volume


def _read_itk(path: Path) -> MetaTensor:
    reader = SimpleITK.ImageFileReader()
    reader.SetFileName(str(path))
    reader.ReadImageInformation()
    _spatial_shape(reader.GetSize(), reader.GetNumberOfComponents() == 1)
    if path.suffix.lower() == ".mha":
        header, _, payload = path.read_bytes().partition(b"ElementDataFile = LOCAL\n")
        if payload and b"CompressedData = True" in header:
            zlib.decompress(payload)  # ITK only prints a warning if this fails, and returns wrong voxels
    return from_itk(reader.Execute())
