"""Wedges, and RT Dose files in and out."""

import json
import math

import numpy as np
import pydicom
import pymedphys
import pytest
import torch

import synthct
from helpers import cli, dicom_errors
from synthct.core.grid import Grid, voxels_of
from synthct.core.resample import resample
from synthct.dose.engine import compute_doses
from synthct.dose.plan import read_beams
from synthct.dose.structures import sphere
from synthct.io.dicom.rt_dose import dose_of
from test_dose import CENTRE_MM, GRID, item, phantom
from test_dose_inputs import plan


@pytest.mark.parametrize(("orientation", "towards_thin_edge"), [(0, (0, 1)), (90, (1, 0))])
def test_a_wedge_tilts_the_isodose_at_100_mm_by_its_angle(orientation, towards_thin_edge):
    """From the front, at a collimator angle of 0. The direction is in the patient's right and up."""
    planned = plan({"X": (-50, 50), "Y": (-50, 50)}, {})
    beam, grid = planned.BeamSequence[0], Grid.centred((41, 41, 41), (4, 4, 4), (0, 22, 0))
    beam.update({"NumberOfWedges": 1, "BeamLimitingDeviceSequence": []})
    beam.ControlPointSequence[0].update({"GantryAngle": 0, "IsocenterPosition": [0, 0, 0]})
    with pytest.raises(synthct.Refusal, match="a wedge that it does not describe"):
        read_beams(planned)
    beam.WedgeSequence = [item(WedgeNumber=1, WedgeType="STANDARD", WedgeAngle=45, WedgeOrientation=orientation)]
    (dose,) = compute_doses([torch.ones(grid.shape)], grid, read_beams(planned))
    right, front, up = (float(slope[20, 15, 20]) for slope in torch.gradient(dose))
    assert [math.degrees(math.atan(slope / front)) for slope in (right, up)] == pytest.approx(
        45 * np.array(towards_thin_edge), abs=4
    )


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    folder = tmp_path_factory.mktemp("doses")
    synthct.write_volume(GRID.holding(sphere(GRID, CENTRE_MM).float()), mask := folder / "mask.nii")
    synthct.compare_dose(phantom(folder / "ct.nii"), phantom(folder / "dense.nii", 120), folder, structures=mask)
    return folder


def test_our_rt_doses_are_valid_and_compare_as_they_did_here_and_are_read_by_pymedphys(written, tmp_path):
    files = [written / f"{name}_dose.dcm" for name in ("real", "synthetic")]
    assert dicom_errors(files[1]) == []
    assert (
        cli(
            "dose",
            "--rt-doses",
            *files,
            "--ct",
            written / "ct.nii",
            "--structures",
            written / "mask.nii",
            "-o",
            tmp_path,
        )
        == 0
    )
    again, first = (json.loads((folder / "dose.json").read_text()) for folder in (tmp_path, written))
    assert again["target_mean_difference_percent"] == pytest.approx(first["target_mean_difference_percent"], abs=0.01)
    assert again["gamma_2_2_pass_percent"] == pytest.approx(first["gamma_2_2_pass_percent"], abs=0.5)
    (axes, real), (_, other) = (pymedphys.dicom.zyx_and_dose_from_dataset(pydicom.dcmread(file)) for file in files)
    ours = dose_of(pydicom.dcmread(files[0]))
    assert np.allclose(voxels_of(ours).numpy().T, real, atol=1e-6) and other.max() != real.max()
    assert Grid.of(ours).affine[:3, 3] == pytest.approx([-axes[2][0], -axes[1][0], axes[0][0]])
    assert np.average(axes[2], weights=real.sum((0, 1))) == pytest.approx(-40, abs=2)


def test_two_rt_doses_in_other_layouts_and_scales_give_a_known_difference(written, tmp_path):
    dose = pydicom.dcmread(written / "real_dose.dcm")
    kept = [
        n for n in reversed(range(dose.NumberOfFrames)) if n != dose.NumberOfFrames // 2
    ]  # from the head, and uneven
    heights_mm = [dose.ImagePositionPatient[2] + dose.GridFrameOffsetVector[n] for n in kept]
    dose.PixelData, dose.NumberOfFrames = dose.pixel_array[kept].tobytes(), len(kept)
    dose.ImagePositionPatient[2], dose.GridFrameOffsetVector = heights_mm[0], heights_mm
    dose.DoseGridScaling = f"{1.03 * dose.DoseGridScaling:.6e}"
    dose.save_as(tmp_path / "other.dcm")
    result = synthct.compare_rt_doses(written / "real_dose.dcm", tmp_path / "other.dcm", tmp_path / "out")
    assert result["target_mean_difference_percent"] == pytest.approx(3, abs=0.05)
    assert (tmp_path / "out/dvh.csv").read_text().count("(synthetic)") == 2
    for tag, value, cause in (("FrameOfReferenceUID", "1.2.3", "frame of reference"), ("DoseUnits", "GY", "DoseUnits")):
        dose.update({tag: value})
        dose.save_as(tmp_path / "other.dcm")
        with pytest.raises(synthct.Refusal, match=cause):
            synthct.compare_rt_doses(written / "real_dose.dcm", tmp_path / "other.dcm", tmp_path / "no")


def test_a_real_wedged_plan_gives_the_dose_that_its_archive_holds(archive):
    """On 5 mm voxels, which are the archive's own."""
    folder = archive("lung_plan")
    theirs = dose_of(pydicom.dcmread(folder / "RTDOSE_0000.dcm"))
    grid = Grid.centred(theirs.shape[1:], [5] * 3, Grid.of(theirs).corners_mm().mean(0))
    theirs, hu = (voxels_of(resample(v, grid, low)) for v, low in ((theirs, 0), (synthct.read_volume(folder), -1000)))
    planned, errors = pydicom.dcmread(folder / "RTPLAN_0000.dcm"), {}
    is_high, is_scored = theirs > 0.9 * theirs.max(), (hu > -950) & (theirs > 0.1 * theirs.max())
    for orientation in (0, 180):
        for beam in planned.BeamSequence[:3]:
            beam.WedgeSequence[0].WedgeOrientation = orientation
        (ours,) = compute_doses([1 + hu.clamp_min(-1000) / 1000], grid, beams := read_beams(planned))
        errors[orientation] = (ours / ours[is_high].mean() - theirs / theirs[is_high].mean())[is_scored].abs().mean()
    assert [beam.wedge_share_is_assumed for beam in beams] == [True] * 3 + [False] * 2
    assert errors[0] < 0.05 and errors[0] < 0.7 * errors[180]  # 0 is the plan's own
