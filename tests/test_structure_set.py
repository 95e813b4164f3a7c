"""The RT Structure Set that goes with a CT from an MR."""

import numpy as np
import pydicom
import pytest
import shapely
import SimpleITK as sitk
from hypothesis import given, settings
from hypothesis import strategies as st
from pymedphys._dicom.structure import pull_structure
from scipy import ndimage
from skimage.measure import points_in_poly

import synthct
from helpers import OBLIQUE, dicom_errors, itk_series, make_series, marked_body, save
from synthct.core.outlines import traced


@settings(max_examples=30, derandomize=True, deadline=None)
@given(st.integers(0, 2**32 - 1), st.floats(0.2, 0.9))
def test_traced_rings_enclose_the_mask_and_nothing_else(seed, share):
    mask = np.random.default_rng(seed).random((17, 11)) < share
    centres = np.argwhere(np.ones_like(mask)) + np.array([1e-3, 2.3e-3])  # off the keyholes' channels
    enclosed = sum(points_in_poly(centres, ring).astype(int) for ring in traced(mask))
    assert np.array_equal(enclosed.reshape(mask.shape), mask)


def test_a_hole_is_reached_through_a_keyhole():
    mask = np.ones((9, 7), bool)
    mask[2:5, 2:4] = False
    (ring,) = traced(mask)
    assert shapely.Polygon(ring).area == pytest.approx(mask.sum())


def hollow_body(points_lps_mm):
    return marked_body(points_lps_mm) * (np.linalg.norm(points_lps_mm - (8, -32, 12), axis=-1) > 9)


@pytest.fixture(scope="module")
def out(tmp_path_factory, echo):
    root = tmp_path_factory.mktemp("structures")
    mr = save(make_series(OBLIQUE, shape=(40, 60, 50), values=hollow_body, PatientName="Müller^Jörg"), root / "mr")
    synthct.run(mr, root / "out", bundle=echo)
    return root / "out"


def read_mask(name, out):
    """By pymedphys, SimpleITK and scikit-image."""
    ct, drawn = itk_series(out / "ct"), pull_structure(name, pydicom.dcmread(out / "structures.dcm"))
    mask = np.zeros(ct.GetSize()[::-1], bool)
    centres = np.argwhere(~mask[0])[:, ::-1] + np.array([1e-3, 2.3e-3])
    for contour in zip(*drawn, strict=True):
        points = np.array([ct.TransformPhysicalPointToContinuousIndex(p) for p in np.transpose(contour).tolist()])
        assert points[:, 2] == pytest.approx(round(points[0, 2]), abs=1e-3)
        mask[round(points[0, 2])] |= points_in_poly(centres, points[:, :2]).reshape(mask.shape[1:])
    return mask


def test_other_libraries_find_the_cts_outline_bone_and_air(out):
    hu = sitk.GetArrayFromImage(itk_series(out / "ct"))
    body = np.stack([ndimage.binary_fill_holes(axial > -500) for axial in hu])
    for name, expected in {"BODY": body, "BONE": hu > 200, "AIR": body & (hu <= -500)}.items():
        assert expected.sum() > 50 and (read_mask(name, out) ^ expected).sum() <= 0.01 * expected.sum()


def test_it_is_valid_and_refers_to_the_ct(out):
    assert dicom_errors(out / "structures.dcm") == []
    structures, images = pydicom.dcmread(out / "structures.dcm"), list(map(pydicom.dcmread, (out / "ct").iterdir()))
    assert dicom_errors(*out.parent.rglob("*.dcm"), tool="dcentvfy") == []
    heights_mm = {image.SOPInstanceUID: image.ImagePositionPatient[2] for image in images}
    for contour in structures.ROIContourSequence[0].ContourSequence:
        assert heights_mm[contour.ContourImageSequence[0].ReferencedSOPInstanceUID] == contour.ContourData[2]
    assert structures.PatientName == "Müller^Jörg" and structures.FrameOfReferenceUID == images[0].FrameOfReferenceUID


def test_dose_reads_it(out, tmp_path):
    found = synthct.compare_dose(out / "ct", out / "ct", tmp_path, structures=out / "structures.dcm", target="BODY")
    body_ml = read_mask("BODY", out).sum() * np.prod(itk_series(out / "ct").GetSpacing()) / 1000
    assert found["structures"]["BODY"]["volume_ml"] == pytest.approx(body_ml, rel=0.02)
    assert found["structures"].keys() >= {"BONE", "AIR"}


def test_all_of_a_forced_ct_is_unreliable(mr_dir, tmp_path):
    assert synthct.run(mr_dir, tmp_path, bundle="mr_to_ct_head", force=True)["check"]["overridden"]
    assert read_mask("BODY", tmp_path).any()
    assert np.array_equal(read_mask("UNRELIABLE", tmp_path), read_mask("BODY", tmp_path))
