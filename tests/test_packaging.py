import configparser
import json
import os
import shutil
import subprocess
import sys
import zipfile

import pydicom
import pytest
from packaging.requirements import Requirement
from packaging.version import Version

import synthct
from helpers import BRIEFLY, REPOSITORY, cli, overlay

IMAGENET = ["huggingface_hub", "safetensors", "torchmetrics"]

# Answers as Docker with buildx would, and keeps the build context in place of building it.
DOCKER = """#!{python}
import json, shutil, sys
words = " ".join(sys.argv[1:])
if "buildx ls" in words:
    print(json.dumps({{"Name": "holoscan_app_builder", "Driver": "docker-container"}}))
elif "buildx inspect" in words:
    print("Name: holoscan_app_builder\\nDriver: docker-container")
elif "image inspect" in words:
    print(json.dumps([{{"Id": "sha256:0"}}]))
elif "buildx build" in words:
    shutil.copytree(sys.argv[-1], {context!r})
"""


def test_the_real_packager_gets_a_context_that_runs(tmp_path, monkeypatch, views_dir):
    context, docker = tmp_path / "context", tmp_path / "bin/docker"
    docker.parent.mkdir()
    docker.write_text(DOCKER.format(python=sys.executable, context=str(context)))
    docker.chmod(0o755)
    monkeypatch.setenv("PATH", f"{docker.parent}{os.pathsep}{os.environ['PATH']}")
    (tmp_path / "site.json").write_text(json.dumps({"output": {"series_number": 42}}))
    assert cli("package", "-t", "synthct:test", "--site", tmp_path / "site.json") == 0
    assert sorted(path.name for path in (context / "models").iterdir()) == [
        "mr_to_ct_head",
        "mr_to_ct_limb",
        "mr_to_ct_pelvis",
        "xray_to_ct_chest",
    ]
    assert "holoscan-cu13==4.2.0" in (context / "pip/requirements.txt").read_text()

    paths = {"INPUT": views_dir, "OUTPUT": tmp_path / "out", "MODEL": context / "models"}
    environment = os.environ | {f"HOLOSCAN_{name}_PATH": str(path) for name, path in paths.items()}
    subprocess.run([sys.executable, context / "app"], env=environment, cwd=tmp_path, check=True)
    assert pydicom.dcmread(tmp_path / "out/ct/0001.dcm").SeriesNumber == 42


def requirements_in(text):
    lines = (line.partition("#")[0].strip() for line in text.splitlines())
    return {requirement.name: requirement.specifier for requirement in map(Requirement, filter(None, lines))}


def declared(*groups):
    setup = configparser.ConfigParser()
    setup.read(REPOSITORY / "setup.cfg")
    lists = {"base": setup["options"]["install_requires"], **setup["options.extras_require"]}
    return requirements_in("\n".join(lists[group] for group in groups or lists))


def pins():
    return requirements_in((REPOSITORY / "constraints.txt").read_text())


def test_each_requirement_has_one_exact_pin_within_its_range():
    ranges = declared()
    del ranges["nvidia-cuda-runtime"]  # a CUDA build of torch pins it
    assert pins().keys() == ranges.keys()
    for name, (pin,) in pins().items():
        assert pin.operator == "==" and Version(pin.version) in ranges[name], name


def test_what_users_install_has_a_lower_bound_and_no_pin():
    for name, allowed in declared("base", "dose", "imagenet").items():
        operators = {bound.operator for bound in allowed}
        assert ">=" in operators and "==" not in operators, name


def test_the_apps_version_is_the_packages():
    assert f"version: {synthct.__version__}\n" in (REPOSITORY / "app/app.yaml").read_text()


@pytest.mark.parametrize(
    ("missing", "use"), [("torchmetrics", "score"), ("huggingface_hub", "loss"), ("safetensors", "start")]
)
def test_lpips_and_the_imagenet_start_name_their_missing_extra(tmp_path, monkeypatch, capsys, chests, missing, use):
    monkeypatch.setitem(sys.modules, missing, None)
    brief = overlay(tmp_path / "brief.json", {**BRIEFLY, "settings#folds": 0, "settings#pool_size": 1})
    train = ["train", "--from-scratch", f"--overlay={brief}"]
    command = {
        "score": ["evaluate", "--lpips"],
        "loss": [*train, "--overlay=lpips_loss"],
        "start": [*train, "--overlay=imagenet_encoder"],
    }[use]
    assert cli(*command, "--bundle", "xray_to_ct_chest", "--data", chests, "-o", tmp_path / "out") == 2
    assert "pip install '.[imagenet]'" in capsys.readouterr().err and not (tmp_path / "out").exists()


def test_the_wheel_holds_every_file_under_one_package_and_does_both_jobs(tmp_path):
    folders = {
        "src/synthct": "",
        "app": "app/",
        "bundles": "bundles/",
        "configs": "configs/",
        "operators": "operators/",
    }
    source, expected = tmp_path / "source", set()
    for folder, inside in folders.items():
        copy = shutil.copytree(REPOSITORY / folder, source / folder, ignore=shutil.ignore_patterns("__pycache__"))
        expected |= {f"synthct/{inside}{path.relative_to(copy)}" for path in copy.rglob("*") if path.is_file()}
    for name in ("setup.cfg", "pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(REPOSITORY / name, source)
    subprocess.run(
        [sys.executable, "-m", "pip", "wheel", "-q", "--no-deps", "--no-build-isolation", "-w", tmp_path, source],
        check=True,
    )
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        assert {name for name in wheel.namelist() if ".dist-info/" not in name} == expected
    install = [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--no-index", "--target", tmp_path / "site"]
    subprocess.run([*install, wheel.filename], check=True)
    # As without the extras: importing any of their packages fails.
    extras = ["monai.deploy", "pydosert", "shapely", "skimage", "matplotlib", *IMAGENET]
    code = f"import sys; sys.modules.update(dict.fromkeys({extras}));"
    code += "from synthct import evaluate, train;"
    code += "from synthct.cli import main; print(main.__file__, main.main(['demo', '-o', 'out']),"
    code += "main.main(['package', '--stage-only', 'map']), main.main(['dose', '--ct', 'a', '--sct', 'b', '-o', 'c']))"
    environment = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
    ran = subprocess.run([sys.executable, "-c", code], env=environment, cwd=tmp_path, capture_output=True, text=True)
    assert ran.stdout.endswith(f"{tmp_path}/site/synthct/cli/main.py 0 0 2\n") and "the extra `dose`" in ran.stderr
    assert len(list(tmp_path.glob("out/*/report.html"))) == 2
    staged = requirements_in((tmp_path / "map/app/requirements.txt").read_text())
    assert staged == {name: pins().get(name, allowed) for name, allowed in declared("base", "deploy").items()}
    assert staged.keys().isdisjoint(IMAGENET)
