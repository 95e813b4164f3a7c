"""Fixtures' raw material. The DICOM here is written with plain pydicom, not with the product's writer."""

import json
import re
import shutil
import socket
import subprocess
import sysconfig
from pathlib import Path

import numpy as np
import pydicom
import SimpleITK as sitk
import torch
from pydicom.dataset import Dataset, FileMetaDataset
from pydicom.uid import CTImageStorage, ExplicitVRLittleEndian, MRImageStorage, generate_uid
from scipy.spatial.transform import Rotation

from synthct.bundle.catalogue import find_bundle
from synthct.cli.main import main
from synthct.io.scans import read_scan
from synthct.io.source import Source

REPOSITORY = Path(__file__).resolve().parents[1]
SHARED = REPOSITORY.parent / "shared/data"
SCRIPTS = Path(sysconfig.get_path("scripts"))
MARKER_LPS_MM = np.array([31.0, -52.0, 24.0])
CENTRE_LPS_MM = np.array([15.0, -40.0, 15.0])
AXIAL, SAGITTAL, FEET_FIRST = [1, 0, 0, 0, 1, 0], [0, 1, 0, 0, 0, -1], [-1, 0, 0, 0, 1, 0]
OBLIQUE = Rotation.from_euler("xyz", [20, -13, 31], degrees=True).apply(np.reshape(SAGITTAL, (2, 3))).ravel()


def cli(*arguments):
    return main([str(argument) for argument in arguments])


def status_of(folder):
    return json.loads((folder / "status.json").read_text())


def marked_body(points_lps_mm):
    """An ellipsoid with one bright spot off every axis."""
    body = np.linalg.norm((points_lps_mm - CENTRE_LPS_MM) / (33, 38, 28), axis=-1)
    spot = np.exp(-((points_lps_mm - MARKER_LPS_MM) ** 2).sum(-1) / 32)
    return 400 * np.clip((1 - body) * 12, 0, 1) + 1200 * spot


def make_series(orientation=AXIAL, shape=(32, 60, 46), spacing_mm=(2.8, 1.5, 2.0), values=marked_body, **tags):
    """Slices of (slices, rows, columns), with non-square pixels."""
    along_row, along_column = np.reshape(orientation, (2, 3)).astype(float)
    axes_mm = np.array([np.cross(along_row, along_column), along_column, along_row]) * np.array(spacing_mm)[:, None]
    points_mm = CENTRE_LPS_MM + (np.moveaxis(np.indices(shape), 0, -1) - (np.array(shape) - 1) / 2) @ axes_mm
    shared = {
        "Modality": "MR",
        "PatientName": "Quixote^Alonso",
        "PatientID": "ID-4711",
        "PatientPosition": "HFS",
        "StudyDate": "20240229",
        "StudyTime": "101500",
        "StudyID": "7",
        "SeriesNumber": 3,
        "ImageType": ["ORIGINAL", "PRIMARY", "M"],
        "ImageOrientationPatient": np.round(orientation, 8).tolist(),
        "PixelSpacing": np.round(spacing_mm[1:], 8).tolist(),
        "SliceThickness": 5,  # not the distance between slices
        **{f"{name}UID": generate_uid() for name in ("StudyInstance", "SeriesInstance", "FrameOfReference")},
        **tags,
    }
    series = []
    for number, points in enumerate(points_mm, 1):
        image = Dataset()
        image.file_meta = FileMetaDataset()
        image.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
        image.set_pixel_data(values(points).round().astype(np.int16), "MONOCHROME2", 16)
        image.update(shared)
        image.SOPClassUID = CTImageStorage if image.Modality == "CT" else MRImageStorage
        image.InstanceNumber, image.ImagePositionPatient = number, points[0, 0].round(6).tolist()
        series.append(image)
    return series


def save(series, folder):
    folder.mkdir(parents=True, exist_ok=True)
    for number, image in enumerate(series, len(list(folder.iterdir()))):
        pydicom.dcmwrite(folder / f"{number:03d}.dcm", image, enforce_file_format=True)
    return folder


def itk_series(folder):
    return sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(folder)), sitk.sitkFloat32)


def voxels(path):
    return sitk.GetArrayFromImage(itk_series(path) if path.is_dir() else sitk.ReadImage(path, sitk.sitkFloat32))


def bright_spot_lps_mm(image):
    values = sitk.GetArrayFromImage(image)
    weights = np.clip(values - (values.max() + np.median(values[values > -500])) / 2, 0, None)
    index = (np.indices(values.shape) * weights).sum((1, 2, 3)) / weights.sum()
    return np.array(image.TransformContinuousIndexToPhysicalPoint(index[::-1].tolist()))


def dicom_errors(*files, tool="dciodvfy"):
    result = subprocess.run([SCRIPTS / tool, *files], capture_output=True, text=True, errors="replace")
    report = result.stdout + result.stderr
    assert tool != "dciodvfy" or re.search(
        r"^((CT|RT|MR)Image|ParametricMap|EncapsulatedPDF|RTStructureSet|RTDose|Segmentation)$", report, re.MULTILINE
    ), report
    # A structure set refers to its study as to an instance, which dcentvfy then misses.
    studies = [pydicom.dcmread(file).StudyInstanceUID for file in files if Path(file).name == "structures.dcm"]
    errors = (line for line in report.splitlines() if line.startswith("Error"))
    return [line for line in errors if not any(f"was referenced - {study} " in line for study in studies)]


class EchoNetwork(torch.nn.Module):
    """Returns the MR as the CT, so that a test sees the geometry and nothing else."""

    def forward(self, inputs, noise_level=None):
        return (inputs[:, 1:] - 1).expand_as(inputs)


def echo_bundle(root):
    shutil.copytree(find_bundle("mr_to_ct_head"), root)
    config = json.loads((root / "configs/inference.json").read_text())
    config["network_def"] = {"_target_": "helpers.EchoNetwork"}
    config["inferer"]["precision"] = "float32"
    del config["check"], config["recogniser"], config["postprocessing"]["transforms"][1]
    (root / "configs/inference.json").write_text(json.dumps(config))
    torch.save({}, root / "models/model.pt")
    return root


TINY_NETWORK = {
    "widths": [16, 32],
    "strides": [[2, 2], [2, 2]],
    "heads": [0, 2],
    "windows": [[], [4, 4]],
    "blocks_down": [1, 1],
    "blocks_up": [1, 1],
}
BRIEFLY = {"settings#epochs": 1, "settings#epoch_length": 1, "settings#batch_size": 2, "export#check_samples": 4}


def overlay(path, changes):
    path.write_text(json.dumps(changes))
    return path


def tiny_overlay(path, **more):
    changes = {"changes#network_def": TINY_NETWORK, "settings#patch_size": [48, 48], "settings#from_scratch": True}
    return overlay(path, {**BRIEFLY, **changes, **{key.replace("__", "#"): value for key, value in more.items()}})


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def read_dicom(path, modality):
    """The volume and its headers."""
    return read_scan(Source([path]), modality)


def prepare_files(bundle, paths, **stated):
    return bundle.prepare(bundle.input.read(Source(paths, **stated)))


def prepare_image(bundle, image):
    return bundle.prepare(bundle.input.exam_of(image))


def stored_bundle(name, root):
    """A shipped bundle's configs as release 0.2.0 stored them, with the shipped weights less their batch norms."""
    shutil.copytree(find_bundle(name), root, ignore=shutil.ignore_patterns("configs"))
    shutil.copytree(REPOSITORY / "tests/stored/configs_0.2.0" / name, root / "configs")
    weights = torch.load(root / "models/model.pt", weights_only=True)
    for block in {key.partition("statistics.")[0] for key in weights if "statistics." in key}:
        mean, variance, _ = (weights.pop(key) for key in list(weights) if key.startswith(f"{block}statistics."))
        scale = (variance + 1e-5).rsqrt()
        weights[f"{block}conv.weight"] = (weights[f"{block}conv.weight"].movedim(0, -1) * scale).movedim(-1, 0)
        weights[f"{block}conv.bias"] = (weights[f"{block}conv.bias"] - mean) * scale
    torch.save(weights, root / "models/model.pt")
    return root
