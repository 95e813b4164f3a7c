"""The audit record, the status, the monitor, and the report of a refusal."""

import hashlib
import http.client
import json
import re
from io import BytesIO

from pypdf import PdfReader

from helpers import cli, dicom_errors, free_port
from synthct.workflows.serve.audit import Audit, read_audit
from test_node import LOOPBACK, associate, destination, is_empty, send, serving, site, until  # noqa: F401
from test_node_faults import mr, quick_polls  # noqa: F401

# ruff: noqa: F811


def fetched(port, path):
    connection = http.client.HTTPConnection(LOOPBACK, port, timeout=10)
    connection.request("GET", path)
    answer = connection.getresponse()
    return answer.status, answer.read().decode()


def events_of(spool, series):
    study = hashlib.sha256(series[0].StudyInstanceUID.encode()).hexdigest()[:24]
    return [entry["event"] for entry in read_audit(spool / "audit") if entry["study"] == study]


def test_an_outage_a_refusal_and_a_stranger_can_all_be_followed(tmp_path, echo, site, capsys):
    port = site["node"]["monitor_port"] = free_port()
    sound, faulty, spool = mr(), mr(), tmp_path / "spool"
    with serving(spool, echo, site):
        assert associate(site, "STRANGER").is_rejected
        send(site, sound)
        send(site, faulty[:3] + faulty[4:])
        until(lambda: "postponed" in events_of(spool, sound) and not is_empty(spool / "refused"))
        assert cli("serve", "--status", "--spool", spool) == 0
        shown = capsys.readouterr().out
        assert (
            "is running" in shown
            and "the destination is down" in shown
            and re.search("refused: 1\n.*missing slice", shown)
        )
        assert fetched(port, "/health") == (200, "ok\n") and fetched(port, "/other")[0] == 404
        samples = dict(line.split() for line in fetched(port, "/metrics")[1].splitlines() if not line.startswith("#"))
        assert (
            samples['synthct_queue_length{queue="outgoing"}']
            == samples['synthct_events_total{event="rejected"}']
            == "1"
        )
        with destination(site) as received:
            until(lambda: is_empty(spool / "outgoing", spool / "notices"))
        (spool / "kept").rename(tmp_path / "gone")
        until(lambda: fetched(port, "/health")[0] == 503)
    assert events_of(spool, sound) == ["arriving", "received", "converted", "postponed", "delivered"]
    assert events_of(spool, faulty) == ["arriving", "received", "refused", "reported"]
    record = list(read_audit(spool / "audit"))
    assert [(entry["caller"], entry["address"]) for entry in record if entry["event"] == "rejected"] == [
        ("STRANGER", LOOPBACK)
    ]
    private = (sound[0].PatientID, sound[0].PatientName.family_name, sound[0].StudyInstanceUID)
    assert not any(word in json.dumps(record, ensure_ascii=False) + shown for word in private)
    assert cli("serve", "--status", "--spool", spool) == 0 and "NOT running" in capsys.readouterr().out

    (notice,) = (image for image in received if image.Modality == "DOC")
    assert (notice.StudyInstanceUID, notice.PatientID) == (faulty[0].StudyInstanceUID, faulty[0].PatientID)
    assert "missing slice" in " ".join(PdfReader(BytesIO(notice.EncapsulatedDocument)).pages[0].extract_text().split())
    notice.save_as(tmp_path / "notice.dcm", implicit_vr=True, enforce_file_format=True)
    assert dicom_errors(tmp_path / "notice.dcm") == []


def test_a_line_that_was_cut_short_costs_no_other(tmp_path):
    audit = Audit(tmp_path)
    audit.record("started")
    with next(tmp_path.iterdir()).open("a") as file:
        file.write('{"time": "20')
    audit.record("stopped")
    assert [entry["event"] for entry in read_audit(tmp_path)] == ["started", "stopped"]
