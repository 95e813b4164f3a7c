"""The command line, the app and `monai.bundle run` build from one config, and give the same voxels."""

import subprocess
import sys

import numpy as np
import pytest

from helpers import REPOSITORY, cli, status_of, voxels
from synthct.catalogue import find_bundle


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
    assert expected.max() > 0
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
