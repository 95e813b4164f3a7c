"""What is measured in a chest, and radiographs within borders and screenshots."""

import highdicom
import numpy as np
import pytest
import SimpleITK as sitk
import torch
from PIL import Image, ImageDraw, ImageOps

import synthct
from helpers import cli, dicom_errors, prepare_files, status_of, voxels
from synthct.bundle.values import LEFT, RIGHT
from synthct.core.grid import Grid
from synthct.phantoms.shapes import Ellipsoid, paint
from synthct.xray.lungs import lung_labels, volumes_ml
from synthct.xray.passes import fill_between
from synthct.xray.radiographs.histogram import without_labels
from test_films import bundle, pair, pictures  # noqa: F401


def test_two_lungs_that_cross_the_midline_keep_their_sides_and_volumes():
    grid = Grid.centred((120, 84, 90), (2.5, 2.5, 2.5))
    left, right = ((-62, 36, 0), (70, 28, 80)), ((58, -36, 10), (72, 30, 90))
    parts = [((0, 0, 0), (148, 100, 400), 0), (*left, -800), (*right, -800), ((-60, -50, -80), (20, 15, 15), -1000)]
    labels = lung_labels(paint(grid, [Ellipsoid(*shape, hu=hu, t1=0) for *shape, hu in parts], "hu", -1000.0))
    found, (left_ml, right_ml) = (
        volumes_ml(labels, grid),
        (np.prod(radii) * 4 / 3000 * np.pi for _, radii in (left, right)),
    )
    assert found == pytest.approx({"left": left_ml, "right": right_ml, "total": left_ml + right_ml}, rel=0.03)
    assert RIGHT not in labels[:, 43:] and LEFT not in labels[:, :42]


def test_drrs_give_the_lungs_as_a_segmentation_and_in_litres(views_dir, chests, tmp_path):
    status = synthct.run(views_dir, tmp_path)
    assert dicom_errors(tmp_path / "lungs.dcm") == []
    segmentation = highdicom.seg.segread(tmp_path / "lungs.dcm")
    assert [segment.SegmentLabel for segment in segmentation.SegmentSequence] == ["Left lung", "Right lung"]
    volume = segmentation.get_volume(combine_segments=True)
    left_mm, right_mm = (volume.map_indices_to_reference(np.argwhere(volume.array == side)) for side in (1, 2))
    assert left_mm[:, 0].mean() > -30 > right_mm[:, 0].mean()
    assert len(left_mm) * 2.5**3 / 1000 == pytest.approx(status["left_lung_volume_ml"], rel=0.01)
    ct = synthct.read_volume(chests / "one/ct.nii.gz")
    low_ml, high_ml = status["lung_volume_interval_ml"]
    assert low_ml < status["lung_volume_ml"] < high_ml
    assert status["lung_volume_ml"] == pytest.approx(volumes_ml(lung_labels(ct), Grid.of(ct))["total"], rel=0.1)


def test_pictures_give_litres_only_with_their_pixel_size(pair, tmp_path):  # noqa: F811
    files = pictures(tmp_path, pair)
    assert "lung_volume_ml" not in synthct.run(files, tmp_path / "assumed")
    assert set(np.unique(voxels(tmp_path / "assumed/lungs.nii.gz"))) == {0, 1, 2}
    assert cli("run", *files, "-o", tmp_path / "stated", "--pixel-mm", 0.58, 0.55) == 0
    status = status_of(tmp_path / "stated")
    mask_ml = (sitk.GetArrayFromImage(sitk.ReadImage(tmp_path / "stated/lungs.nii.gz")) > 0).sum() * 2.5**3 / 1000
    assert status["scale_is_assumed"] is False and status["lung_volume_ml"] == pytest.approx(mask_ml, rel=0.02)
    for wrong in (0, [1, 1, 1], 139, "0.5"):
        with pytest.raises(synthct.Refusal, match="--pixel-mm takes"):
            synthct.run(files, tmp_path / "no", pixel_mm=wrong)


def in_a_viewer(picture):
    screen = Image.new("L", (1500, 900), 30)
    screen.paste(picture, (600, 120))
    screen.paste(picture.resize((150, 150)), (30, 200))
    draw = ImageDraw.Draw(screen)
    draw.rectangle((0, 0, 1500, 50), 220)
    draw.text((300, 80), "Series 1\nImage 1 of 2", 255, font_size=30)
    return screen


@pytest.mark.parametrize("framed", [in_a_viewer, lambda picture: ImageOps.expand(picture, (90, 30, 40, 70), 255)])
def test_a_frame_makes_no_difference(bundle, pair, tmp_path, framed):  # noqa: F811
    plain = prepare_files(bundle, pictures(tmp_path / "plain", pair))
    found = prepare_files(bundle, pictures(tmp_path / "framed", [framed(Image.fromarray(view)) for view in pair]))
    assert bundle.check(found).problem is None and 100 * (found.image - plain.image)[::2].abs().mean() < 1.5


def test_a_label_in_the_air_goes_and_a_shadow_in_a_burnt_out_lung_stays():
    thickness_mm = torch.zeros(60, 50)
    thickness_mm[5:40], thickness_mm[10:25, 10:40] = 200, 20
    thickness_mm[15:18, 20:23] = 150
    labelled = thickness_mm.clone()
    labelled[48:56, 38:46] = 180
    assert torch.equal(without_labels(labelled), thickness_mm)


def test_a_ct_whose_projections_do_not_fit_is_refused(pair, tmp_path, monkeypatch):  # noqa: F811
    def noise(self, grid, passes, skips_slices):
        return torch.rand(1, *grid.shape)

    monkeypatch.setattr("synthct.xray.passes.Decoder.__call__", noise)
    assert cli("run", *pictures(tmp_path, pair), "-o", tmp_path / "out") == 2
    assert (
        "no chest fits both views" in status_of(tmp_path / "out")["reason"]
        and not (tmp_path / "out/ct.nii.gz").exists()
    )


@pytest.mark.parametrize(("count", "first"), [(6, 0), (6, 1), (7, 0), (7, 1)])
def test_skipped_slices_are_interpolated(count, first):
    known = np.arange(first, count, 2)
    slices = torch.full((count,), torch.nan)
    slices[known] = torch.tensor(known**2.0).float()
    fill_between(slices, first)
    assert slices.numpy() == pytest.approx(np.interp(range(count), known, known**2))
