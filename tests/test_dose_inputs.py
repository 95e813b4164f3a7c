"""Structure sets, plans and density tables, as planning systems and spreadsheets write them."""

import copy
import json

import numpy as np
import pydicom
import pytest
import torch
from pydicom.dataset import Dataset

import synthct
from helpers import cli, make_series, read_dicom, save
from synthct.core.grid import Grid
from synthct.dose.comparison import dose_grid
from synthct.dose.density import read_density_table
from synthct.dose.plan import read_beams
from synthct.dose.structure_set import read_structures, slice_heights_mm
from synthct.dose.structures import choose_target

# Its voxel centres lie at odd millimetres, so squares with even corners have their exact area.
GRID = Grid.centred((40, 40, 30), (2, 2, 2))
PATIENT = {"PatientName": "Quixote^Alonso", "PatientID": "ID-4711"}
XOR = "CLOSEDPLANAR_XOR"


def item(**tags):
    dataset = Dataset()
    dataset.update(tags)
    return dataset


def contour(corners, z, kind="CLOSED_PLANAR"):
    return item(ContourGeometricType=kind, ContourData=[float(mm) for x, y in corners for mm in (x, y, z)])


def corners(half, x=0, y=0):
    return [(x + i * half, y + j * half) for i, j in ((-1, -1), (1, -1), (1, 1), (-1, 1))]


def square(half, x=0, z=1, kind="CLOSED_PLANAR", y=0):
    return contour(corners(half, x, y), z, kind)


def tilted():
    return item(ContourGeometricType="CLOSED_PLANAR", ContourData=[0, 0, 0, 9, 0, 0, 9, 9, 4])


def structure_set(**drawn):
    numbered = list(enumerate(drawn.items(), 1))
    return item(
        Modality="RTSTRUCT",
        StructureSetROISequence=[item(ROINumber=n, ROIName=name) for n, (name, _) in numbered],
        ROIContourSequence=[item(ReferencedROINumber=n, ContourSequence=items) for n, (_, items) in numbered],
        **PATIENT,
    )


def read(structures):
    return read_structures(structures, GRID, slice_heights_mm(GRID))


def saved(dataset, path):
    dataset.save_as(path, implicit_vr=True)
    return path


def water_series(**tags):
    """2 mm slices from -14 to 44 mm, of a cylinder about (15, -40) in LPS."""

    def values(points_mm):
        return np.where(np.linalg.norm(points_mm[..., :2] - (15, -40), axis=-1) < 28, 0, -1000)

    return make_series(shape=(30, 32, 32), spacing_mm=(2, 2, 2), values=values, Modality="CT", **tags)


@pytest.fixture(scope="module")
def ct(tmp_path_factory):
    return save(water_series(PatientPosition="FFS"), tmp_path_factory.mktemp("ct"))


def lesion(*heights_mm):
    return [square(10, 15, z, y=-40) for z in heights_mm]


KEYHOLE = [(0, -20), *corners(20)[1:], (-20, -20), (0, -20), (0, -10), *corners(10)[:1], *corners(10)[:0:-1], (0, -10)]


@pytest.mark.parametrize(
    ("contours", "area_mm2"),
    [
        pytest.param([square(10), square(10)], 400, id="repeated"),
        pytest.param([square(10), contour(corners(10.05)[::-1], 1.04)], 400, id="repeated, rounded otherwise"),
        pytest.param([square(10), square(10, 10)], 600, id="overlapping"),
        pytest.param([square(30), square(30, 2)], 3720, id="all but covering"),
        pytest.param([square(10), square(10, 20)], 800, id="touching"),
        pytest.param([square(10), square(20)], 1200, id="hole"),
        pytest.param([square(20), square(10, 10.1)], 1200, id="hole at the edge"),
        pytest.param([square(30), square(28)], 464, id="thin wall"),
        pytest.param([square(20), square(10)] * 2, 1200, id="repeated ring"),
        pytest.param([square(20), square(6), square(6, 6)], 1600 - 216, id="overlapping holes"),
        pytest.param([square(20), square(20, 4), square(6)], 1760 - 144, id="hole in two"),
        pytest.param([square(4), square(20), square(10)], 1264, id="island"),
        pytest.param([contour(KEYHOLE, 1)], 1200, id="keyhole"),
        pytest.param([contour(KEYHOLE, 1), square(4)], 1264, id="island in a keyhole"),
        pytest.param([square(10, kind=XOR), square(10, 10, kind=XOR)], 400, id="overlapping XOR"),
        pytest.param([square(half, kind=XOR) for half in (20, 10, 4)], 1264, id="XOR island"),
        pytest.param([square(10), contour([], 1), contour([(1, 1)], 1), item()], 400, id="empty items"),
    ],
)
def test_contours_of_one_slice_enclose_their_area(contours, area_mm2):
    assert read(structure_set(a=contours)).masks["a"].sum() * 4 == area_mm2


@pytest.mark.parametrize(
    ("drawn", "filled"),
    [
        pytest.param([1, 3, 5, 13, 15], [], id="two lesions"),
        pytest.param([1, 3, 7, 9], [], id="one slice between"),
        pytest.param([1, 9], [], id="one slice each"),
        pytest.param([1, 9, 17], [], id="three lesions"),
        pytest.param([-5, -3, 5, 7, 15, 17], [], id="evenly spread lesions"),
        pytest.param([1, 5, 9], [-1, 3, 7], id="every second slice"),
        pytest.param([1, 5, 9, 19, 23], [-1, 3, 7, 17, 21], id="two lesions on every second slice"),
    ],
)
def test_only_a_regular_step_is_filled_between_slices(drawn, filled):
    found = read(structure_set(a=[square(10, z=z) for z in drawn]))
    assert (np.flatnonzero(found.masks["a"].any(0).any(0)) * 2 - 29).tolist() == sorted(drawn + filled)
    assert found.sparse == ["a"] * bool(filled)


def test_a_contour_is_as_thick_as_its_own_slice_of_the_ct(tmp_path):
    series = [image for n, image in enumerate(water_series()) if n >= 12 or n % 2 == 0]
    ct, structures = save(series, tmp_path / "ct"), structure_set(GTV=lesion(20, 22, 30, 32), thick=lesion(-2))
    result = synthct.compare_dose(ct, ct, tmp_path / "out", structures=saved(structures, tmp_path / "rs.dcm"))
    assert {name: row["volume_ml"] for name, row in result["structures"].items()} == {"GTV": 3.2, "thick": 1.6}


def test_real_contours_keep_their_volume_when_repeated_and_grow_by_a_copy_aside(archive):
    folder = archive("limb_pair")
    ct, images = read_dicom(folder / "ct", "CT")
    structures = pydicom.dcmread(folder / "rtstruct/RS.dcm")
    drawn = list(structures.ROIContourSequence[0].ContourSequence)

    def volume_ml(more):
        structures.ROIContourSequence[0].ContourSequence = drawn + more
        (mask,) = read_structures(structures, dose_grid(ct), slice_heights_mm(Grid.of(ct), images)).masks.values()
        return mask.sum().item() * 8 / 1000

    aside = [contour(np.reshape(c.ContourData, (-1, 3))[:, :2] + (10, 0), c.ContourData[2]) for c in drawn]
    assert volume_ml(drawn[::2]) == volume_ml([]) == pytest.approx(295, abs=1)
    assert 350 < volume_ml(aside) < 400


def test_structures_that_cannot_be_used_are_named_everywhere(ct, tmp_path, capsys):
    reasons = {
        "Tilted": ([tilted()], "not axial"),
        "Blank": ([], "is empty"),
        "Hollow": ([contour([], 0)], "is empty"),
        "Marker": ([contour([(0, 0)], 0, "POINT")], "only points"),
        "Broken": ([item(ContourGeometricType="CLOSED_PLANAR", ContourData=[0] * 10)], "not three numbers"),
        "Far": (lesion(900), "outside the real CT"),
        "Speck": ([square(0.3, 15, 10, y=-40)], "too small"),
        "Twice": ([square(9, 15, 10, XOR, -40)] * 2, "same XOR contour twice"),
        "Elsewhere": (lesion(10), "another frame"),
    }
    drawn = {name: contours for name, (contours, _) in reasons.items()}
    structures = structure_set(PTV=[*lesion(10, 14, 18), contour([], 0)], **drawn)
    frame = pydicom.dcmread(ct / "000.dcm").FrameOfReferenceUID
    for roi in structures.StructureSetROISequence:
        roi.ReferencedFrameOfReferenceUID = "1.2.3" if roi.ROIName == "Elsewhere" else frame
    structures.RTROIObservationsSequence = [item(ReferencedROINumber=77, RTROIInterpretedType="PTV"), item()]
    structures.ROIContourSequence.append(item(ReferencedROINumber=78, ContourSequence=lesion(10)))
    reasons["Contours of number 78"] = (None, "not among")
    path = saved(structures, tmp_path / "rs.dcm")
    assert cli("dose", "--ct", ct, "--sct", ct, "--structures", path, "-o", tmp_path / "out") == 0
    result, printed = json.loads((tmp_path / "out/dose.json").read_text()), capsys.readouterr().out
    assert result["structures"]["PTV"]["volume_ml"] == 4.8 and result["filled_between_slices"] == ["PTV"]
    assert set(result["skipped_structures"]) == set(reasons) and "'PTV' is contoured only every few" in printed
    page = (tmp_path / "out/dose.html").read_text()
    for name, (_, reason) in reasons.items():
        assert reason in result["skipped_structures"][name] and f"Skipped {name!r}" in printed
        assert f"<td>{name}</td>" in page


def test_a_structure_beyond_the_synthetic_ct_is_named(ct, tmp_path):
    short = save([pydicom.dcmread(file) for file in sorted(ct.iterdir())[:20]], tmp_path / "short")
    path = saved(structure_set(PTV=lesion(6, 8), Top=lesion(40)), tmp_path / "rs.dcm")
    result = synthct.compare_dose(ct, short, tmp_path / "out", structures=path)
    assert result["skipped_structures"] == {"Top": "it lies outside the synthetic CT"}


def test_no_other_structure_takes_the_place_of_a_target_that_cannot_be_used():
    found = read(structure_set(PTV=[tilted()], GTV=[square(10)], CTV=[]))
    for wanted, message in ((None, "'PTV' cannot be used: .* not axial.*'GTV'"), ("ctv", "'CTV' .* is empty")):
        with pytest.raises(synthct.Refusal, match=message):
            choose_target(found, wanted)
    assert choose_target(read(structure_set(PTV=[], GTV=[square(10)])), None) == "GTV"


def test_a_file_that_is_cut_short_or_of_another_kind_is_refused_as_such(ct, tmp_path):
    path = saved(structure_set(PTV=lesion(*range(0, 20, 2))), tmp_path / "rs.dcm")
    path.write_bytes(path.read_bytes()[:-300])
    for option, message in (("structures", "cut short"), ("plan", "something else")):
        with pytest.raises(synthct.Refusal, match=message):
            synthct.compare_dose(ct, ct, tmp_path / "out", **{option: path})


def devices(**positions):
    return [item(RTBeamLimitingDeviceType=kind, LeafJawPositions=list(mm)) for kind, mm in positions.items()]


def gap(left_mm, right_mm):
    return {"MLCX": [left_mm] * 2 + [right_mm] * 2}


def plan(*points, weights=None):
    """One beam of 100 MU with two pairs of leaves. Each point gives the positions that change."""
    weights = range(len(points)) if weights is None else weights
    points = [
        item(CumulativeMetersetWeight=weight, BeamLimitingDevicePositionSequence=devices(**point))
        for point, weight in zip(points, weights, strict=True)
    ]
    points[0].update({"GantryAngle": 90, "BeamLimitingDeviceAngle": 0, "NominalBeamEnergy": 6})
    points[0].IsocenterPosition = [15, -40, 15]
    leaves = item(RTBeamLimitingDeviceType="MLCX", LeafPositionBoundaries=[-20, 0, 20])
    beam = item(BeamNumber=1, RadiationType="PHOTON", BeamLimitingDeviceSequence=[leaves], ControlPointSequence=points)
    return item(
        Modality="RTPLAN",
        BeamSequence=[beam],
        PatientSetupSequence=[item(PatientSetupNumber=1, PatientPosition="HFS")],
        FractionGroupSequence=[item(ReferencedBeamSequence=[item(ReferencedBeamNumber=1, BeamMeterset=100)])],
        **PATIENT,
    )


def profile(planned):
    """Monitor units along X, from -200 mm."""
    (beam,) = read_beams(planned)
    return beam.fluence[205].numpy()


def test_a_sweeping_gap_spreads_its_monitor_units_over_its_way():
    swept = profile(plan(gap(-55, -45), gap(45, 55)))
    assert swept[156:244] == pytest.approx(10 + 90 * 0.015, abs=0.01) and swept[:145] == pytest.approx(1.5)
    fine = profile(plan(*(gap(x - 5, x + 5) for x in range(-50, 51, 5))))
    assert swept == pytest.approx(fine, abs=0.01)


def test_a_moving_jaw_makes_a_wedge_also_over_moving_leaves():
    wedge = profile(plan({**gap(-60, 60), "ASYMX": (-50, 50)}, {"ASYMX": (50, 50)}))
    assert wedge[150:250] == pytest.approx(np.arange(100) + 0.5, abs=0.01)
    together = profile(plan({**gap(-55, -45), "X": (-55, -45)}, {**gap(45, 55), "X": (45, 55)}))
    assert together[156:244] == pytest.approx(10, abs=0.6)


@pytest.mark.parametrize("weights", [[None] * 4, [0, None, None, 1], [None, 0.4, None, 1], [0, None, None, None]])
def test_empty_weights_are_read_where_nothing_moves(weights):
    assert profile(plan(gap(-10, 10), {}, {}, {}, weights=weights))[[180, 200]] == pytest.approx([1.5, 100])


def test_an_empty_last_weight_is_the_beams_final_one():
    segments = plan(gap(-20, -10), {}, gap(10, 20), {}, weights=[None, 1, 1, None])
    segments.BeamSequence[0].FinalCumulativeMetersetWeight = 4
    assert profile(segments)[[185, 215]] == pytest.approx([25 + 75 * 0.015, 75 + 25 * 0.015])


def test_a_real_plan_without_weights_or_set_up_is_read(archive):
    real = pydicom.dcmread(archive("lung_plan") / "RTPLAN_0000.dcm")
    del real.PatientSetupSequence
    for beam in real.BeamSequence:
        beam.NumberOfWedges, beam.WedgeSequence = 0, []
    beams = read_beams(real, ct_position="HFS")
    assert [beam.fluence.max() for beam in beams[:3]] == pytest.approx(35 * np.array([136.91, 163.6, 108.49]), rel=1e-3)


def test_a_plan_without_a_set_up_takes_the_cts_position_and_never_assumes_one(ct, tmp_path):
    """Half of the field is open, so the patient's position decides which end of the target gets the dose."""
    stated, bare = (plan({**gap(0, 20), "Y": (0, 20)}, {}) for _ in range(2))
    stated.PatientSetupSequence[0].PatientPosition = "FFS"
    del bare.PatientSetupSequence, bare.FractionGroupSequence
    stated, bare = saved(stated, tmp_path / "stated.dcm"), saved(bare, tmp_path / "bare.dcm")
    target = saved(structure_set(PTV=lesion(*range(6, 26, 2)), Above=lesion(26, 28, 30)), tmp_path / "rs.dcm")
    synthct.write_volume(read_dicom(ct, "CT")[0], nifti := tmp_path / "ct.nii")

    def mean_above(volume, planned, **options):
        options |= {"structures": target, "plan": planned, "overwrite": True}
        return synthct.compare_dose(volume, volume, tmp_path / "out", **options)["structures"]["Above"]["real"]["mean"]

    assert mean_above(ct, bare) == pytest.approx(mean_above(nifti, bare, patient_position="FFS"), abs=0.01)
    assert mean_above(ct, bare, patient_position="HFS") > 100 > mean_above(ct, bare)
    with pytest.raises(synthct.Refusal, match=r"how the patient lies\. Give --patient-position"):
        mean_above(nifti, bare)
    with pytest.raises(synthct.Refusal, match="the plan's position is FFS"):
        mean_above(ct, stated, patient_position="HFS")


def test_beams_that_give_no_dose_are_left_out_however_they_are_written():
    planned = plan(gap(-10, 10), {})
    planned.BeamSequence.extend([item(BeamNumber=2), item(TreatmentDeliveryType="SETUP")])
    planned.FractionGroupSequence[0].ReferencedBeamSequence.append(item(ReferencedBeamNumber=2, BeamMeterset=0))
    planned.FractionGroupSequence.append(item(NumberOfBeams=0))
    planned.BeamSequence[0].ReferencedPatientSetupNumber = 9
    assert profile(planned)[200] == pytest.approx(100)


@pytest.mark.parametrize(
    ("planned", "cause"),
    [
        (plan(gap(0, 9), gap(9, 19), {}, weights=[0, None, 1]), "empty meterset weights between"),
        (plan(gap(0, 9), gap(9, 19), {}, weights=[0, 2, 1]), "weights that do not rise"),
        (plan({"X": (0, 9)}, {}), "no leaf positions"),
        (plan({"MLCX": (0, 9)}, {}), "other than 4 numbers as its leaf positions"),
        (plan({"MLCY": (0, 9)}, {}), "the collimator MLCY"),
        (plan(gap(0, 9)), "fewer than two control points"),
    ],
)
def test_a_plans_refusal_names_the_beam_and_its_fault(planned, cause):
    with pytest.raises(synthct.Refusal, match=rf"{cause}.* \(beam 1\)"):
        read_beams(planned)


def test_whatever_a_beam_lacks_it_is_read_the_same_or_refused_in_words():
    whole = plan(gap(-10, 10), {})

    def items_of(planned):
        return [planned, *(child for element in planned.iterall() if element.VR == "SQ" for child in element.value)]

    for index, tag in [(i, tag) for i, part in enumerate(items_of(whole)) for tag in list(part.keys())]:
        for remove in (Dataset.pop, lambda part, tag: part[tag].clear()):
            planned = copy.deepcopy(whole)
            remove(items_of(planned)[index], tag)
            try:
                (beam,) = read_beams(planned, ct_position="HFS")
            except synthct.Refusal as refusal:
                assert not any(word in str(refusal) for word in ("None", "attribute", "incomplete"))
            else:
                assert torch.allclose(beam.fluence / beam.fluence.max(), read_beams(whole)[0].fluence / 100)


@pytest.mark.parametrize(
    "text",
    [
        "CT calibration,\n,\nHU,density\n-1000,0\n0,1\n1200,1.7",
        "Scanner,2,120\nkV,120\n2024-05-01\nHU,density\n-,g/cm3\n-1000,0\n0,1\n1200,1.7\nMeasured in May",
        "Scanner 2 at 120 kV\nCT number  Relative density\n-1000   0\n0   1\n1200   1,7",
        "sep=;\nHU;density\n-1000;0\n0;1\n1200;1,7",
        'HU,density,material\n-1000,0,air\n0,1,\n1200,1.7,"bone, cortical"',
        "-1000,0,air\n0,1,solid water\n1200,1.7,bone 2",
        "No,Insert,HU,SD,Density\n1,Air,-1000,4,0\n2,Water,0,1,1\n3,Bone,1200,9,1.7",
        "HU;Mass density;Rel. electron density\n-1000;0;0\n0;1;1\n1200;1,82;1,7",
        "HU,density,mass density\n-1000,0,0\n0,1,1\n1200,1.7,1.82",
        "density,HU\n0,-1000\n1,0\n1.7,1200",
        'HU,density\n"-1,000",0\n0,1\n"1,200",1.7',
        "HU;Dichte\n-1.000;0\n0;1\n1.200;1,700",
        "-1\u00a0000;0\n0;1\n1\u202f200;1,7",
        "-1000.000,0\n0.000,1\n0.000,1\n1200.000,1.7",
    ],
)
def test_a_density_table_is_found_among_titles_and_other_columns(tmp_path, text):
    (tmp_path / "table.csv").write_text(text, encoding="utf-8")
    assert read_density_table(tmp_path / "table.csv").tolist() == [[-1000, 0], [0, 1], [1200, 1.7]]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("HU,density\n-1000,n/a\n-900,0.1\n0,1", "Line 2 .* 'n/a' as its density"),
        ("HU,density\n-1000,0\n0,1\n#DIV/0!,1.7", "Line 4 .* as its HU"),
        ("HU,density,note\n-1000,0,air\n0,1,water\n1200,,bone", "Line 4 .* nothing as its density"),
        ("HU,density\n-1000,0\n52;1,055\n0,1\n100,1.1", "Line 3 .* as its HU"),
        ("HU,density\n-1000,0\n0,1\n1200,1,7", "Line 4 .* decimal comma"),
        ("HU,density,note\n-1000,0\n0,1\n1200,1,7", "Line 4 .* decimal comma"),
        ("-1000;0;0\n0;1;1\n1200;1,82;1,7", "columns 2 and 3 could both be"),
        ("HU 80 kV;HU 120 kV;RED\n-1000;-1000;0\n0;0;1", "2 columns of HU"),
        ("-1000,0\n0,1\n50,0.9", r"1 at 0 HU \(line 2\) and 0.9 at 50 HU \(line 3\)"),
        ("HU,density\n-1000,0\n0,1000", "relative to water"),
    ],
)
def test_a_density_tables_refusal_names_the_line_and_its_fault(tmp_path, text, cause):
    (tmp_path / "table.csv").write_text(text)
    with pytest.raises(synthct.Refusal, match=cause):
        read_density_table(tmp_path / "table.csv")
