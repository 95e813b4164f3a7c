"""Times every feature through every interface, beside the yardstick, in one run.

python benchmarks/speed.py HEAD_DICOM CHEST_CASE LIMB_CASE FRONTAL LATERAL PELVIS_MR
"""

import argparse
import json
import platform
import re
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import pydicom
import torch
from inputs import usual_pelvis, write_inputs
from pynetdicom import AE
from yardstick import paper_window_seconds, yardstick_seconds

import synthct
from synthct.bundle.catalogue import find_bundle
from synthct.core.precision import choose_device, choose_dtype

HEAD, LIMB, CHEST = "mr_to_ct_head", "mr_to_ct_limb", "xray_to_ct_chest"
COLUMNS = ("cold", "warm", "read", "infer", "write", "peak_gb")
LOOPBACK = "127.0.0.1"
Row = dict[str, float]
# A small go-between, because a child's peak memory starts at its parent's.
PEAK = """import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"""
API = "import sys, synthct; synthct.run(sys.argv[1], sys.argv[2])"


def stages_of(out: Path) -> Row:
    return json.loads((out / "status.json").read_text())["seconds"] if (out / "status.json").exists() else {}


def cold(words: list[object], out: Path) -> Row:
    """Python with these arguments, in a new process."""
    start, command = time.perf_counter(), [str(out if word == "OUT" else word) for word in words]
    peak_kb = subprocess.run(
        [sys.executable, "-c", PEAK, sys.executable, *command], check=True, capture_output=True
    ).stdout
    return {"cold": time.perf_counter() - start, **stages_of(out), "peak_gb": int(peak_kb) / 1e6}


def three_at_once(run: Callable[[Path], Row], out: Path) -> Row:
    """Their mean."""
    with ThreadPoolExecutor(3) as pool:
        runs = list(pool.map(run, (out / name for name in "abc")))
    return {key: statistics.mean(one[key] for one in runs) for key in runs[0]}


def served(folder: Path, out: Path) -> Row:
    """`synthct serve` on loopback, sent one study twice. The stages are the first conversion's."""
    with socket.create_server((LOOPBACK, 0)) as one, socket.create_server((LOOPBACK, 0)) as other:
        port, unused_port = one.getsockname()[1], other.getsockname()[1]
    site = {
        "node": {"port": port, "callers": ["BENCH"], "settle_seconds": 0},
        "destination": {"ae_title": "NOBODY", "host": LOOPBACK, "port": unused_port},
    }
    out.mkdir()
    (out / "site.json").write_text(json.dumps(site))
    images, sender = [pydicom.dcmread(path) for path in folder.rglob("*") if path.is_file()], AE("BENCH")
    sender.add_requested_context(images[0].SOPClassUID, images[0].file_meta.TransferSyntaxUID)
    command = [sys.executable, "-m", "synthct", "serve", "--site", out / "site.json", "--spool", out / "spool"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as node:
        try:
            next(line for line in node.stderr if "listening" in line)
            conversions = []
            for _ in range(2):
                association = sender.associate(LOOPBACK, port, ae_title="SYNTHCT")
                for image in images:
                    association.send_c_store(image)
                association.release()
                conversions.append(
                    json.loads(next(line for line in node.stderr if "converted" in line).partition("seconds")[2])
                )
            peak_kb = re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{node.pid}/status").read_text())[0]
        finally:
            node.terminate()
    return {**conversions[0], "warm": sum(conversions[1].values()), "peak_gb": int(peak_kb) / 1e6}


def rows(given: argparse.Namespace, made: Path) -> dict[str, Callable[[Path], Row]]:
    def command(*words: object) -> Callable[[Path], Row]:
        return partial(cold, ["-m", "synthct", *words, "-o", "OUT"])

    def interfaces(job: str, source: Path, bundle: str) -> dict[str, Callable[[Path], Row]]:
        root = find_bundle(bundle)
        monai = ["--config_file", root / "configs/inference.json", "--bundle_root", root, "--dataset_dir", source]
        return {
            f"* {job}: synthct run": command("run", source),
            f"* {job}: Python": partial(cold, ["-c", API, source, "OUT"]),
            f"* {job}: monai.bundle run": partial(cold, ["-m", "monai.bundle", "run", *monai, "--output_dir", "OUT"]),
            f"* {job}: the app": partial(cold, ["-m", "synthct.app", "-i", source, "-o", "OUT"]),
            f"{job}: serve": partial(served, source),
        }

    ct = given.limb / "ct.nii.gz"
    return {
        "* Head, 192 x 192 x 96 at 1 mm": command("run", made / "head.nii.gz"),
        "A tenth of its slices": command("run", made / "head_small.nii.gz", "--bundle", HEAD, "--force"),
        "It in ten times the voxels": command("run", made / "head_fine.nii.gz"),
        "Ten times its anatomy": command("run", made / "head_wide.nii.gz", "--bundle", HEAD, "--force"),
        "It with --quality best": command("run", made / "head.nii.gz", "--quality", "best"),
        **interfaces("Whole head, DICOM", given.head, HEAD),
        "* Whole head, DICOM: three runs at once": partial(three_at_once, command("run", given.head)),
        "* Limb, 192 x 192 x 96 at its model's spacing": command(
            "run", made / "limb.nii.gz", "--bundle", LIMB, "--force"
        ),
        "Ten times that anatomy": command("run", made / "limb_wide.nii.gz", "--bundle", LIMB, "--force"),
        "* Pelvis, 400 x 300 x 250 mm of body": command("run", made / "pelvis.nii.gz", "--bundle", "mr_to_ct_pelvis"),
        **interfaces("Two DRRs", made / "views", CHEST),
        "Two DRRs, --quality best": command("run", made / "views", "--quality", "best"),
        "A real pair, JPEG": command("run", made / "pair"),
        "It as 3000 x 3000 16-bit PNG": command("run", made / "pair_3000"),
        "drr": command("drr", given.chest / "ct.nii.gz"),
        "drr, ten times the voxels": command("drr", made / "chest_fine.nii.gz"),
        "dose, a limb": command("dose", "--ct", ct, "--sct", made / "dense.nii.gz"),
        "dose, ten times the voxels": command("dose", "--ct", made / "ct_fine.nii.gz", "--sct", made / "dense.nii.gz"),
        "prepare, one limb": command("prepare", made / "cases1"),
        "prepare, ten": command("prepare", made / "cases10"),
        "evaluate, one limb": command("evaluate", "--bundle", LIMB, "--data", made / "cases1"),
        "evaluate, ten": command("evaluate", "--bundle", LIMB, "--data", made / "cases10"),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("head", "chest", "limb", "frontal", "lateral", "pelvis"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--repeats", type=int, default=3, help="of the rows with a star; the rest run once")
    parser.add_argument("--only", default="", help="a regular expression for the rows to run")
    given, device = parser.parse_args(), choose_device()
    dtype = choose_dtype("auto", device)
    print(f"{platform.machine()}, {torch.get_num_threads()} threads, {device}, {dtype}")
    print(f"Yardstick: {yardstick_seconds(device, dtype, given.repeats):.2f} s\n\n| | {' | '.join(COLUMNS)} |")
    with tempfile.TemporaryDirectory() as folder:
        write_inputs(given.head, given.chest, given.limb, [given.frontal, given.lateral], Path(folder))
        synthct.write_volume(usual_pelvis(synthct.read_volume(given.pelvis)), Path(folder) / "pelvis.nii.gz")
        for name, measure in rows(given, Path(folder)).items():
            if re.search(given.only, name):
                runs = [
                    measure(Path(tempfile.mkdtemp(dir=folder)) / "out")
                    for _ in range(given.repeats if "*" in name else 1)
                ]
                cells = (
                    f"{statistics.median(run[key] for run in runs):.2f}" if key in runs[0] else "" for key in COLUMNS
                )
                print(f"| {name} | {' | '.join(cells)} |", flush=True)
        for bundle, data in ((HEAD, "cases1"), (LIMB, "cases1"), (LIMB, "cases10"), (CHEST, given.chest.resolve())):
            if re.search(given.only, "train"):
                print(f"Training {bundle} on {Path(data).name}: ", end="", flush=True)
                subprocess.run(
                    [sys.executable, Path(__file__).with_name("training.py"), bundle, Path(folder) / data], check=True
                )
    if re.search(given.only, "paper"):
        print("The paper's network, seconds a window:", paper_window_seconds(device, dtype))
        # Anything of synthct's above has retuned this process's allocator, which helps any network.
        print(f"Yardstick with synthct's allocator settings: {yardstick_seconds(device, dtype, 1):.2f} s")


if __name__ == "__main__":
    main()
