"""`synthct demo`."""

import tempfile
from pathlib import Path
from typing import Any

from monai.data import MetaTensor

from synthct.core.grid import Grid, voxels_of
from synthct.core.hounsfield import AIR_HU, BODY_ABOVE_HU
from synthct.core.resample import resample
from synthct.io.cases import Case
from synthct.io.scans import read_scan
from synthct.io.source import Source
from synthct.phantoms.chest import chest_ct
from synthct.phantoms.head import write_mr_series
from synthct.phantoms.lifelike import lifelike_head
from synthct.phantoms.shapes import phantom_patient
from synthct.report.pictures.differences import draw_differences
from synthct.workflows.drr import write_drrs
from synthct.workflows.run.batch import run
from synthct.workflows.run.status import DICOM_RESULT
from synthct.xray.drr import SetUp

TRUTH = "truth.png"


def run_demo(output_dir: Path) -> dict[Path, dict[str, Any]]:
    """Each job's output folder, status and error. The phantoms go through DICOM, as a patient's images would."""
    results = {}
    with tempfile.TemporaryDirectory() as scratch:
        mr_dir, out = Path(scratch) / "mr", output_dir / "head_phantom"
        mr, ct = lifelike_head()
        write_mr_series(mr, phantom_patient("HEAD"), mr_dir)
        results[out] = run_beside_truth(mr_dir, out, ct)
        views_dir, out = Path(scratch) / "views", output_dir / "chest_phantom"
        views_dir.mkdir()
        ct = chest_ct(Grid.centred((136, 104, 136), (2.5, 2.5, 2.5)))
        write_drrs(ct, phantom_patient("CHEST"), [], views_dir, SetUp())
        results[out] = run_beside_truth(views_dir, out, ct)
    return results


def run_beside_truth(inputs: Path, out: Path, truth: MetaTensor) -> dict[str, Any]:
    status = run(inputs, out, overwrite=True)
    ct = read_scan(Source([out / DICOM_RESULT]), "CT")[0]
    truth = resample(truth, Grid.of(ct), AIR_HU)
    body = voxels_of(truth) > BODY_ABOVE_HU
    draw_differences(ct, Case(None, truth, Grid.of(ct).holding(body.float()))).save(out / TRUTH)
    return status | {"mae_hu": (voxels_of(ct) - voxels_of(truth))[body].abs().mean().item()}
