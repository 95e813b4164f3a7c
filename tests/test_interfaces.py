"""The command line, the app and `monai.bundle run` build from one config, and give the same voxels."""

import os
import subprocess
import sys

import numpy as np
import pytest

from helpers import REPOSITORY, SCRIPTS, cli, make_series, save, status_of, voxels
from synthct.bundle.catalogue import find_bundle


def python(*arguments):
    return subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True)


@pytest.mark.parametrize(("name", "source"), [("mr_to_ct_head", "mr_dir"), ("xray_to_ct_chest", "views_dir")])
def test_three_interfaces_give_the_same_voxels(tmp_path, request, name, source):
    source, root = request.getfixturevalue(source), find_bundle(name)
    assert cli("run", source, "-o", tmp_path / "cli", "--bundle", name, "--force") == 0
    app = python("-m", "synthct.app", "-i", source, "-o", tmp_path / "app", "-m", root, "--force")
    assert app.returncode == 0, app.stderr
    options = {"config_file": root / "configs/inference.json", "bundle_root": root, "dataset_dir": source}
    options |= {"output_dir": tmp_path / "monai", "force": True}
    monai = python("-m", "monai.bundle", "run", *(f"--{key}={value}" for key, value in options.items()))
    assert monai.returncode == 0, monai.stderr
    expected = voxels(tmp_path / "cli/ct")
    assert expected.max() > -200
    assert np.array_equal(voxels(tmp_path / "app/ct"), expected)
    assert np.array_equal(voxels(tmp_path / "monai/ct"), expected)


def test_the_app_refuses_as_the_command_line_does(tmp_path, mr_dir):
    app = python("-m", "synthct.app", "-i", mr_dir, "-o", tmp_path)
    assert app.returncode == 2 and "input check" in app.stderr and "Traceback" not in app.stderr
    assert status_of(tmp_path)["status"] == "refused" and not (tmp_path / "ct").exists()


def test_the_library_never_imports_the_deploy_sdk():
    assert [
        p
        for p in (REPOSITORY / "src").rglob("*.py")
        if "from monai.deploy" in p.read_text() or "import monai.deploy" in p.read_text()
    ] == []


def test_the_layers_import_one_way():
    linted = subprocess.run([SCRIPTS / "lint-imports", "--no-cache"], cwd=REPOSITORY, capture_output=True, text=True)
    assert linted.returncode == 0 and "1 kept" in linted.stdout, linted.stdout


def test_the_example_app_joins_the_sdks_loader_to_our_operators(tmp_path, echo, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join([str(REPOSITORY / "tests"), os.environ.get("PYTHONPATH", "")]))
    # The SDK's loader alone would keep the fat image of each position, which has the higher acquisition number.
    series = {"StudyInstanceUID": "1.2", "SeriesInstanceUID": "1.3", "FrameOfReferenceUID": "1.4"}
    save(make_series(ImageType=["ORIGINAL", "PRIMARY", "IP"], AcquisitionNumber=1, **series), tmp_path / "in")
    fat = {
        "ImageType": ["ORIGINAL", "PRIMARY", "F"],
        "AcquisitionNumber": 2,
        "values": lambda points: points[..., 0] * 0,
    }
    save(make_series(**fat, **series), tmp_path / "in")
    app = python(REPOSITORY / "docs/own_app.py", tmp_path / "in", tmp_path / "app", echo)
    assert app.returncode == 0, app.stderr
    assert cli("run", tmp_path / "in", "-o", tmp_path / "cli", "--bundle", echo) == 0
    assert np.array_equal(voxels(tmp_path / "app/ct"), voxels(tmp_path / "cli/ct"))
    unchecked = python(REPOSITORY / "docs/own_app.py", tmp_path / "in", tmp_path / "refused", "mr_to_ct_head")
    assert unchecked.returncode != 0 and "input check" in unchecked.stderr and not (tmp_path / "refused").exists()


UNCHANGED_PROCESS = """
import ctypes, logging, os, pkgutil, warnings
import highdicom, ignite.handlers, matplotlib.figure, monai.bundle, pydicom, pydosert, pynetdicom, torch, tqdm.auto

def state():
    own = [rule for rule in warnings.filters if rule[1] and "stack" in rule[1].pattern]
    validation = pydicom.config.settings.reading_validation_mode
    return dict(os.environ), own, logging.root.handlers[:], torch.get_num_threads(), validation

before, ctypes.CDLL = state(), None
import synthct
for module in pkgutil.walk_packages(synthct.__path__, "synthct."):
    if not module.name.endswith("__main__"):
        __import__(module.name)
assert state() == before
"""


def test_importing_the_library_changes_nothing_for_the_process():
    ran = python("-c", UNCHANGED_PROCESS)
    assert ran.returncode == 0, ran.stderr
