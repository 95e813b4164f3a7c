import copy
import csv
import json

import numpy as np
import pydicom
import pymedphys
import pytest
import torch
from pydicom.dataset import Dataset
from scipy import ndimage

import synthct
from helpers import cli, read_dicom
from synthct.core.grid import Grid
from synthct.dose.beams import Beam, opening, standard_beams
from synthct.dose.comparison import dose_grid
from synthct.dose.density import read_density_table
from synthct.dose.engine import compute_doses
from synthct.dose.gamma import gamma_pass_percent
from synthct.dose.plan import read_beams
from synthct.dose.structure_set import read_structures, slice_heights_mm
from synthct.dose.structures import Structures, choose_target

CENTRE_MM = np.array([40.0, -25.0, 300.0])
GRID = Grid.centred((76, 60, 24), (2, 2, 2), CENTRE_MM)


def item(**tags):
    dataset = Dataset()
    dataset.update(tags)
    return dataset


def phantom(path, hu=0):
    body = ((GRID.points_mm() - torch.tensor(CENTRE_MM))[..., :2] / torch.tensor([70, 54])).norm(dim=-1) < 1
    synthct.write_volume(GRID.holding(torch.where(body, float(hu), -1000.0)), path)
    return path


def field(x_mm, y_mm):
    x, y = (opening(*torch.tensor(edges).float()) for edges in (x_mm, y_mm))
    return y[:, None] * x


def square(x, y, z, half):
    corners = [[x + i * half, y + j * half, z] for i, j in ((-1, -1), (1, -1), (1, 1), (-1, 1))]
    return item(ContourGeometricType="CLOSED_PLANAR", ContourData=np.ravel(corners).tolist())


def structure_set(name):
    contours = [square(-50, 31, z, half) for z in range(290, 311, 4) for half in (16, 6)]
    return item(
        Modality="RTSTRUCT",
        StructureSetROISequence=[item(ROINumber=4, ROIName=name)],
        ROIContourSequence=[item(ReferencedROINumber=4, ContourSequence=contours)],
    )


def test_a_ct_against_itself_is_exact_and_a_density_error_is_found(tmp_path):
    ct, dense = phantom(tmp_path / "ct.nii"), phantom(tmp_path / "dense.nii", 50)
    assert cli("dose", "--ct", ct, "--sct", ct, "-o", tmp_path / "same") == 0
    same = json.loads((tmp_path / "same/dose.json").read_text())
    assert (same["target_mean_difference_percent"], same["gamma_2_2_pass_percent"]) == (0, 100)
    assert same["structures"]["Sphere"]["volume_ml"] == pytest.approx(4 / 3 * np.pi * 8, rel=0.05)
    # 5% of a 62 mm path is 3.1 mm of water, which takes about 0.35% of a 6 MV beam each.
    result = synthct.compare_dose(ct, dense, tmp_path / "dense")
    assert -1.6 < result["target_mean_difference_percent"] < -0.7 and result["gamma_1_1_pass_percent"] < 99
    (tmp_path / "flat.csv").write_text("-1000,0\n0,1\n100,1")
    flat = synthct.compare_dose(ct, dense, tmp_path / "flat", density_table=tmp_path / "flat.csv")
    assert abs(flat["target_mean_difference_percent"]) < 0.1


@pytest.mark.parametrize(
    ("position", "gantry", "collimator", "source", "offset"),
    [
        ("HFS", 0, 0, (0, 1, 0), (-14, 0, 8)),
        ("HFS", 90, 0, (-1, 0, 0), (0, -14, 8)),
        ("HFS", 0, 90, (0, 1, 0), (8, 0, 14)),
        ("FFS", 90, 0, (1, 0, 0), (0, -14, -8)),
        ("HFP", 0, 0, (0, -1, 0), (14, 0, 8)),
    ],
)
def test_a_field_lands_where_iec_61217_puts_it(position, gantry, collimator, source, offset):
    """The field is 14 mm along the collimator's X and 8 along its Y. Directions are RAS."""
    beam = Beam(gantry, field((8, 20), (3, 13)), CENTRE_MM, collimator, position)
    (dose,) = compute_doses([torch.ones(GRID.shape)], GRID, [beam])
    weights = dose * (dose > 0.3 * dose.max())
    centroid_mm = (GRID.points_mm() * weights[..., None]).sum((0, 1, 2)).numpy() / weights.sum().item() - CENTRE_MM
    upstream_mm = centroid_mm @ source
    assert upstream_mm > 2 and centroid_mm - upstream_mm * np.array(source) == pytest.approx(offset, abs=0.7)


def test_depth_dose_is_that_of_6_mv():
    """TPR 20/10 is the dose at the isocentre under 200 mm of water over that under 100 mm."""
    grid, doses = Grid.centred((41, 61, 41), (5, 5, 5), (0, 100, 0)), []
    for depth_mm in (100, 200):
        water = (grid.points_mm()[..., 1] < depth_mm).float() + 0.5 * (grid.points_mm()[..., 1] == depth_mm)
        doses += [compute_doses([water], grid, [Beam(0, field((-50, 50), (-50, 50)), np.zeros(3))])[0][20, 10, 20]]
    assert doses[1] / doses[0] == pytest.approx(0.67, abs=0.025)


def test_standard_beams_cover_a_slanted_target():
    along = np.linspace(-1, 1, 200)[:, None] * (25, 18, 9) + CENTRE_MM
    (dose,) = compute_doses([torch.ones(GRID.shape)], GRID, standard_beams(along))
    on_target = dose[*((along - GRID.affine[:3, 3]) / 2).round().astype(int).T]
    assert on_target.min() > 0.85 * dose.max()


def test_gamma_agrees_with_pymedphys():
    random = np.random.default_rng(0)
    real, error = (ndimage.gaussian_filter(random.normal(size=(14, 11, 9)), 2) for _ in range(2))
    real = 70 + 6 * real / real.std()
    other, axes = real + 3 * error / error.std(), tuple(2.0 * np.arange(size) for size in real.shape)
    options = {"global_normalisation": 100, "max_gamma": 1.1, "interp_algo": "scipy", "skip_once_passed": True}
    expected = 100 * (pymedphys.gamma(axes, real, axes, other, 2, 2, 1, **options) <= 1).mean()
    real, other = (torch.from_numpy(dose).float() for dose in (real, other))
    assert 50 < expected < 97 and gamma_pass_percent(real, other, real > 0, 2, 1) == pytest.approx(expected, abs=1.5)


def test_contours_fill_with_their_holes_and_names_stay_text(tmp_path):
    (mask,) = read_structures(structure_set("a"), GRID, slice_heights_mm(GRID)).masks.values()
    assert mask.sum() * 8 == pytest.approx((32**2 - 12**2) * 24, rel=0.13)
    assert GRID.points_mm()[mask].mean(0).tolist() == pytest.approx([50, -31, 300], abs=0.6)
    structure_set("=1+1<script>$").save_as(tmp_path / "rs.dcm", implicit_vr=True)
    ct = phantom(tmp_path / "ct.nii")
    assert cli("dose", "--ct", ct, "--sct", ct, "--structures", tmp_path / "rs.dcm", "-o", tmp_path / "out") == 0
    heading = next(csv.reader((tmp_path / "out/dvh.csv").read_text().splitlines()))
    assert heading[1:] == [f"'=1+1<script>$ ({ct})" for ct in ("real", "synthetic", "water")]
    assert "<script>" not in (tmp_path / "out/dose.html").read_text()


def test_contours_on_uneven_slices_and_very_long_ones_are_filled(tmp_path):
    drawn = structure_set("a")
    contours = drawn.ROIContourSequence[0].ContourSequence
    contours[:] = [square(-41, 24, z, 16) for z in (282, 288, 294, *range(295, 307), 312, 318)]
    contours[0].ContourData = np.repeat(np.reshape(contours[0].ContourData, (4, 3)), 2000, 0).ravel().tolist()
    with pytest.warns(UserWarning, match="UN"):
        drawn.save_as(tmp_path / "rs.dcm", implicit_vr=False, little_endian=True)
    saved = pydicom.dcmread(tmp_path / "rs.dcm", force=True)
    (mask,) = read_structures(saved, GRID, slice_heights_mm(GRID)).masks.values()
    assert mask.any(0).any(0).sum() * 2 == 321 - 279


def test_the_target_is_chosen_or_asked_for():
    def named(*names):
        return Structures(dict.fromkeys(names))

    assert choose_target(named("Body", "GTV", "ptv 60"), None) == "ptv 60"
    assert choose_target(named("PTV 60", "PTV 54"), " ptv  54") == "PTV 54"
    with pytest.raises(synthct.Refusal, match="'PTV 60', 'PTV 54'"):
        choose_target(named("PTV 60", "PTV 54"), None)


@pytest.mark.parametrize(
    "content",
    [
        b"-1000,0\n0,1.0\n1000,1.5",
        "\ufeffHU;Dichte\r\n1000;1,5\r\n−1000;0\r\n0;1,0\r\n;\r\n".encode(),
        '"HU"\t"RED"\n-1000\t0\n0\t1\n"1000"\t"1,5"'.encode("utf-16"),
        b"# scanner 2\n-1000, 0\n0, 1\n1000, 1.5,\n",
    ],
)
def test_a_density_table_is_read_as_spreadsheets_save_it(tmp_path, content):
    (tmp_path / "table.csv").write_bytes(content)
    assert read_density_table(tmp_path / "table.csv").tolist() == [[-1000, 0], [0, 1], [1000, 1.5]]


@pytest.mark.parametrize(
    "text", ["0,-1000\n1,0", "-1000,0\n0,1,0", "0,0\n1000,1", "-1000,0\n0,1000", "", "-1000,0\n0,nan"]
)
def test_a_doubtful_density_table_is_refused(tmp_path, text):
    (tmp_path / "table.csv").write_text(text)
    with pytest.raises(synthct.Refusal, match="density table"):
        read_density_table(tmp_path / "table.csv")


def test_cts_that_do_not_overlap_are_refused(tmp_path, capsys):
    ct = synthct.read_volume(phantom(tmp_path / "ct.nii"))
    synthct.write_volume(GRID.holding((ct.as_tensor()[0] == 0).float()), tmp_path / "mask.nii")
    synthct.write_volume(GRID.shifted(np.array([0, 0, 500])).holding(ct.as_tensor()[0]), tmp_path / "far.nii")
    assert cli("dose", "--ct", tmp_path / "ct.nii", "--sct", tmp_path / "far.nii", "-o", tmp_path / "out") == 2
    assert "do not overlap" in capsys.readouterr().err and not any((tmp_path / "out").iterdir())
    synthct.write_volume(GRID.holding(ct.as_tensor()[0, ..., :14]), tmp_path / "short.nii")
    with pytest.raises(synthct.Refusal, match="Part of the target"):
        synthct.compare_dose(
            tmp_path / "ct.nii", tmp_path / "short.nii", tmp_path / "out", structures=tmp_path / "mask.nii"
        )


def test_a_real_plans_structures_load(archive):
    folder = archive("lung_plan")
    ct, images = read_dicom(folder, "CT")
    slices_mm = slice_heights_mm(Grid.of(ct), images)
    found = read_structures(pydicom.dcmread(folder / "RTSTRUCT_0000.dcm"), dose_grid(ct), slices_mm)
    masks = found.masks
    assert len(masks) == 10 and choose_target(found, None) == "PTV-1" and found.sparse == []
    assert found.skipped["Isocenter 1"] == "it has only points or lines"
    # This export has one of the lung's contours up to dozens of times on a slice.
    assert masks["Lung L"].sum() * 8 / 1000 == pytest.approx(1969, abs=5)
    assert (
        masks["PTV-1"][masks["GTV-1"]].all()
        and masks["Lung R"].nonzero()[:, 0].min() > masks["Lung L"].nonzero()[:, 0].median()
    )


def test_a_real_plans_open_beams_are_modelled(archive):
    plan = pydicom.dcmread(archive("lung_plan") / "RTPLAN_0000.dcm")
    del plan.BeamSequence[:3]
    beams = read_beams(plan)
    assert [(beam.gantry_degrees, beam.isocentre_mm.tolist()) for beam in beams] == [
        (0, [60, -2, -4.4]),
        (270, [60, -2, -4.4]),
    ]
    (x1, x2), (y1, y2) = (
        jaw.LeafJawPositions
        for jaw in plan.BeamSequence[0].ControlPointSequence[0].BeamLimitingDevicePositionSequence[:2]
    )
    assert beams[0].fluence.max() == pytest.approx(70.24, abs=0.01)
    assert (beams[0].fluence > 0).sum() == pytest.approx((x2 - x1) * (y2 - y1), rel=0.03)

    arc, points = copy.deepcopy(plan), range(0, 61, 2)
    start = arc.BeamSequence[0].ControlPointSequence[0]
    start.CumulativeMetersetWeight, start.GantryRotationDirection = 0, "CC"
    arc.BeamSequence[0].ControlPointSequence = [
        start,
        *(item(GantryAngle=360 - n, CumulativeMetersetWeight=n) for n in points[1:]),
    ]
    parts = read_beams(arc)[:-1]
    assert {beam.gantry_degrees for beam in parts} == {0, *range(300, 360, 6)}
    assert sum(beam.fluence.max() for beam in parts) == pytest.approx(70.24, abs=0.01)

    arc.BeamSequence[0].ControlPointSequence = [start, item(GantryAngle=2, CumulativeMetersetWeight=1)]
    with pytest.raises(synthct.Refusal, match="too few control points"):
        read_beams(arc)
    plan.BeamSequence[1].ControlPointSequence[0].PatientSupportAngle = 90
    with pytest.raises(synthct.Refusal, match=r"a couch rotation \(beam 5\)"):
        read_beams(plan)
