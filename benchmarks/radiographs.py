"""Scores a chest bundle with and without Real2Sim: python benchmarks/radiographs.py BUNDLE CHEST_CTS [PAIRS OUT]

CHEST_CTS are scored from clean DRRs, and from DRRs spoilt in ways that training never uses. PAIRS are real
radiographs, which have no true CT: they get a correlation each, and a contact sheet in OUT.
"""

import sys
from io import BytesIO
from pathlib import Path

import numpy as np
import torch
from monai.data import MetaTensor
from PIL import Image
from skimage import exposure

from synthct import Bundle
from synthct.bundle.values import Prediction
from synthct.core.grid import Grid, voxels_of
from synthct.core.hounsfield import AIR_HU
from synthct.core.resample import resample
from synthct.io.cases import Case, find_cases
from synthct.report.pictures.planes import grey, panel
from synthct.workflows.evaluate.metrics import score
from synthct.xray.cases import read_chest
from synthct.xray.drr import SetUp
from synthct.xray.lungs import lung_labels, volumes_ml
from synthct.xray.radiographs.frame import unframed
from synthct.xray.radiographs.placing import place
from synthct.xray.radiographs.radiograph import Radiograph, shrunk
from synthct.xray.training.real2sim import find_pairs, read_any_radiograph

TILE = 176


def spoilt(water_mm: torch.Tensor, random: np.random.Generator) -> torch.Tensor:
    """Beam hardening, photon noise, a grid's lines, vignetting, CLAHE and JPEG."""
    thickness = water_mm.numpy().astype(float)
    columns, rows = np.indices(thickness.shape) / len(thickness) - 0.5
    transmitted = 0.6 * np.exp(-0.028 * thickness) + 0.4 * np.exp(-0.015 * thickness) + 0.003
    transmitted *= (1 - 0.3 * (columns**2 + rows**2)) * (1 + 0.02 * np.sin(500 * columns))
    image = exposure.rescale_intensity(-np.log(random.poisson(3e5 * transmitted)), out_range=(0.0, 1.0))
    encoded = BytesIO()
    Image.fromarray(np.uint8(255 * exposure.equalize_adapthist(image, clip_limit=0.01))).save(
        encoded, "JPEG", quality=80
    )
    return torch.from_numpy(np.array(Image.open(encoded), np.float32))


def scores(made: Prediction, shift_mm: np.ndarray, case: Case) -> list[float]:
    """MAE, PSNR and bone Dice; then the error in percent of the total, the left and the right lung volume."""
    ct = resample(Grid.of(made.ct).shifted(shift_mm).holding(voxels_of(made.ct)), Grid.of(case.ct), AIR_HU)
    found, truth = score(voxels_of(ct), case), volumes_ml(lung_labels(case.ct), Grid.of(case.ct))
    lungs = volumes_ml(made.findings.lungs.on(Grid.of(made.ct)).numpy(), Grid.of(made.ct))
    errors = [100 * (truth[side] / lungs[side] - 1) for side in truth]
    return [found["mae_hu"], found["psnr_db"], found["bone_dice"], *errors]


def synthesised(bundle: Bundle, views: list) -> Prediction:
    return bundle.synthesise(bundle.prepare(bundle.input.exam_of(views)))


def simulated(bundle: Bundle, case: Case) -> dict[str, list[float]]:
    random, room = np.random.default_rng(0), SetUp()
    views = [view._replace(water_mm=spoilt(view.water_mm, random), is_calibrated=False) for view in case.image]
    pixel_mm = room.detector_mm / room.pixels * room.source_to_isocentre_mm / room.source_to_detector_mm
    greys = (views[0].water_mm.flip(0), views[1].water_mm)
    films = [Radiograph(image, None, pixel_mm, room.source_to_isocentre_mm) for image in greys]
    # A film's CT lies about the lungs that were found. The true isocentre is at the middle of each picture.
    frontal, lateral = (
        view.view.detector.corners_mm().mean(0) for view in place(films, bundle.component("locator"))[0]
    )
    shift_mm = views[0].isocentre_mm - (frontal + lateral) / (1, 1, 2) - frames_mm(films)
    runs = {"Spoilt, RT Image": (views, np.zeros(3)), "Spoilt, DX": (films, shift_mm)}
    runs |= {} if bundle.settings["real2sim"] else {"Clean": (case.image, np.zeros(3))}
    return {name: scores(synthesised(bundle, given), shift, case) for name, (given, shift) in runs.items()}


def frames_mm(films: list[Radiograph]) -> np.ndarray:
    """How far cutting the pictures out of their frames moves their middle."""
    (right, down), (forward, other_down) = (
        (np.array([side.start + side.stop for side in unframed(film.grey)[1]]) - film.grey.shape) / 2 * film.pixel_mm
        for film in films
    )
    return np.array([right, -forward, (down + other_down) / 2])


def tiles(name: str, image: torch.Tensor, ct: MetaTensor, correlation: float) -> list[Image.Image]:
    """The input, then three axial slices, a coronal and a sagittal one. The patient's right or front is on the left."""
    hu = voxels_of(ct)
    views = [view / view.max() for view in image[::2]]
    cuts = [grey(cut, -1000, 500) for cut in (hu[..., 44], hu[..., 56], hu[..., 80], hu[:, 70], hu[64])]
    labels = [name, f"r {correlation:.2f}", *[""] * len(cuts)]
    return [panel(shrunk(v.flip(0, 1).T, [TILE] * 2), label) for v, label in zip(views + cuts, labels, strict=True)]


def main(name: str, chest_dir: str, pair_dir: str = "", out: str = ".") -> None:
    cases, pairs = (
        [read_chest(case) for case in find_cases(chest_dir, "val")],
        find_pairs(Path(pair_dir)) if pair_dir else [],
    )
    Path(out).mkdir(exist_ok=True)
    for real2sim in (False, True):
        bundle = Bundle(name, settings={"real2sim": real2sim})
        print(f"Real2Sim {'on' if real2sim else 'off'}")
        results = [simulated(bundle, case) for case in cases]
        for row in results[0]:
            table = np.array([result[row] for result in results])
            print("  {}: {:.1f} HU, {:.2f} dB, Dice {:.3f}, lungs {:.1f}%".format(row, *np.abs(table[:, :4]).mean(0)))
            print("    true volumes over ours, less 100%: total, left, right", *table[:, 3:].T.round(1).tolist())
        if not pairs:
            return
        sheet, correlations = Image.new("RGB", (7 * TILE, len(pairs) * TILE)), []
        for y, paths in enumerate(pairs):
            prepared = bundle.prepare(bundle.input.exam_of([read_any_radiograph(path) for path in paths]))
            made, problem = bundle.synthesise(prepared), bundle.check(prepared).problem
            problem = problem or made.findings.problem
            correlations.append(made.findings.measures["projection_correlation"])
            for x, tile in enumerate(
                tiles(paths[0].stem + " REFUSED" * bool(problem), prepared.image, made.ct, correlations[-1])
            ):
                sheet.paste(tile, (x * TILE, y * TILE))
        sheet.save(Path(out) / f"real2sim_{'on' if real2sim else 'off'}.png")
        print(f"  {len(pairs)} real pairs: correlation {np.mean(correlations):.3f}, least {min(correlations):.3f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
