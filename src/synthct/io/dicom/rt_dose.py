"""RT Dose files."""

from pathlib import Path

import numpy as np
import torch
from monai.data import MetaTensor
from pydicom import Dataset, dcmwrite
from pydicom.tag import Tag
from pydicom.uid import RTDoseStorage, RTPlanStorage

from synthct.core.errors import Refusal
from synthct.core.grid import Grid, swap_lps_and_ras, voxels_of
from synthct.core.limits import check_voxel_count
from synthct.core.resample import reorient
from synthct.io.dicom.derived import decimals, new_instance, set_character_set
from synthct.io.dicom.rt_structures import item

LEVELS = 60_000
MIN_STEP_MM = 0.5


def dose_of(dose: Dataset) -> MetaTensor:
    """In its `DoseUnits`. Uneven frames are interpolated onto even ones."""
    try:
        check_voxel_count([dose.Columns, dose.Rows, int(dose.NumberOfFrames)], "An RT Dose")
        frames = dose.pixel_array.astype(np.float32) * float(dose.DoseGridScaling)
        right, down = np.array(dose.ImageOrientationPatient, float).reshape(2, 3)
        offsets_mm, corner_mm = (
            np.array(dose[key].value, float) for key in ("GridFrameOffsetVector", "ImagePositionPatient")
        )
        row_mm, column_mm = map(float, dose.PixelSpacing)
    except (AttributeError, KeyError, RuntimeError, TypeError, ValueError) as error:
        raise Refusal("An RT Dose has no whole 3D dose grid. Export the plan's dose as a volume.") from error
    offsets_mm = offsets_mm - offsets_mm.flat[0]  # they are either relative, or heights in the patient
    if frames.ndim != 3 or len(frames) != offsets_mm.size or len(set(offsets_mm)) < len(frames):
        raise Refusal("An RT Dose's frames do not match its GridFrameOffsetVector. Export it again.")
    order = np.argsort(offsets_mm)
    low_mm, high_mm = offsets_mm[order[[0, -1]]]
    count = 1 + round((high_mm - low_mm) / max(np.diff(offsets_mm[order]).min(), MIN_STEP_MM))
    places = np.interp(np.linspace(low_mm, high_mm, count), offsets_mm[order], range(len(frames)))
    before, after = (torch.from_numpy(frames[order[near(places).astype(int)]]) for near in (np.floor, np.ceil))
    normal, lps = np.cross(right, down), np.eye(4)
    axes = [right * column_mm, down * row_mm, normal * (high_mm - low_mm) / max(1, count - 1)]
    lps[:3] = np.transpose([*axes, corner_mm + low_mm * normal])
    voxels = before.lerp_(after, torch.from_numpy(places % 1).float()[:, None, None]).permute(2, 1, 0)
    return Grid(tuple(voxels.shape), swap_lps_and_ras(lps)).holding(voxels)


def write_rt_dose(percent: MetaTensor, patient: Dataset, plan_uid: str, name: str, path: Path) -> None:
    """`percent` lies along the patient's axes. The file's unit is relative, with 1 for 100%."""
    volume = reorient(percent, swap_lps_and_ras(np.eye(4)))
    grid, relative = Grid.of(volume), voxels_of(volume).numpy() / 100
    dose = new_instance(patient, RTDoseStorage, "RTDOSE", 9201, f"RESEARCH ONLY: generic dose on the {name} CT")
    dose.pop("PatientPosition")
    dose.OperatorsName = dose.SliceThickness = None
    dose.DoseUnits, dose.DoseType, dose.DoseSummationType = "RELATIVE", "PHYSICAL", "PLAN"
    dose.DoseComment = "Not a treatment's dose. 1 is the target's mean on the real CT."
    plan = item(ReferencedSOPClassUID=RTPlanStorage, ReferencedSOPInstanceUID=plan_uid)
    dose.ReferencedRTPlanSequence = [plan]
    dose.ImagePositionPatient = decimals(swap_lps_and_ras(grid.affine[:3, 3]))
    dose.ImageOrientationPatient, dose.PixelSpacing = [1, 0, 0, 0, 1, 0], decimals(grid.spacing_mm[1::-1])
    dose.Columns, dose.Rows, dose.NumberOfFrames = grid.shape
    dose.FrameIncrementPointer = Tag("GridFrameOffsetVector")
    dose.GridFrameOffsetVector = decimals(np.arange(grid.shape[2]) * grid.spacing_mm[2])
    dose.SamplesPerPixel, dose.PhotometricInterpretation = 1, "MONOCHROME2"
    dose.BitsAllocated, dose.BitsStored, dose.HighBit, dose.PixelRepresentation = 16, 16, 15, 0
    dose.DoseGridScaling = f"{max(relative.max(), 1e-6) / LEVELS:.6e}"
    dose.add_new("PixelData", "OW", np.rint(relative / float(dose.DoseGridScaling)).astype("<u2").T.tobytes())
    set_character_set(dose)
    dcmwrite(path, dose, enforce_file_format=True)
