import errno
import json
import ssl
import subprocess
import threading
import time
from contextlib import contextmanager

import pytest
from pydicom.uid import (
    CTImageStorage,
    EncapsulatedPDFStorage,
    MRImageStorage,
    ParametricMapStorage,
    RTStructureSetStorage,
)
from pynetdicom import AE, evt
from pynetdicom.sop_class import Verification

from helpers import free_port, make_series
from synthct import Bundle, Refusal
from synthct.core.site_settings import read_site
from synthct.workflows.run import outputs
from synthct.workflows.serve.service import Node
from synthct.workflows.serve.spool import Spool

LOOPBACK = "127.0.0.1"


def until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@pytest.fixture
def site():
    site = read_site().model_dump()
    site["node"] |= {"port": free_port(), "callers": ["SCANNER"], "settle_seconds": 0, "retry_seconds": 0.1}
    site["destination"] |= {"ae_title": "PLANNING", "host": LOOPBACK, "port": free_port()}
    return site


def node_for(spool, echo, site):
    return Node(spool, [Bundle(echo)], read_site().changed(**json.loads(json.dumps(site, default=str))))


@contextmanager
def serving(spool, echo, site):
    node = node_for(spool, echo, site)
    thread = threading.Thread(target=node.run)
    thread.start()
    try:
        until(node.listening.is_set)
        yield node.spool
    finally:
        node.stopping.set()
        thread.join()


@contextmanager
def destination(site, tls=None, also_takes=()):
    received, entity = [], AE("PLANNING")
    for sop_class in (CTImageStorage, ParametricMapStorage, EncapsulatedPDFStorage, *also_takes):
        entity.add_supported_context(sop_class)
    handlers = [(evt.EVT_C_STORE, lambda event: received.append(event.dataset) or 0)]
    entity.start_server((LOOPBACK, site["destination"]["port"]), False, tls, handlers)
    try:
        yield received
    finally:
        entity.shutdown()


def associate(site, title="SCANNER", **options):
    entity = AE(title)
    entity.add_requested_context(MRImageStorage)
    entity.add_requested_context(Verification)
    return entity.associate(LOOPBACK, site["node"]["port"], ae_title="SYNTHCT", **options)


def send(site, series, ending="release", **options):
    association = associate(site, **options)
    assert [association.send_c_store(image).Status for image in series] == [0] * len(series)
    getattr(association, ending)()


def is_empty(*folders):
    return not any(path for folder in folders for path in folder.iterdir())


def test_a_study_waits_out_the_destination_and_a_restart_and_repeats_its_uids(tmp_path, echo, site):
    series = make_series(shape=(9, 60, 46))
    with serving(tmp_path, echo, site) as spool:
        send(site, series)
        until(lambda: not is_empty(spool.outgoing))
    with destination(site) as received, serving(tmp_path, echo, site) as spool:
        until(lambda: is_empty(spool.outgoing))
        assert len(received) == 9 and received[0].FrameOfReferenceUID == series[0].FrameOfReferenceUID
        send(site, series[::-1])
        until(lambda: len(received) == 18 and is_empty(spool.incoming, spool.working, spool.outgoing))
    assert len({image.SOPInstanceUID for image in received}) == 9


def test_a_broken_transfer_is_completed_or_refused_never_converted(tmp_path, echo, site):
    series = make_series(shape=(9, 60, 46))
    with destination(site) as received, serving(tmp_path, echo, site) as spool:
        send(site, series[:5], "abort")
        send(site, make_series(shape=(4, 6, 6), StudyInstanceUID=series[0].StudyInstanceUID, SeriesDescription="T2"))
        time.sleep(0.6)
        assert len(list(spool.incoming.glob("*/*.dcm"))) == 9
        send(site, series[5:])
        until(lambda: len(received) == 9)
    site["node"]["abandon_minutes"] = 0
    with serving(tmp_path, echo, site) as spool:
        send(site, make_series()[:5], "abort")
        until(lambda: list(spool.refused.glob("*/status.json")))
    assert "broke off" in next(spool.refused.glob("*/status.json")).read_text() and len(received) == 9


def test_a_full_disk_only_delays_a_study(tmp_path, echo, site, monkeypatch):
    accidents, write = [OSError(errno.ENOSPC, "full")] * 4, outputs.write_ct_series

    def write_or_fail(*arguments):
        if accidents:
            raise accidents.pop()
        return write(*arguments)

    monkeypatch.setattr(outputs, "write_ct_series", write_or_fail)
    with destination(site) as received, serving(tmp_path, echo, site):
        send(site, make_series(shape=(9, 60, 46)))
        until(lambda: len(received) == 9)
    assert not accidents


def test_only_listed_callers_are_admitted(tmp_path, echo, site):
    with serving(tmp_path, echo, site):
        assert associate(site, "STRANGER").is_rejected
        association = associate(site)
        assert association.send_c_echo().Status == 0
        association.release()
    site["node"]["callers"] = []
    with pytest.raises(Refusal, match="No caller"):
        node_for(tmp_path / "other", echo, site).run()


@pytest.mark.filterwarnings("ignore:Invalid value")
def test_uids_never_become_paths_and_a_bad_study_is_kept_with_its_reason(tmp_path, echo, site):
    series = make_series(StudyInstanceUID="../../out")
    series[0].SOPInstanceUID = "../../../out"
    with serving(tmp_path / "spool", echo, site) as spool:
        send(site, series[:3] + series[4:])
        until(lambda: list(spool.refused.glob("*/status.json")))
    assert "missing slice" in next(spool.refused.glob("*/status.json")).read_text()
    assert [path.name for path in tmp_path.iterdir()] == ["spool"] and not list(tmp_path.rglob("out"))


def test_tls_in_both_directions(tmp_path, echo, site):
    certificate, key = tmp_path / "certificate.pem", tmp_path / "key.pem"
    command = f"openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=node -addext subjectAltName=IP:{LOOPBACK}".split()
    subprocess.run([*command, "-keyout", key, "-out", certificate], check=True, capture_output=True)
    site["node"] |= {"tls_certificate": certificate, "tls_key": key, "tls_callers_ca": certificate}
    site["destination"]["tls_ca"] = certificate
    client, server = (
        ssl.create_default_context(purpose, cafile=certificate)
        for purpose in (ssl.Purpose.SERVER_AUTH, ssl.Purpose.CLIENT_AUTH)
    )
    server.load_cert_chain(certificate, key)
    with destination(site, server) as received, serving(tmp_path / "spool", echo, site):
        assert not associate(site, tls_args=(client, LOOPBACK)).is_established  # it has no certificate yet
        client.load_cert_chain(certificate, key)
        send(site, make_series(shape=(9, 60, 46)), tls_args=(client, LOOPBACK))
        until(lambda: len(received) == 9)


def test_two_nodes_cannot_share_a_spool(tmp_path):
    first = Spool(tmp_path)
    with pytest.raises(Refusal, match="Another node"):
        Spool(tmp_path)
    first.close()
    Spool(tmp_path).close()


def test_the_structures_follow_the_ct_and_on_request_the_uncertainty_and_the_report(tmp_path, echo, site):
    site["output"] |= {"parametric_map": True, "pdf_report": True}
    with destination(site, also_takes=[RTStructureSetStorage]) as received, serving(tmp_path, echo, site):
        send(site, make_series())
        until(lambda: any(image.Modality == "OT" for image in received))
    assert [image.Modality for image in received[-4:]] == ["CT", "DOC", "RTSTRUCT", "OT"]
    assert len(received[-2].ROIContourSequence[0].ContourSequence[0].ContourData) >= 9
