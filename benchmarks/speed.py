"""Times synthct beside the yardstick, in one run: python benchmarks/speed.py HEAD_DICOM CHEST_CT LIMB_DICOM"""

import argparse
import json
import platform
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import torch
from monai.inferers import sliding_window_inference
from monai.networks.nets import DynUNet

import synthct
from synthct.catalogue import find_overlay, read_json
from synthct.jobs.exam import read_scan
from synthct.networks.swin_vnet import SwinVnet
from synthct.precision import channels_last, choose_device, choose_dtype, tuned_copy
from synthct.volumes.grid import Grid, voxels_of
from synthct.volumes.resample import resample, resize

USUAL = (192, 192, 96)
# A small go-between, because a child's peak memory starts at its parent's.
PEAK = """import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"""


def median_seconds(work: Callable[[], object], repeats: int) -> float:
    """After one run to warm up."""
    times = []
    for _ in range(repeats + 1):
        start = time.perf_counter()
        work()
        if torch.cuda.is_available():
            torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return statistics.median(times[1:])


@torch.no_grad()
def yardstick_seconds(device: torch.device, dtype: torch.dtype, repeats: int) -> float:
    """nnU-Net's default shape on 192 x 192 x 96: the network alone, channels-last, in the product's precision."""
    network = DynUNet(3, 1, 1, [3] * 6, [1, 2, 2, 2, 2, 2], [2] * 5, filters=[32, 64, 128, 256, 320, 320])
    network, volume = channels_last(network.to(device, dtype).eval()), torch.randn(1, 1, *USUAL).to(device, dtype)
    return median_seconds(
        lambda: sliding_window_inference(volume, (128, 128, 96), 1, network, 0.5, "gaussian"), repeats
    )


@torch.no_grad()
def paper_window_seconds(device: torch.device, dtype: torch.dtype) -> dict[str, float]:
    paper = read_json(find_overlay("mc_iddpm_brain"))["changes#network_def"]
    network = SwinVnet(**{**paper, "depth_first": False}).to(device).eval()  # the faster order for plain float32
    window, tuned = torch.randn(1, 2, 64, 64, 4, device=device), tuned_copy(SwinVnet(**paper).to(device), dtype)
    return {
        "plain": median_seconds(lambda: network(window), 5),
        "tuned": median_seconds(lambda: tuned(window.to(dtype)), 5),
    }


def timed_command(command: list[str], out: Path) -> dict[str, float]:
    """A cold start in a new process. `status.json` gives the stages."""
    start = time.perf_counter()
    peak_kb = subprocess.run(
        [sys.executable, "-c", PEAK, sys.executable, *command], check=True, capture_output=True
    ).stdout
    stages = json.loads((out / "status.json").read_text())["seconds"] if (out / "status.json").exists() else {}
    return {"whole": time.perf_counter() - start, **stages, "peak_gb": int(peak_kb) / 1e6}


def commands(arguments: argparse.Namespace, scratch: Path) -> dict[str, str]:
    """Each row's arguments to Python, with OUT for its output folder."""
    head, limb = (read_scan([path], "MR")[0] for path in (arguments.head, arguments.limb))
    # The part of the head that has the least air.
    centre_mm = Grid.of(head).corners_mm().mean(0)
    centre_mm[2] += 45
    usual = resample(head, Grid.centred(USUAL, (1, 1, 1), centre_mm), 0)
    volumes = {"usual": usual, "tenfold": resize(usual, (414, 414, 207)), "limb": resize(limb, USUAL)}
    volumes["tenfold_area"] = Grid.centred((384, 384, 240), (1, 1, 1)).holding(
        voxels_of(usual).repeat(2, 2, 3)[..., :240]
    )
    volumes["limb_area"] = Grid.centred(USUAL, (1.5, 1.5, 3.27)).holding(voxels_of(volumes["limb"]))
    for name, volume in volumes.items():
        synthct.write_volume(volume, scratch / f"{name}.nii.gz")
    synthct.drr(arguments.chest, scratch / "views")
    run, root = "-m|synthct|run|-o|OUT|", synthct.Bundle("mr_to_ct_head").root
    head_only, limb_only = "|--bundle|mr_to_ct_head|--force", "|--bundle|mr_to_ct_limb|--force"
    monai = f"-m|monai.bundle|run|--config_file|{root}/configs/inference.json|--bundle_root|{root}|--output_dir|OUT"
    return {
        "Head, 192 x 192 x 96 at 1 mm, NIfTI": f"{run}{scratch}/usual.nii.gz",
        "The same through monai.bundle run": f"{monai}|--dataset_dir|{scratch}/usual.nii.gz",
        "The same in ten times the voxels": f"{run}{scratch}/tenfold.nii.gz",
        "Ten times the anatomy at 1 mm": f"{run}{scratch}/tenfold_area.nii.gz{head_only}",
        "Whole head, DICOM": f"{run}{arguments.head}",
        "The same through the app": f"-m|synthct.app|-o|OUT|-i|{arguments.head}",
        "Limb, 192 x 192 x 96 at the model's spacing": f"{run}{scratch}/limb_area.nii.gz{limb_only}",
        "Limb as scanned, DICOM": f"{run}{arguments.limb}",
        "Two radiographs to 128³, DICOM": f"{run}{scratch}/views",
        "drr": f"-m|synthct|drr|-o|OUT|{arguments.chest}",
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("head", "chest", "limb"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    device = choose_device()
    dtype = choose_dtype("auto", device)
    print(f"{platform.machine()}, {torch.get_num_threads()} threads, {device}, {dtype}; medians of {arguments.repeats}")
    yardstick = yardstick_seconds(device, dtype, arguments.repeats)
    print(f"Yardstick: {yardstick:.2f} s\n\n| Input | Whole | read | infer | write | Yardstick / infer | Peak GB |")
    with tempfile.TemporaryDirectory() as folder:
        for name, command in commands(arguments, Path(folder)).items():
            outs = [Path(tempfile.mkdtemp(dir=folder)) for _ in range(arguments.repeats)]
            runs = [
                timed_command([str(out) if word == "OUT" else word for word in command.split("|")], out) for out in outs
            ]
            row = {key: statistics.median(run[key] for run in runs) for key in runs[0]}
            if "infer" in row:
                row["ratio"] = yardstick / row["infer"]
            cells = (
                f"{row[key]:.2f}" if key in row else ""
                for key in ("whole", "read", "infer", "write", "ratio", "peak_gb")
            )
            print(f"| {name} | {' | '.join(cells)} |", flush=True)
    print("\nThe paper's network, seconds a window:", paper_window_seconds(device, dtype))
    # Anything of synthct's above has retuned this process's allocator, which helps any network.
    print(f"Yardstick with synthct's allocator settings: {yardstick_seconds(device, dtype, arguments.repeats):.2f} s")


if __name__ == "__main__":
    main()
