"""Real radiographs. The DICOM here is written with plain pydicom."""

import json

import numpy as np
import pydicom
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageOps
from pydicom.dataset import Dataset, FileMetaDataset
from pydicom.uid import DigitalXRayImageStorageForPresentation, ExplicitVRLittleEndian, generate_uid
from skimage import data

import synthct
from helpers import BRIEFLY, cli, dicom_errors, overlay, prepare_files, save, status_of, stored_bundle, voxels
from synthct.bundle.catalogue import find_bundle
from synthct.xray.geometry import project
from synthct.xray.radiographs.histogram import usual_thickness
from synthct.xray.radiographs.locator import Detection
from synthct.xray.radiographs.placing import placed
from synthct.xray.radiographs.radiograph import Radiograph, view_named

STUDY = generate_uid()


@pytest.fixture(scope="module")
def bundle():
    return synthct.Bundle("xray_to_ct_chest")


@pytest.fixture(scope="module")
def pair(shared):
    return [np.array(Image.open(shared / f"radiographs/p117_d0_{view}.jpg")) for view in ("PA", "L")]


def dx(pixels, photometric="MONOCHROME2", bits=12, **tags):
    image = Dataset()
    image.file_meta = FileMetaDataset()
    image.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
    image.set_pixel_data(np.ascontiguousarray(pixels), photometric, bits)
    image.update({"SOPClassUID": DigitalXRayImageStorageForPresentation, "Modality": "DX", "PatientID": "ID-4711"})
    image.update({"StudyInstanceUID": STUDY, "SeriesInstanceUID": generate_uid(), **tags})
    return image


def pictures(folder, images, names=("a.png", "b.png")):
    folder.mkdir(exist_ok=True)
    for name, image in zip(names, images, strict=True):
        (image if isinstance(image, Image.Image) else Image.fromarray(image)).save(folder / name)
    return [folder / name for name in names]


def prepare(bundle, paths, views=None):
    return prepare_files(bundle, paths, views=views)


def twelve_bits(pixels):
    return pixels.astype(np.uint16) * 16


def through_a_table(pixels):
    table = Dataset()
    table.add_new("LUTDescriptor", "US", [4096, 0, 8])
    table.add_new("LUTData", "US", (np.arange(4096) // 16 * 5 % 256).tolist())
    return dx(twelve_bits(pixels * np.uint16(205) % 256), VOILUTSequence=[table])  # 5 * 205 is 1 modulo 256


EXPORTS = {
    "the other order": lambda f, pa, lat: pictures(f, [lat, pa]),
    "16-bit PNG": lambda f, pa, lat: pictures(f, [twelve_bits(pa), twelve_bits(lat)]),
    "colour": lambda f, pa, lat: pictures(f, [Image.fromarray(pa).convert("RGBA"), Image.fromarray(lat).convert("P")]),
    "bone dark": lambda f, pa, lat: pictures(f, [255 - pa, lat]),
    "a folder": lambda f, pa, lat: [pictures(f, [pa, lat], ("Chest PA.PNG", "chest_lat.png"))[0].parent],
    "a lookup table": lambda f, pa, lat: [save([through_a_table(pa), through_a_table(lat)], f)],
    "RGB DICOM": lambda f, pa, lat: [save([dx(np.dstack([v] * 3), "RGB", 8) for v in (pa, lat)], f)],
    "turned, and tagged so": lambda f, pa, lat: [
        save(
            [
                dx(pa[:, ::-1].T, bits=8, PatientOrientation=["F", "R"]),
                dx(lat[::-1], bits=8, PatientOrientation=["P", "H"]),
            ],
            f,
        )
    ],
}


@pytest.mark.parametrize("export", EXPORTS)
def test_every_export_of_a_pair_is_prepared_alike(bundle, pair, tmp_path, export):
    plain, other = (
        prepare(bundle, pictures(tmp_path / "plain", pair)),
        prepare(bundle, EXPORTS[export](tmp_path / "x", *pair)),
    )
    assert (plain.image - other.image).abs().mean() < 0.002 and not other.placement.review.problems


def test_a_mirrored_lateral_and_monochrome1_give_the_same_ct(pair, tmp_path):
    pa, lateral = pair
    inverse = [dx(4095 - twelve_bits(pixels), "MONOCHROME1", FrameOfReferenceUID="1.2.3") for pixels in pair]
    assert cli("run", *pictures(tmp_path / "in", pair), "-o", tmp_path / "plain") == 0
    assert cli("run", *pictures(tmp_path / "in", [pa, lateral[:, ::-1]]), "-o", tmp_path / "mirrored") == 0
    assert cli("run", save(inverse, tmp_path / "dx"), "-o", tmp_path / "inverse") == 0
    hu = voxels(tmp_path / "plain/ct.nii.gz")  # z, y, x, towards the head, the front and the right
    assert np.abs(voxels(tmp_path / "mirrored/ct.nii.gz") - hu).mean() < 3
    assert np.abs(voxels(tmp_path / "inverse/ct")[:, ::-1, ::-1] - hu).mean() < 3

    right, left = hu[64:84, 48:72, 82:100], hu[64:84, 48:72, 28:46]
    assert np.median(right) < -600 and np.median(left) < -600
    assert hu[38:50, 70:90, 38:54].mean() > hu[38:50, 70:90, 74:90].mean() + 100  # the heart
    assert hu[50:80, 25:50, 58:70].max(axis=1).mean() > 100  # the spine
    status, image = status_of(tmp_path / "inverse"), pydicom.dcmread(tmp_path / "inverse/ct/0001.dcm")
    assert (
        status["scale_is_assumed"] and not status["densities_are_measured"] and status["projection_correlation"] > 0.8
    )
    assert "scale is assumed" in image.ImageComments and image.FrameOfReferenceUID != "1.2.3"
    assert dicom_errors(tmp_path / "inverse/ct/0001.dcm") == []
    assert "beside the CT&#x27;s projections" in (tmp_path / "plain/report.html").read_text()


def test_tags_give_the_scale_and_tell_ap_from_pa(bundle, pair, tmp_path):
    room = {"ImagerPixelSpacing": [0.9, 0.9], "DistanceSourceToDetector": 1500, "DistanceSourceToPatient": 1250}
    images = [dx(pixels, bits=8, ViewPosition=view, **room) for pixels, view in zip(pair, ("AP", "RL"), strict=True)]
    prepared = prepare(bundle, [save(images, tmp_path)])
    assert prepared.exam.image[0].pixel_mm == pytest.approx(0.75)
    assert [view.source_mm.round().tolist() for view in prepared.placement.views] == [[0, 1250, 0], [-1250, 0, 0]]
    assert not prepared.placement.review.scale_is_assumed and not prepared.placement.review.notes
    stated = prepare(bundle, pictures(tmp_path / "png", pair[::-1]), ["lateral", "AP"])
    assert stated.placement.views[0].source_mm[1] > 0


@given(st.sampled_from([0, 90, 180, 270]), st.integers(20, 70), st.integers(20, 40))
def test_a_placed_film_has_the_lungs_centre_on_the_isocentre(degrees, column, row):
    grey = torch.zeros(90, 60)
    grey[column, row] = 1
    seen = Detection(np.zeros(5), np.array([column - 44.5, row - 29.5]), np.ones(2))
    radiograph = placed(Radiograph(grey), seen, degrees, 1.7, degrees > 90)
    place = project(torch.zeros(3), radiograph.view.matrix()).flip(0)
    assert radiograph.water_mm[*((place + 1) / 2 * torch.tensor(grey.shape)).long()] == 1


def test_levelling_undoes_a_contrast_curve():
    torch.manual_seed(0)
    grey, seen = torch.rand(160, 160), torch.ones(160, 160, dtype=torch.bool)
    assert (usual_thickness(grey, seen, 0) - usual_thickness(7 + 900 * grey**1.6, seen, 0)).abs().mean() < 2


def test_views_are_read_from_names():
    names = {"p1_d0_PA": "PA", "chest-ap": "AP", "p1_L": "lateral", "Right Lat": "right lateral", "frontal_pa": "PA"}
    names |= dict.fromkeys(["image1", "patient", "pa_and_lateral", "L Smith 3 chest"])
    assert {name: view_named(name) for name in names} == names


def test_what_is_no_chest_pair_is_refused(pair, shared, tmp_path):
    pa, lateral = pair
    mr = voxels(shared / "brain/val/1BA032_sagittal/mr.nii.gz").squeeze()[::-1]
    noise = np.random.default_rng(0).integers(0, 255, (300, 200), np.uint8)
    wrong = [
        ([data.astronaut(), data.camera()], "does not look like a chest"),
        ([pa, np.uint8(255 * mr / mr.max())], "lateral view does not look like a chest"),
        ([noise, lateral], "frontal view does not look like a chest"),
        ([pa, 0 * lateral], "blank"),
        ([pa, pa], "looks like a frontal"),
        ([np.rot90(pa), lateral], "on its side"),
        ([pa[:40], lateral], "at least 64"),
    ]
    for images, cause in wrong:
        assert cli("run", *pictures(tmp_path / "in", images), "-o", tmp_path / "out") == 2
        assert cause in status_of(tmp_path / "out")["reason"] and not (tmp_path / "out/ct.nii.gz").exists()
    assert cli("run", *pictures(tmp_path / "in", pair, ("x_lat.png", "x_pa.png")), "-o", tmp_path / "out") == 2
    paths = pictures(tmp_path / "in", pair)
    paths[0].write_bytes(paths[0].read_bytes()[:900])
    assert cli("run", *paths, "-o", tmp_path / "out") == 2 and "damaged" in status_of(tmp_path / "out")["reason"]
    assert cli("run", paths[1], "-o", tmp_path / "out") == 2 and "has 1" in status_of(tmp_path / "out")["reason"]


def test_a_photograph_turned_by_its_exif_tag_is_read_upright(bundle, pair, tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    paths = pictures(tmp_path, pair)
    Image.fromarray(np.rot90(pair[0])).save(paths[0], exif=exif)
    assert ImageOps.exif_transpose(Image.open(paths[0])).size == pair[0].shape[::-1]
    assert not prepare(bundle, paths).placement.review.problems


def test_a_drr_whose_levels_were_edited_is_not_taken_as_thickness(shared, tmp_path):
    synthct.drr(shared / "chest/val/R01-001/ct.nii.gz", tmp_path / "in")
    for path in (tmp_path / "in").iterdir():
        image = pydicom.dcmread(path)
        image.PixelData = (20_000 * (image.pixel_array / image.pixel_array.max()) ** 0.6).astype("<u2").tobytes()
        image.save_as(path)
    assert not synthct.run(tmp_path / "in", tmp_path / "out")["densities_are_measured"]


def test_an_rt_image_keeps_its_sides_when_tags_are_lost_or_the_lateral_is_shifted(bundle, shared, tmp_path):
    synthct.drr(shared / "chest/val/R01-001/ct.nii.gz", tmp_path / "in")
    pa, lateral = (pydicom.dcmread(tmp_path / f"in/{name}.dcm") for name in ("pa", "lateral"))
    pa.RescaleType = lateral.RescaleType = "US"
    expected = prepare(bundle, [save([pa, lateral], tmp_path / "plain")]).image[:, 30:130, 30:130]
    lateral.RTImagePosition[0] += 50
    moved = prepare(bundle, [save([pa, lateral], tmp_path / "moved")])
    del pa.IsocenterPosition, pa.PatientOrientation
    for prepared in (moved, prepare(bundle, [save([pa, lateral], tmp_path / "bare")])):
        found = prepared.image[:, 30:130, 30:130]
        assert (found - expected).abs().mean() < 0.6 * (found.flip(1) - expected).abs().mean()
        assert (found[0] - expected[0]).abs().mean() < 0.7 * (found[0].flip(0) - expected[0]).abs().mean()


def test_a_bundle_stored_without_a_locator_still_takes_drrs_only(views_dir, tmp_path):
    config_file = stored_bundle("xray_to_ct_chest", tmp_path / "old") / "configs/inference.json"
    config = json.loads(config_file.read_text())
    for section, keys in {"preprocessing": ["locator"], "inferer": ["translator", "real2sim", "quality"]}.items():
        config[section] = {key: value for key, value in config[section].items() if key not in keys}
    config_file.write_text(
        json.dumps({k: v for k, v in config.items() if k not in ("check", "uncertainty", "locator")})
    )
    assert synthct.run(views_dir, tmp_path / "out", bundle=tmp_path / "old")["outputs"] == [
        "ct",
        "preview.png",
        "report.html",
    ]
    with pytest.raises(synthct.Refusal, match="only learnt from DRRs"):
        synthct.run(pictures(tmp_path / "in", [data.camera()] * 2), tmp_path / "no", bundle=tmp_path / "old")


@pytest.mark.parametrize("part", ["locator", "real2sim", "refiner"])
def test_training_a_part_changes_that_part_alone(chests, pair, tmp_path, part):
    brief = overlay(tmp_path / "brief.json", {**BRIEFLY, "settings#pool_size": 1})
    real = (
        pictures(tmp_path / "real", pair, ("one_pa.png", "one_lateral.png"))[0].parent if part == "real2sim" else None
    )
    synthct.train(
        "xray_to_ct_chest",
        chests,
        tmp_path / "new",
        overlays=[part, *["refiner_recipe"] * (part == "refiner"), brief],
        radiograph_dir=real,
    )
    for old in (find_bundle("xray_to_ct_chest") / "models").iterdir():
        before, after = (torch.load(path, weights_only=True) for path in (old, tmp_path / "new/models" / old.name))
        assert all(torch.equal(before[key], after[key]) for key in before) == (old.stem != part)
