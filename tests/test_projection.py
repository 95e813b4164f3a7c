import functools
import shutil

import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
import torch
from hypothesis import given
from hypothesis import strategies as st
from nanodrr import drr
from nanodrr.data import Subject
from torchio import ScalarImage

import synthct
from helpers import cli, dicom_errors, itk_series, status_of
from synthct import Bundle, read_volume, write_volume
from synthct.components import ProjectionObjective, RandomChest, chest_training_array
from synthct.core.grid import Grid, voxels_of
from synthct.phantoms.chest import chest_ct
from synthct.phantoms.shapes import phantom_patient
from synthct.workflows.drr import PAIR, exposures
from synthct.xray.anatomy import find_chest
from synthct.xray.consistency import ProjectionMatch
from synthct.xray.drr import SetUp
from synthct.xray.geometry import View
from synthct.xray.preprocess import PlaceRadiographs, RebinToIsocentre
from synthct.xray.radiographs.dicom import read_radiographs
from synthct.xray.radiographs.rt_image import write_radiographs
from synthct.xray.render import render, to_density

ROOM = {"source_to_isocentre_mm": 700, "source_to_detector_mm": 949}
GRID = Grid.centred((60, 50, 70), (4.0, 5.0, 3.5))


def bead(grid, centre_mm):
    return (-((grid.points_mm() - torch.tensor(centre_mm)) ** 2).sum(-1) / 50).exp().float()


@pytest.mark.parametrize("degrees", [180, 270, 20])
def test_a_water_cube_projects_as_its_closed_form(degrees):
    view = View.of_gantry(degrees, **ROOM, shape=(40, 30), pixel_mm=(5, 6), offset_mm=(9, -4))
    grid = Grid.centred((110, 90, 130), (2.0, 2.5, 1.6))
    density = (grid.points_mm().abs() < 80).all(-1).float()
    rays = view.detector.points_mm()[:, :, 0].double().numpy() - view.source_mm
    crossings = (np.array([-80, 80])[:, None, None, None] - view.source_mm) / rays
    chord_mm = (crossings.max(0).min(-1) - crossings.min(0).max(-1)) * np.linalg.norm(rays, axis=-1)
    through = chord_mm > 158  # not at an edge, where voxels blur it
    assert through.sum() > 300
    assert render(density, grid, view).numpy()[through] == pytest.approx(chord_mm[through], rel=0.01)


def test_the_renderer_matches_nanodrr():
    grid = Grid.centred((70, 56, 60), (5.0, 5.0, 5.0))
    density = to_density(voxels_of(chest_ct(grid)))
    density = torch.nn.functional.pad(density[1:-1, 1:-1, 1:-1], [1] * 6)
    subject = Subject.from_images(ScalarImage(tensor=density[None], affine=grid.affine), convert_to_mu=False)
    for view in (SetUp(pixels=48).view(degrees) for degrees in (180, 270)):
        pixels_mm = view.detector.points_mm().view(1, -1, 3)
        source_mm = torch.tensor(view.source_mm, dtype=torch.float32).view(1, 1, 3)
        theirs = drr.render(
            subject, torch.eye(3)[None], torch.eye(4)[None], torch.tensor([949.0]), 48, 48, src=source_mm, tgt=pixels_mm
        )
        assert (render(density, grid, view) - theirs[0, 0]).abs().sum() / theirs.sum() < 0.005


@given(st.tuples(*[st.integers(-90, 90)] * 3), st.integers(550, 2000))
def test_a_bead_falls_where_similar_triangles_and_the_network_put_it(tmp_path_factory, centre_mm, source_mm):
    isocentre_mm, folder = np.array([12.0, -200, 640]), tmp_path_factory.mktemp("bead")
    ct = GRID.shifted(isocentre_mm).holding(8000 * bead(GRID, centre_mm) - 1000)
    room = SetUp(source_mm, source_mm + 250, 500, 200)
    made = exposures(ct, isocentre_mm, "HFS", PAIR, room)
    write_radiographs(made, room, isocentre_mm, "HFS", phantom_patient("CHEST"), [], folder)
    right, front, up = centre_mm
    # From behind, the patient's right is on the right; from the right, their front is.
    for name, across, depth in (("pa", right, source_mm + front), ("lateral", front, source_mm - right)):
        pixels = pydicom.dcmread(folder / f"{name}.dcm").pixel_array
        found = (np.indices(pixels.shape) * pixels).sum((1, 2)) / pixels.sum()
        assert found == pytest.approx(99.5 + np.array([-up, across]) * (source_mm + 250) / depth / 2.5, abs=0.15)

    bundle = chest_bundle()
    placed = PlaceRadiographs()({"image": read_radiographs([pydicom.dcmread(p) for p in folder.iterdir()])})
    prepared = RebinToIsocentre(160, 2.5)(placed)
    places = torch.stack(torch.meshgrid(torch.arange(160.0), torch.arange(160.0), indexing="ij"))
    for image, view in zip(prepared["image"][::2], prepared["placement"].views, strict=True):
        point_mm = torch.tensor(centre_mm).float().view(1, 1, 1, 1, 3)
        sampled = bundle.component("network").sample([places[None]], view.matrix()[None], point_mm).flatten()
        assert sampled == pytest.approx((places * image).sum((1, 2)) / image.sum(), abs=0.15)


@functools.cache
def chest_bundle():
    return Bundle("xray_to_ct_chest")


def test_matching_brings_a_volume_nearer_the_truth():
    truth = bead(GRID, (0, 0, 0)) ** 0.02 + bead(GRID, (30, -20, 10)) ** 0.2
    truth *= truth > 0.1
    views = [SetUp().view(degrees).through_isocentre(80, 4) for degrees in (180, 270)]
    water_mm, guess = torch.stack([render(truth, GRID, view) for view in views]), 0.8 * truth
    match = ProjectionMatch(guess, GRID, views, water_mm, torch.ones_like(water_mm))
    refined = match.refine(guess, guess, 2)
    assert match.mismatch_percent(guess) == pytest.approx(20, abs=0.01) and match.mismatch_percent(refined) < 1
    assert (refined - truth).abs().mean() < (guess - truth).abs().mean() / 5


def test_the_couch_is_removed_and_the_isocentre_is_between_the_lungs(chests, views_dir):
    chest = find_chest(read_volume(chests / "one/ct.nii.gz"))
    assert (voxels_of(chest.ct)[:, 8:10] == -1000).all()
    assert pydicom.dcmread(views_dir / "pa.dcm").IsocenterPosition == pytest.approx([-30, 170, 905], abs=12)
    assert dicom_errors(views_dir / "pa.dcm") == dicom_errors(views_dir / "lateral.dcm") == []


def test_the_reconstruction_and_a_region_land_on_the_ct(chests, views_dir, tmp_path):
    real = sitk.ReadImage(chests / "one/ct.nii.gz", sitk.sitkFloat32)
    for name, options, spacing_mm in (("whole", [], 2.5), ("region", ["--region", 10, 150, 880, 160], 1.25)):
        assert cli("run", views_dir, "-o", tmp_path / name, *options) == 0
        ct = itk_series(tmp_path / name / "ct")
        assert ct.GetSize() == (128,) * 3 and ct.GetSpacing() == pytest.approx([spacing_mm] * 3)
        hu, expected = (
            sitk.GetArrayFromImage(ct),
            sitk.GetArrayFromImage(sitk.Resample(real, ct, defaultPixelValue=-1000)),
        )
        error = np.abs(hu - expected).mean()
        assert error < 130 and error < 0.8 * np.abs(hu[..., ::-1] - expected).mean()
    status = status_of(tmp_path / "whole")
    assert status["projection_mismatch_percent"] < status["projection_mismatch_before_percent"] / 2
    assert dicom_errors(tmp_path / "whole/ct/0064.dcm") == []


def edited(path, **tags):
    image = pydicom.dcmread(path)
    image.update(tags)
    image.save_as(path)


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda lateral: lateral.unlink(), "has 1 frontal"),
        (lambda lateral: edited(lateral, GantryAngle=0, PatientOrientation=None), "has 2 frontal"),
        (lambda lateral: edited(lateral, GantryAngle=250), "20° oblique"),
        (lambda lateral: edited(lateral, PatientID="other"), "2 patients"),
        (lambda lateral: edited(lateral, IsocenterPosition=[0, 0, 0]), "isocentres"),
        (lambda lateral: edited(lateral, RTImageSID=None), "RTImageSID"),
        (lambda lateral: edited(lateral, PixelData=bytes(256 * 256 * 2)), "shows no chest"),
    ],
)
def test_a_wrong_pair_is_refused_with_its_cause(views_dir, tmp_path, spoil, cause):
    spoil(shutil.copytree(views_dir, tmp_path / "in") / "lateral.dcm")
    assert cli("run", tmp_path / "in", "-o", tmp_path / "out") == 2
    assert cause in status_of(tmp_path / "out")["reason"] and not (tmp_path / "out/ct").exists()


def test_views_of_two_volume_files_are_not_one_patient(views_dir, tmp_path):
    write_volume(chest_ct(Grid.centred((70, 56, 60), (5.0, 5.0, 5.0))), tmp_path / "other.nii")
    assert cli("drr", tmp_path / "other.nii", "-o", tmp_path / "other") == 0
    assert cli("run", views_dir / "pa.dcm", tmp_path / "other/lateral.dcm", "-o", tmp_path / "out") == 2
    assert "2 patients" in status_of(tmp_path / "out")["reason"]


def test_drr_of_dicom_keeps_the_patient_and_frame(archive, tmp_path):
    assert (
        cli(
            "drr",
            archive("lung_plan"),
            "-o",
            tmp_path,
            "--source-to-isocentre-mm",
            1000,
            "--source-to-detector-mm",
            1500,
        )
        == 0
    )
    image = pydicom.dcmread(tmp_path / "pa.dcm")
    source = pydicom.dcmread(sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(archive("lung_plan")))[0])
    assert (image.PatientID, image.FrameOfReferenceUID) == (source.PatientID, source.FrameOfReferenceUID)
    assert (image.RadiationMachineSAD, image.RTImageSID) == (1000, 1500) and dicom_errors(tmp_path / "pa.dcm") == []


def test_drr_refuses_a_ct_without_lungs(pairs, tmp_path, capsys):
    assert cli("drr", pairs / "p0_axial/ct.nii.gz", "-o", tmp_path) == 2
    assert "No lungs" in capsys.readouterr().err and not any(tmp_path.iterdir())


@pytest.mark.parametrize(("shift_mm", "is_cut"), [(0, False), (60, True)])
def test_where_a_cts_field_cuts_the_body_nothing_is_learnt(tmp_path, shift_mm, is_cut):
    grid = Grid.centred((150, 150, 100), (2.5, 2.5, 2.5), (-shift_mm, 0, 0))
    synthct.write_volume(chest_ct(grid), tmp_path / "ct.nii")
    array = chest_training_array(tmp_path)
    unknown = (array[0] < 0).nonzero()[:, 0]
    assert len(unknown) > 0 if is_cut else len(unknown) == 0
    if is_cut:  # on the right, and still so in a new patient
        assert unknown.min() > 0.7 * array.shape[1] and (RandomChest()(array.numpy()) < 0).sum() > 0.4 * len(unknown)
        label = array[0, None, None, :, :, 96]
        batch = {"image": None, "matrices": None, "points": None, "label": label}
        assert ProjectionObjective()(lambda *_: label.clamp_max(2.5).where(label >= 0, 1), batch) == 0
