"""Sends studies to `synthct serve` on loopback with dcmtk, four at a time, killing it midway.

The destination is down until after the restart. Then it fails midway through each series, and answers "duplicate"
for what it has. Last, one study is sent again, and one series comes in two parts further apart than settle_seconds.
One in eleven lacks a slice. Exits with 1 unless those are refused, each other ends with one whole CT, and the
audit record follows them all.
"""

import argparse
import json
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter, defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import pydicom
from pydicom.uid import CTImageStorage, EncapsulatedPDFStorage, generate_uid
from pynetdicom import AE, evt

from synthct.workflows.serve.audit import read_audit
from synthct.workflows.serve.spool import AUDIT, safe_name, study_of

PORT, DESTINATION_PORT, LOOPBACK = 11190, 11191, "127.0.0.1"
DUPLICATE, OUT_OF_RESOURCES, FAILS_AFTER_IMAGES = 0x0111, 0xA700, 4
SITE = {
    "node": {"port": PORT, "callers": ["SCANNER"], "settle_seconds": 1, "retry_seconds": 5},
    "destination": {"ae_title": "PLANNING", "host": LOOPBACK, "port": DESTINATION_PORT},
}
DEADLINE = time.monotonic() + 1200


class Destination:
    """Stores one image of each series but says that it could not, as a database that times out would."""

    def __init__(self) -> None:
        self.studies: dict[str, dict[str, dict[str, pydicom.Dataset]]] = defaultdict(lambda: defaultdict(dict))
        self.answers: Counter[int] = Counter()
        self.notices: set[str] = set()
        self.node_pid, self.memory_mb = 0, dict[int, int]()

    def store(self, event: Any) -> int:
        image = event.dataset
        if image.Modality == "DOC":
            self.notices.add(image.StudyInstanceUID)
            return 0
        series = self.studies[image.StudyInstanceUID][image.SeriesInstanceUID]
        if image.SOPInstanceUID in series:
            answer = DUPLICATE
        else:
            del image.PixelData, image.SourceImageSequence
            series[image.SOPInstanceUID] = image
            answer = OUT_OF_RESOURCES if len(series) == FAILS_AFTER_IMAGES else 0
        self.answers[answer] += 1
        self.memory_mb[len(self.studies)] = int(Path(f"/proc/{self.node_pid}/statm").read_text().split()[1]) // 256
        return answer

    def cts(self, study: Path) -> list[list[pydicom.Dataset]]:
        return [list(series.values()) for series in self.studies[study.name].values()]


def wait_for(condition: Callable[[], object]) -> None:
    while not condition():
        if time.monotonic() > DEADLINE:
            raise SystemExit("Out of time.")
        time.sleep(0.5)


def depth_mm(image: pydicom.Dataset) -> float:
    return np.cross(*np.reshape(image.ImageOrientationPatient, (2, 3))) @ np.array(image.ImagePositionPatient)


def copy_as_new_study(source: Path, root: Path, has_gap: bool = False) -> Path:
    """A folder named by the study's UID, with the series' lower and upper half in a folder each."""
    uids = {"StudyInstanceUID": generate_uid(), "SeriesInstanceUID": generate_uid()}
    study, images = root / uids["StudyInstanceUID"], sorted(map(pydicom.dcmread, source.iterdir()), key=depth_mm)
    for index, image in enumerate(images[:5] + images[5 + has_gap :]):
        half = study / ("lower" if index < len(images) / 2 else "upper")
        half.mkdir(parents=True, exist_ok=True)
        image.update({**uids, "SOPInstanceUID": generate_uid()})
        image.save_as(half / f"{index}.dcm", enforce_file_format=True)
    return study


def send(folder: Path, storescu: str) -> None:
    """Again and again until it is acknowledged, as a scanner would."""
    command = [storescu, "-aet", "SCANNER", "-aec", "SYNTHCT", "+sd", "+r", LOOPBACK, str(PORT), str(folder)]
    wait_for(lambda: subprocess.run(command, capture_output=True, check=False).returncode == 0)


def wait_until_idle(spool: Path) -> None:
    wait_for(
        lambda: not any(any((spool / name).iterdir()) for name in 2 * ("incoming", "working", "outgoing", "notices"))
    )


def soak(root: Path, studies: list[Path], in_parts: Path, storescu: str) -> Destination:
    (root / "site.json").write_text(json.dumps(SITE))
    spool, destination, entity = root / "spool", Destination(), AE("PLANNING")
    serve = [sys.executable, "-m", "synthct", "serve", "--site", str(root / "site.json"), "--spool", str(spool)]
    for sop_class in (CTImageStorage, EncapsulatedPDFStorage):
        entity.add_supported_context(sop_class)
    node = subprocess.Popen(serve)
    try:
        with ThreadPoolExecutor(4) as senders:
            sending = [senders.submit(send, study, storescu) for study in studies]
            wait_for(lambda: sum(job.done() for job in sending) >= len(studies) // 2 and any(spool.glob("outgoing/*")))
            node.kill()
            node.wait()
            node = subprocess.Popen(serve)
            destination.node_pid = node.pid
            time.sleep(20)
            entity.start_server((LOOPBACK, DESTINATION_PORT), False, None, [(evt.EVT_C_STORE, destination.store)])
        for folder in (studies[0], in_parts / "lower", in_parts / "upper"):
            wait_until_idle(spool)
            send(folder, storescu)
        wait_until_idle(spool)
    finally:
        node.terminate()
        node.wait()
        entity.shutdown()
    return destination


def names(studies: list[Path]) -> set[str]:
    return {safe_name(study.name) for study in studies}


def checks(
    destination: Destination, studies: list[Path], faulty: list[Path], in_parts: Path, spool: Path
) -> dict[str, bool]:
    """The studies are copies of one MR, so all whole CTs have the same slices."""
    events = defaultdict(set)
    for entry in read_audit(spool / AUDIT):
        events[entry["study"]].add(entry["event"])
    cts = [destination.cts(study) for study in studies]
    # The first part has a CT of its own, unless the model's check refused half a volume.
    *halves, joined = destination.cts(in_parts) or [[]]
    slices = {tuple(sorted(image.InstanceNumber for image in ct)) for ct in (joined, *(c for s in cts for c in s))}
    return {
        "Each study has one series": all(len(series) == 1 for series in cts),
        "Each CT is whole, also the one from two parts": slices == {tuple(range(1, len(joined) + 1))},
        "That one supersedes its first part's, under another number": len(halves) <= 1
        and all(
            half[0].SeriesInstanceUID in joined[0].ImageComments and half[0].SeriesNumber != joined[0].SeriesNumber
            for half in halves
        ),
        "The destination failed, and answered duplicate": {OUT_OF_RESOURCES, DUPLICATE} <= set(destination.answers),
        "Only the faulty studies are refused": set(map(study_of, spool.glob("refused/*"))) == names(faulty),
        "The destination was told of each": destination.notices >= {study.name for study in faulty},
        "The audit record follows each sound study": all(
            events[name] >= {"arriving", "converted", "delivered"} for name in names([*studies, in_parts])
        ),
        "And each faulty one": all(events[name] >= {"arriving", "refused", "reported"} for name in names(faulty)),
    }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("mr", type=Path, help="a folder with one MR series")
    parser.add_argument("storescu", type=shutil.which, help="dcmtk's storescu")
    parser.add_argument("--studies", type=int, default=20, help="how many come in one part (default: 20)")
    arguments = parser.parse_args()
    if not arguments.storescu or arguments.studies < 1:
        parser.error("Give a storescu that can be run, and at least one study.")
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch)
        in_parts, *studies = (copy_as_new_study(arguments.mr, root) for _ in range(arguments.studies + 1))
        faulty = [copy_as_new_study(arguments.mr, root, has_gap=True) for _ in range(arguments.studies // 10)]
        mixed = sorted(studies[1:] + faulty)  # by their random UIDs
        destination = soak(root, [studies[0], *mixed], in_parts, arguments.storescu)
        outcome = checks(destination, studies, faulty, in_parts, root / "spool")
    print("Slices in the CTs of the series in two parts:", [len(ct) for ct in destination.cts(in_parts)])
    print("The destination's answers:", {f"0x{code:04X}": count for code, count in destination.answers.items()})
    print("The node's memory in MB, by studies delivered:", destination.memory_mb)
    for claim, holds in outcome.items():
        print(f"{claim}: {'yes' if holds else 'NO'}")
    return 0 if all(outcome.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
