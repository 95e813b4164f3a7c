import json

import numpy as np
import pydicom
import pytest
import SimpleITK as sitk

from helpers import (
    AXIAL,
    FEET_FIRST,
    MARKER_LPS_MM,
    OBLIQUE,
    SAGITTAL,
    bright_spot_lps_mm,
    cli,
    dicom_errors,
    itk_series,
    make_series,
    save,
)


def convert(series, folder, echo, *options):
    assert cli("run", save(series, folder / "mr"), "-o", folder / "out", "--bundle", echo, *options) == 0
    return sorted((folder / "out/ct").iterdir())


@pytest.mark.parametrize(
    ("orientation", "position"),
    [
        (AXIAL, "HFS"),
        (SAGITTAL, "HFS"),
        (OBLIQUE, "HFDL"),
        (FEET_FIRST, "FFS"),
        ([-1, 0, 0, 0, -1, 0], "HFP"),
        ([1, 0, 0, 0, 0, -1], "FFP"),
    ],
)
def test_a_marker_is_neither_flipped_nor_shifted(tmp_path, echo, orientation, position):
    files = convert(make_series(orientation, PatientPosition=position), tmp_path, echo)
    ct = itk_series(tmp_path / "out/ct")
    assert np.linalg.norm(bright_spot_lps_mm(ct) - MARKER_LPS_MM) < 0.25
    assert ct.GetDirection() == pytest.approx(np.eye(3).ravel()) and ct.GetSpacing()[0] == ct.GetSpacing()[1]
    assert pydicom.dcmread(files[0]).PatientPosition == position

    mr = itk_series(tmp_path / "mr")
    sitk.WriteImage(mr, tmp_path / "mr.nii.gz")
    assert cli("run", tmp_path / "mr.nii.gz", "-o", tmp_path / "nifti", "--bundle", echo) == 0
    ct = sitk.ReadImage(tmp_path / "nifti/ct.nii.gz")
    assert np.linalg.norm(bright_spot_lps_mm(ct) - MARKER_LPS_MM) < 0.25
    assert ct.GetSize() == mr.GetSize() and ct.GetOrigin() == pytest.approx(mr.GetOrigin(), abs=1e-3)


def test_the_series_is_valid_new_and_tied_to_its_source(tmp_path, echo):
    series = make_series(OBLIQUE)
    files = convert(series, tmp_path, echo)
    assert dicom_errors(files[0]) == dicom_errors(files[-1]) == []
    assert dicom_errors(*files, *(tmp_path / "mr").iterdir(), tool="dcentvfy") == []
    images, source = [pydicom.dcmread(file) for file in files], series[0]
    image = images[0]
    for keyword in ("PatientID", "PatientName", "StudyInstanceUID", "FrameOfReferenceUID", "StudyDate"):
        assert image[keyword].value == source[keyword].value
    assert len({s.SOPInstanceUID for s in images + series}) == len(images) + len(series)
    assert image.SeriesInstanceUID != source.SeriesInstanceUID
    assert {item.ReferencedSOPInstanceUID for item in image.SourceImageSequence} == {s.SOPInstanceUID for s in series}
    assert image.ImageType[0] == "DERIVED" and "SYNTHETIC" in image.ImageType
    assert image.SeriesDescription == "Synthetic CT mr_to_ct_head 2.2.0 RESEARCH ONLY"
    assert np.unique(image.pixel_array * image.RescaleSlope + image.RescaleIntercept) == [-1000]


@pytest.mark.parametrize(
    ("character_set", "name", "written"),
    [
        ("ISO_IR 100", "Müller^Zoë", "ISO_IR 100"),
        ("ISO_IR 144", "Иванов^Иван", "ISO_IR 192"),
        (["", "ISO 2022 IR 87"], "Yamada^Tarou=山田^太郎", "ISO_IR 192"),
    ],
)
def test_names_in_any_script_survive(tmp_path, echo, character_set, name, written):
    file = convert(make_series(SpecificCharacterSet=character_set, PatientName=name), tmp_path, echo)[0]
    image = pydicom.dcmread(file)
    assert (image.PatientName, image.SpecificCharacterSet) == (name, written)
    assert dicom_errors(file) == []


def test_invalid_and_missing_values_are_not_inherited(tmp_path, echo):
    invalid = {"StudyID": "x" * 30, "PatientSex": "female", "PatientBirthDate": "00000000", "StudyDate": "2024.02.29"}
    file = convert(
        make_series(
            **invalid, FrameOfReferenceUID=None, StudyInstanceUID="1.02.anon", PatientPosition=None, PatientAge="41"
        ),
        tmp_path,
        echo,
    )[0]
    image = pydicom.dcmread(file)
    assert dicom_errors(file) == []
    assert (image.StudyID, image.StudyDate) == ("", "20240229") and image.FrameOfReferenceUID.is_valid


def test_a_sites_settings_shape_the_series(tmp_path, echo):
    output = {"series_description": "sCT für RT", "series_number": 77, "uid_root": "1.2.840.99", "kvp": 120}
    output |= {"manufacturer": "Acme", "scanner_name": "sCT1", "station_name": "CT9", "pixel_mm": 0.9, "slice_mm": 4}
    (tmp_path / "site.json").write_text(json.dumps({"output": output}))
    file = convert(make_series(SAGITTAL), tmp_path, echo, "--site", tmp_path / "site.json")[0]
    image, ct = pydicom.dcmread(file), itk_series(file.parent)
    assert dicom_errors(file) == []
    assert (image.SeriesDescription, image.SeriesNumber, image.KVP) == ("sCT für RT RESEARCH ONLY", 77, 120)
    assert (image.Manufacturer, image.ManufacturerModelName, image.StationName) == ("Acme", "sCT1", "CT9")
    assert image.SOPInstanceUID.startswith("1.2.840.99.") and image.SeriesInstanceUID.startswith("1.2.840.99.")
    assert ct.GetSpacing() == pytest.approx((0.9, 0.9, 4))
    assert np.linalg.norm(bright_spot_lps_mm(ct) - MARKER_LPS_MM) < 0.5
