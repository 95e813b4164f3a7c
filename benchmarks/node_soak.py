"""Sends 20 studies to `synthct serve` on loopback with dcmtk, four at a time, killing it midway.

The destination is down until after the restart. Usage: python benchmarks/node_soak.py MR_DICOM STORESCU
"""

import json
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import pydicom
from pydicom.uid import CTImageStorage, generate_uid
from pynetdicom import AE, evt

STUDIES, PORT, DESTINATION_PORT, LOOPBACK = 20, 11190, 11191, "127.0.0.1"
DEADLINE = time.monotonic() + 1200


def wait_for(condition: Any) -> None:
    while not condition():
        if time.monotonic() > DEADLINE:
            raise SystemExit("Out of time.")
        time.sleep(0.5)


def copy_as_new_study(source: Path, folder: Path) -> Path:
    folder.mkdir()
    uids = {"StudyInstanceUID": generate_uid(), "SeriesInstanceUID": generate_uid()}
    for path in source.iterdir():
        image = pydicom.dcmread(path)
        image.update({**uids, "SOPInstanceUID": generate_uid()})
        image.save_as(folder / path.name, enforce_file_format=True)
    return folder


def send(study: Path) -> None:
    """Again and again until it is acknowledged, as a scanner would."""
    command = [sys.argv[2], "-aet", "SCANNER", "-aec", "SYNTHCT", "+sd", LOOPBACK, str(PORT), str(study)]
    wait_for(lambda: subprocess.run(command, capture_output=True, check=False).returncode == 0)


def main(root: Path) -> None:
    studies = [copy_as_new_study(Path(sys.argv[1]), root / f"study{n}") for n in range(STUDIES)]
    site = {
        "node": {"port": PORT, "callers": ["SCANNER"], "settle_seconds": 1, "retry_seconds": 5},
        "destination": {"ae_title": "PLANNING", "host": LOOPBACK, "port": DESTINATION_PORT},
    }
    (root / "site.json").write_text(json.dumps(site))
    serve = [
        sys.executable,
        "-m",
        "synthct",
        "serve",
        "--site",
        str(root / "site.json"),
        "--spool",
        str(root / "spool"),
    ]
    arrived, memory_mb = defaultdict(list), {}

    def store(event: Any) -> int:
        image = event.dataset
        arrived[image.StudyInstanceUID].append((image.SeriesInstanceUID, image.SOPInstanceUID))
        memory_mb[len(arrived)] = int(Path(f"/proc/{node.pid}/statm").read_text().split()[1]) // 256
        return 0

    destination, node = AE("PLANNING"), subprocess.Popen(serve)
    destination.add_supported_context(CTImageStorage)
    try:
        with ThreadPoolExecutor(4) as senders:
            sending = [senders.submit(send, study) for study in studies]
            wait_for(lambda: sum(job.done() for job in sending) >= STUDIES // 2 and any(root.glob("spool/outgoing/*")))
            node.kill()
            node.wait()
            node = subprocess.Popen(serve)
            time.sleep(20)
            destination.start_server((LOOPBACK, DESTINATION_PORT), False, None, [(evt.EVT_C_STORE, store)])
        wait_for(lambda: len(arrived) == STUDIES and not any(root.glob("spool/*/*")))
        send(studies[0])
        wait_for(lambda: not any(root.glob("spool/*/*")))
    finally:
        node.terminate()
        node.wait()
        destination.shutdown()
    print("Studies that arrived:", len(arrived))
    print("Series a study:", {len({series for series, _ in images}) for images in arrived.values()})
    print("Distinct images a study:", {len(set(images)) for images in arrived.values()})
    print("Images that arrived again:", sum(len(images) - len(set(images)) for images in arrived.values()))
    print("The node's memory in MB, by studies delivered:", memory_mb)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
