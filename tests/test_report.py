"""The evidence that goes with a CT: its uncertainty, its page and its DICOM companions."""

import re
import shutil
from dataclasses import replace

import highdicom
import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
import torch
from playwright.sync_api import sync_playwright

import synthct
from helpers import (
    MARKER_LPS_MM,
    OBLIQUE,
    REPOSITORY,
    bright_spot_lps_mm,
    cli,
    dicom_errors,
    itk_series,
    make_series,
    save,
    status_of,
)
from synthct.bundle.uncertainty import Uncertainty
from synthct.bundle.values import Mark, Prediction
from synthct.core.grid import Grid, swap_lps_and_ras, voxels_of
from synthct.io.cases import Case
from synthct.io.source import Source
from synthct.report.content import Report
from synthct.report.html import report_page
from synthct.workflows.run import steps

NAME = "<script>alert(1)</script>^=1+1"
# Where the brightest pixel of a canvas lies, as shares of its width and height, and how bright it is.
BRIGHTEST = """canvas => {
    const { data, width, height } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
    let best = 2;
    for (let blue = 2; blue < data.length; blue += 4) if (data[blue] > data[best]) best = blue;
    return [(best >> 2) % width / width, (best >> 2) / width / height, data[best]];
}"""


@pytest.fixture(scope="module")
def out(tmp_path_factory, echo):
    folder = tmp_path_factory.mktemp("report")
    series = save(make_series(OBLIQUE, PatientName=NAME), folder / "in")
    assert cli("run", series, "-o", folder / "out", "--bundle", echo, "--parametric-map", "--pdf-report") == 0
    return folder / "out"


def test_the_uncertainty_lies_on_the_cts_grid_in_both_formats(out):
    ct, uncertainty = itk_series(out / "ct"), sitk.ReadImage(out / "uncertainty.nii.gz")
    for what in ("GetSize", "GetOrigin", "GetSpacing", "GetDirection"):
        assert getattr(uncertainty, what)() == pytest.approx(getattr(ct, what)(), abs=1e-3)
    width_hu, hu = sitk.GetArrayFromImage(uncertainty), sitk.GetArrayFromImage(ct)
    skin = (hu > -800) & (hu < -200)
    assert np.median(width_hu[skin]) > 5 * np.median(width_hu[hu == -1000])
    parametric_map = highdicom.imread(out / "uncertainty.dcm")
    volume = parametric_map.get_volume().to_patient_orientation("HPL")
    assert np.array_equal(volume.array, width_hu) and volume.position == pytest.approx(ct.GetOrigin(), abs=1e-3)
    assert dicom_errors(out / "uncertainty.dcm") == []


def test_the_pdf_is_one_page_for_the_same_patient(out):
    document, image = pydicom.dcmread(out / "report.dcm"), pydicom.dcmread(out / "ct/0001.dcm")
    assert document.EncapsulatedDocument.startswith(b"%PDF") and b"/Count 1" in document.EncapsulatedDocument
    assert (document.PatientName, document.StudyInstanceUID) == (NAME, image.StudyInstanceUID)
    assert dicom_errors(out / "report.dcm") == []
    assert dicom_errors(*out.parent.rglob("*.dcm"), tool="dcentvfy") == []


def test_a_name_stays_text(out):
    page = (out / "report.html").read_text()
    assert "<script>" not in page and "&lt;script&gt;" in page


@pytest.mark.skipif(not shutil.which("chromium"), reason="chromium is not installed")
def test_the_page_works_in_a_browser(out):
    ct = itk_series(out / "ct")
    spot = np.divide(ct.TransformPhysicalPointToContinuousIndex(bright_spot_lps_mm(ct).tolist()), ct.GetSize())
    with sync_playwright() as playwright:
        page, errors, requests = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page(), [], []
        page.on("pageerror", lambda error: errors.append(error))
        page.on("dialog", lambda dialog: errors.append(dialog.dismiss()))
        page.on("request", lambda request: requests.append(request.url[:5]))
        page.goto((out / "report.html").as_uri())
        page.wait_for_function("document.getElementById('place').textContent")
        assert page.locator("canvas").count() == 4 and page.get_by_text(NAME).count() == 1
        found = []
        for number in range(int(page.get_attribute("#slice", "max")) + 1):
            page.fill("#slice", str(number))
            found.append(page.locator("canvas").first.evaluate(BRIGHTEST))
    # The marker is to the patient's left of the middle, in front of it and above it.
    lit = [(number / len(found), x, y) for number, (x, y, level) in enumerate(found) if level > 245]
    z, x, y = np.mean(lit, 0)
    assert spot[0] > 0.55 and x > 0.55 and spot[1] < 0.45 and y < 0.45 and spot[2] > 0.55 and z > 0.53
    assert errors == [] and set(requests) <= {"file:", "data:"}


@pytest.mark.skipif(not shutil.which("chromium"), reason="chromium is not installed")
def test_the_viewers_controls_and_a_findings_link_work_in_a_browser(tmp_path, mr_dir, echo):
    bundle = synthct.Bundle(echo)
    result = steps.synthesise(Source([mr_dir]), [bundle])
    grid, spot_lps_mm = Grid.of(result.ct), MARKER_LPS_MM
    near = (grid.points_mm() - torch.tensor(swap_lps_and_ras(spot_lps_mm))).norm(dim=-1) < 5
    result = replace(result, findings=replace(result.findings, marks=(Mark("<b>Odd</b>", grid.holding(near)),)))
    (tmp_path / "report.html").write_text(report_page(Report.of(result, "Title"), "Title"), encoding="utf-8")
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.goto((tmp_path / "report.html").as_uri())
        page.wait_for_function("document.getElementById('place').textContent")
        assert "UNRELIABLE" in page.locator("p").nth(1).inner_text() and page.get_by_text("<b>Odd</b>").count() == 1
        ct = page.locator("canvas").nth(1)

        def read(right=0):
            box = ct.bounding_box()
            ct.hover(position={"x": box["width"] / 2 + right, "y": box["height"] / 2})
            numbers = [float(n) for n in re.findall(r"-?[\d.]+", page.inner_text("#readout"))]
            return numbers[0], np.array(numbers[-3:])

        def shade():
            return ct.evaluate("canvas => canvas.getContext('2d').getImageData(250, 200, 1, 1).data[0]")

        page.fill("#zoom", "4")
        page.click("text=Show")
        for plane in "012":
            page.select_option("#plane", plane)
            hu, at_mm = read()
            index = np.linalg.solve(grid.affine, [*swap_lps_and_ras(at_mm), 1])[:3].round().astype(int)
            assert at_mm == pytest.approx(spot_lps_mm, abs=3) and hu == voxels_of(result.ct)[*index].round()
        zoomed_mm = (read(160)[1] - at_mm)[0]
        page.fill("#level", str(hu - 100))
        page.fill("#width", "400")
        assert shade() == pytest.approx(0.75 * 255, abs=1)
        page.select_option("#preset", label="Lung")
        assert page.input_value("#level") == "-600" and shade() == pytest.approx(min(255, (hu + 1350) * 0.17), abs=1)
        read()
        page.mouse.wheel(0, -100)
        page.wait_for_timeout(200)
        assert read()[1][2] - at_mm[2] == pytest.approx(2.8, abs=0.15)
        page.fill("#zoom", "8")
        assert zoomed_mm > 5 and (read(160)[1] - at_mm)[0] == pytest.approx(zoomed_mm / 2, abs=1.5)
        page.mouse.down()
        read(-160)
        page.mouse.up()
        assert (read()[1] - at_mm)[0] == pytest.approx(zoomed_mm, abs=2.5)


def test_an_unusual_name_reaches_no_log(tmp_path, echo, recwarn):
    synthct.run(save(make_series(PatientName="QUIXOTE"), tmp_path / "in"), tmp_path, bundle=echo, parametric_map=True)
    assert pydicom.dcmread(tmp_path / "uncertainty.dcm").PatientName == "QUIXOTE"
    assert not any("QUIXOTE" in str(warning.message) for warning in recwarn)


def test_a_forced_run_says_so_in_its_report(tmp_path, mr_dir):
    assert cli("run", mr_dir, "-o", tmp_path, "--force") == 0
    assert '<p class="alarm">Input check FAILED. Made with --force' in (tmp_path / "report.html").read_text()


def test_calibration_recovers_a_known_spread(tmp_path):
    """With normal errors, the 90% interval is 1.645 standard deviations wide on each side."""
    torch.manual_seed(0)
    (tmp_path / "models").mkdir()
    grid = Grid.centred((40, 30, 20), (2, 2, 2))
    hu = torch.where(grid.points_mm()[..., 0] > 0, 900.0, 20.0)
    real = hu + torch.randn(grid.shape) * torch.where(hu > 500, 200, 30)
    uncertainty = Uncertainty(tmp_path, 2)
    uncertainty.fit(
        [(Prediction(grid.holding(hu)), Case(None, grid.holding(real), grid.holding(hu * 0 + 1)))], tmp_path
    )
    width_hu = voxels_of(uncertainty(grid.holding(hu)).half_width_hu)
    assert [width_hu[3, 9, 9], width_hu[-3, 9, 9]] == pytest.approx([1.645 * 30, 1.645 * 200], rel=0.08)


def test_calibration_follows_a_cue_where_the_ct_says_nothing(tmp_path):
    torch.manual_seed(0)
    (tmp_path / "models").mkdir()
    grid = Grid.centred((40, 30, 20), (2, 2, 2))
    ct, spread_hu = grid.holding(torch.full(grid.shape, 20.0)), torch.where(grid.points_mm()[..., 1] > 0, 300.0, 25.0)
    cues, real = grid.holding(spread_hu.log() - 4), grid.holding(20 + torch.randn(grid.shape) * spread_hu)
    uncertainty = Uncertainty(tmp_path, 2)
    uncertainty.fit([(Prediction(ct, cues=cues), Case(None, real, ct * 0 + 1))], tmp_path)
    width_hu = voxels_of(uncertainty(ct, cues).half_width_hu)
    assert [width_hu[9, 3, 9], width_hu[9, -3, 9]] == pytest.approx([1.645 * 25, 1.645 * 300], rel=0.08)
    assert uncertainty(ct) is None


def test_a_stored_bundle_gains_uncertainty_by_calibration_and_keeps_its_ct(pairs, tmp_path):
    stored, case = REPOSITORY / "tests/stored/format_1", pairs / "p0_axial"
    assert cli("calibrate", "--bundle", stored, "--data", pairs, "-o", tmp_path / "new") == 0
    for name, bundle in (("before", stored), ("after", tmp_path / "new")):
        assert cli("run", case, "-o", tmp_path / name, "--bundle", bundle, "--force", "--quality", "best") == 0
    assert "uncertainty" not in status_of(tmp_path / "before") and (tmp_path / "after/uncertainty.nii.gz").exists()
    assert torch.equal(*(voxels_of(synthct.read_volume(tmp_path / name / "ct.nii.gz")) for name in ("before", "after")))
    summary = synthct.evaluate(pairs, tmp_path / "scores", bundle=tmp_path / "new")["summary"]
    assert 85 < summary["coverage_90_percent"]["mean"] < 95
