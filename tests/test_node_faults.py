"""The node under late parts, corrections, and faulty callers, destinations and machines."""

import copy
import errno
import json
import logging
import socket
import ssl
import subprocess
import time
from collections import defaultdict
from contextlib import ExitStack, contextmanager

import pytest
from pydicom import uid
from pydicom.pixels import get_decoder
from pynetdicom import AE, evt

from helpers import REPOSITORY, dicom_errors, make_series, save
from synthct import Bundle
from synthct.workflows.serve.spool import Spool, safe_name
from test_node import LOOPBACK, associate, is_empty, send, serving, site, until  # noqa: F401

# ruff: noqa: F811


def mr(**tags):
    return make_series(shape=(9, 30, 24), spacing_mm=(2.8, 3, 4), **tags)


def changed(series, **tags):
    series = copy.deepcopy(series)
    for image in series:
        image.update(tags)
    return series


@contextmanager
def planning(site, answer=lambda image, stored: 0, sop_class=uid.CTImageStorage):
    """A destination that stores an image unless `answer` gives a failure. Gives the images by UID."""
    stored, entity = {}, AE("PLANNING")

    def store(event):
        image = event.dataset
        image.file_meta = event.file_meta
        if (code := answer(image, stored)) in (0, 0xB000):
            stored[image.SOPInstanceUID] = image
        return code

    entity.add_supported_context(sop_class)
    entity.start_server((LOOPBACK, site["destination"]["port"]), False, None, [(evt.EVT_C_STORE, store)])
    try:
        yield stored
    finally:
        entity.shutdown()


def cts(stored):
    series = defaultdict(list)
    for image in stored.values():
        series[image.SeriesInstanceUID].append(image)
    return list(series.values())


def finish(spool):
    until(lambda: all(is_empty(spool.incoming, spool.working, spool.outgoing) for _ in range(2)))


def send_in_turn(site, spool, *parts):
    for part in parts:
        send(site, part)
        finish(spool)


def reasons(spool):
    return [json.loads(path.read_text())["reason"] for path in spool.refused.glob("*/status.json")]


@pytest.fixture(autouse=True)
def quick_polls(monkeypatch):
    monkeypatch.setattr("synthct.workflows.serve.service.POLL_SECONDS", 0.02)


@pytest.fixture
def log(caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("synthct"), "propagate", True)
    caplog.set_level(logging.INFO, "synthct")
    return caplog


@pytest.fixture
def accidents(monkeypatch):
    """Errors that the next inferences raise, one each."""
    errors, infer = [], Bundle.infer

    def infer_or_fail(*arguments, **options):
        if errors:
            raise errors.pop()
        return infer(*arguments, **options)

    monkeypatch.setattr(Bundle, "infer", infer_or_fail)
    return errors


def test_a_corrected_identity_gets_new_uids_and_none_of_the_old_files(tmp_path, echo, site):
    series = mr()
    corrected = changed(series, PatientID="ID-4712")
    with planning(site) as stored, serving(tmp_path, echo, site) as spool:
        send_in_turn(site, spool, series, corrected[:5])
        assert len(stored) == 9 and "Send the whole series" in reasons(spool)[0]
        send_in_turn(site, spool, corrected[5:], changed(corrected, PatientBirthDate="19700101"))
        assert not reasons(spool)
    assert [[image.PatientID for image in ct] for ct in cts(stored)] == [[f"ID-471{n}"] * 9 for n in (1, 2, 2)]


def test_a_late_part_joins_the_first_across_a_restart(tmp_path, echo, site):
    series = mr()
    with planning(site) as stored:
        for parts in ([series[:5]], [series[5:], series[:5]]):
            with serving(tmp_path / "spool", echo, site) as spool:
                send_in_turn(site, spool, *parts)
    half, whole = cts(stored)
    assert (len(half), len(whole), half[0].SeriesNumber, whole[0].SeriesNumber) == (5, 9, 9001, 9011)
    assert whole[0].SeriesDescription.endswith("SUPERSEDES 9001 RESEARCH ONLY")
    assert f"supersedes series 9001 ({half[0].SeriesInstanceUID})" in whole[0].ImageComments
    assert not dicom_errors(save(whole[:1], tmp_path / "ct") / "000.dcm")


def test_a_late_part_completes_a_refused_one(tmp_path, echo, site):
    series = mr()
    with planning(site) as stored, serving(tmp_path, echo, site) as spool:
        send_in_turn(site, spool, series[:3] + series[5:])
        assert "missing slice" in reasons(spool)[0]
        send_in_turn(site, spool, series[3:5])
    assert [len(ct) for ct in cts(stored)] == [9] and is_empty(spool.refused)


def test_a_superseded_ct_that_has_not_left_is_dropped(tmp_path, echo, site):
    series = mr()
    with serving(tmp_path, echo, site) as spool:
        for part in (series[:5], series[5:]):
            send(site, part)
            until(lambda: all(is_empty(spool.incoming, spool.working) for _ in range(2)))
    with planning(site) as stored, serving(tmp_path, echo, site) as spool:
        finish(spool)
    assert [len(ct) for ct in cts(stored)] == [9]


def test_each_series_of_a_study_gets_one_ct_with_its_own_number(tmp_path, echo, site):
    first = mr(SeriesDescription="T1")
    study = {"StudyInstanceUID": first[0].StudyInstanceUID}
    second, t2 = mr(SeriesDescription="T1 post", **study), mr(SeriesDescription="T2", **study)
    with planning(site) as stored, serving(tmp_path, echo, site) as spool:
        send_in_turn(site, spool, first + t2, first + t2 + second, second + t2 + first)
    assert [(len(ct), ct[0].SeriesNumber) for ct in cts(stored)] == [(9, 9001), (9, 9011)]
    assert is_empty(spool.refused) and not any("supersedes" in image.ImageComments for image in stored.values())


def test_nothing_is_kept_beyond_its_time_and_a_part_that_comes_later_is_refused(tmp_path, echo, site):
    series = mr()
    site["node"]["keep_source_hours"] = 0
    with planning(site) as stored, serving(tmp_path, echo, site) as spool:
        send_in_turn(site, spool, series[:5])
        until(lambda: is_empty(spool.kept))
        send_in_turn(site, spool, series[5:])
        assert len(stored) == 5 and "5 of that CT's source images are no longer kept" in reasons(spool)[0]
    site["node"] |= {"keep_refused_days": 0, "keep_history_days": 0}
    with serving(tmp_path, echo, site) as spool:
        until(lambda: is_empty(spool.refused, spool.history))
    assert [path.name for path in tmp_path.rglob("*") if path.is_file() and path.parent.name != "audit"] in (
        [],
        ["lock"],
    )


@pytest.mark.parametrize(("failure", "duplicate"), [(0xA700, 0x0111), (0x0110, 0xC123)])
def test_a_delivery_goes_on_where_it_failed(tmp_path, echo, site, failure, duplicate):
    failures = [failure]

    def answer(image, stored):
        if image.SOPInstanceUID in stored:
            return duplicate
        return failures.pop() if len(stored) == 4 and failures else 0

    with planning(site, answer) as stored, serving(tmp_path, echo, site) as spool:
        send_in_turn(site, spool, mr())
    assert len(stored) == 9 and not failures and is_empty(spool.refused)


def test_warnings_and_duplicates_are_logged_and_count_as_taken(tmp_path, echo, site, log):
    series = mr()
    with (
        planning(site, lambda image, stored: 0x0111 if image.SOPInstanceUID in stored else 0xB000),
        serving(tmp_path, echo, site) as spool,
    ):
        send_in_turn(site, spool, series, series)
    assert "9 files with the warning 0xB000" in log.text and "9 files with the warning 0x0111" in log.text
    assert is_empty(spool.refused)


def test_a_ct_that_is_turned_down_is_set_aside_and_can_be_sent_on(tmp_path, echo, site):
    unwanted = {5}
    with (
        planning(site, lambda image, _: 0xA900 * (image.InstanceNumber in unwanted)) as stored,
        serving(tmp_path, echo, site) as spool,
    ):
        send(site, mr())
        until(lambda: reasons(spool))
        assert "0xA900. It has taken 8 of 10 files" in reasons(spool)[0]
        unwanted.clear()
        (job,) = spool.refused.iterdir()
        job.rename(spool.outgoing / job.name)
        finish(spool)
    assert len(stored) == 9


def test_a_destination_that_takes_no_ct_or_stays_down_is_given_up(tmp_path, echo, site):
    with planning(site, sop_class=uid.MRImageStorage), serving(tmp_path / "a", echo, site) as spool:
        send(site, mr())
        until(lambda: reasons(spool))
    assert "takes no CT images" in reasons(spool)[0]
    site["node"]["give_up_hours"] = 0
    with serving(tmp_path / "b", echo, site) as spool:
        send(site, mr())
        until(lambda: reasons(spool))
    assert "is down" in reasons(spool)[0]


def test_silent_connections_block_nobody_and_are_dropped(tmp_path, echo, site, monkeypatch):
    certificate, key = tmp_path / "certificate.pem", tmp_path / "key.pem"
    command = f"openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=node -addext subjectAltName=IP:{LOOPBACK}".split()
    subprocess.run([*command, "-keyout", key, "-out", certificate], check=True, capture_output=True)
    site["node"] |= {"tls_certificate": certificate, "tls_key": key}
    address, client = (LOOPBACK, site["node"]["port"]), ssl.create_default_context(cafile=certificate)
    with serving(tmp_path / "spool", echo, site), ExitStack() as connections:
        for start in (b"", b"\x16"):  # the second stalls within the handshake
            connections.enter_context(socket.create_connection(address)).sendall(start)
        client.wrap_socket(socket.create_connection(address, 10), server_hostname=LOOPBACK).close()
        association = associate(site, tls_args=(client, LOOPBACK))
        assert association.send_c_echo().Status == 0
        association.release()
        monkeypatch.setattr("synthct.workflows.serve.listener.STALL_SECONDS", 0.1)
        for start in (b"", b"\x16"):
            with socket.create_connection(address, 10) as stalled:
                stalled.sendall(start)
                assert stalled.recv(1) == b""


def test_only_what_can_be_decoded_is_accepted_and_lossless_first(tmp_path, echo, site):
    offers = [
        ([uid.JPEGBaseline8Bit, uid.JPEGLosslessSV1], uid.JPEGLosslessSV1),
        ([uid.JPEG2000, uid.JPEGLSNearLossless, uid.RLELossless], uid.RLELossless),
        ([uid.JPEG2000], uid.JPEG2000),
        ([uid.HTJ2KLossless], uid.HTJ2KLossless if get_decoder(uid.HTJ2KLossless).is_available else None),
        ([uid.JPEGExtended12Bit, uid.JPEGBaseline8Bit], uid.JPEGBaseline8Bit),  # only a GPL plug-in decodes 12 bits
        ([uid.MPEG2MPML, uid.JPEG2000MC], None),
    ]
    entity = AE("SCANNER")
    for syntaxes, _ in offers:
        entity.add_requested_context(uid.MRImageStorage, syntaxes)
    with serving(tmp_path, echo, site):
        association = entity.associate(LOOPBACK, site["node"]["port"], ae_title="SYNTHCT")
        accepted = [context.transfer_syntax[0] for context in association.accepted_contexts]
        association.release()
    assert accepted == [picked for _, picked in offers if picked]


def test_a_study_is_converted_while_its_sender_holds_the_association_open(tmp_path, echo, site):
    site["node"]["idle_seconds"] = 1
    with planning(site) as stored, serving(tmp_path, echo, site) as spool:
        association = associate(site)
        assert not any(association.send_c_store(image).Status for image in mr())
        until(lambda: any(len(ct) == 9 for ct in cts(stored.copy())))
        association.abort()
    assert is_empty(spool.incoming, spool.refused)


def test_an_image_that_cannot_be_stored_holds_back_only_its_own_study(tmp_path, echo, site, monkeypatch):
    unlucky, store = mr(), Spool.store

    def store_or_fail(spool, study, instance_uid, content):
        if instance_uid == unlucky[-1].SOPInstanceUID:
            raise MemoryError
        store(spool, study, instance_uid, content)

    monkeypatch.setattr(Spool, "store", store_or_fail)
    site["node"]["abandon_minutes"] = 0
    with planning(site) as stored, serving(tmp_path, echo, site) as spool:
        association = associate(site)
        assert [association.send_c_store(image).Status for image in unlucky + mr()].count(0) == 17
        association.release()
        finish(spool)
    assert [len(ct) for ct in cts(stored)] == [9] and "broke off" in reasons(spool)[0]


def test_running_out_of_memory_only_delays_a_study(tmp_path, echo, site, accidents):
    accidents += [MemoryError(), RuntimeError("DefaultCPUAllocator: can't allocate memory")]
    with planning(site) as stored, serving(tmp_path, echo, site) as spool:
        send_in_turn(site, spool, mr())
    assert len(stored) == 9 and not accidents


def test_a_lasting_fault_is_given_up_without_quoting_it(tmp_path, echo, site, accidents, log):
    accidents += [ValueError("invalid value 'Quixote'") for _ in range(5)]
    with serving(tmp_path, echo, site) as spool:
        send(site, mr())
        until(lambda: reasons(spool))
    assert "ValueError" in reasons(spool)[0] and "ValueError" in log.text and not accidents
    assert "Quixote" not in log.text + "".join(path.read_text() for path in tmp_path.rglob("*.json"))


def test_a_study_that_does_not_fit_the_disk_lets_the_next_pass(tmp_path, echo, site, accidents):
    accidents.append(OSError(errno.ENOSPC, "No space left on device"))
    site["node"]["retry_seconds"] = 1000
    with planning(site) as stored, serving(tmp_path, echo, site) as spool:
        send(site, mr(PatientID="large"))
        until(lambda: not accidents)
        send(site, mr(PatientID="small"))
        until(lambda: len(stored) == 9 and len(list(spool.working.iterdir())) == 1)
    assert {image.PatientID for image in stored.values()} == {"small"} and is_empty(spool.refused)


def test_a_spool_without_histories_is_picked_up(tmp_path, echo, site):
    began = time.time_ns()
    save(mr(), tmp_path / "incoming" / safe_name("1"))
    working = save(mr(), tmp_path / f"working/{began}-{safe_name('2')}")
    (working / ".attempts").write_text(".")
    (working / ".result/ct").mkdir(parents=True)
    save(mr(Modality="CT"), tmp_path / f"outgoing/{began}-{safe_name('3')}")
    with planning(site) as stored, serving(tmp_path, echo, site) as spool:
        finish(spool)
    assert [len(ct) for ct in cts(stored)] == [9, 9, 9]


def test_the_workflow_fits_express_and_exports_every_dicom_output(tmp_path):
    arguments = json.loads((REPOSITORY / "docs/workflow.json").read_text())["tasks"][0]["args"]
    assert (arguments["temp_storage_container_path"], arguments["user"]) == ("/var/lib/mde/", "1000:1000")
    (command,) = arguments["command"].split(",")  # as the Docker plug-in does
    for name in ("ct/0001.dcm", "report.dcm", "uncertainty.dcm", "status.json"):
        (tmp_path / "result" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "result" / name).touch()
    for app, exported in (("false", []), ("true", ["0001.dcm", "report.dcm", "uncertainty.dcm"])):
        (output := tmp_path / app).mkdir()
        local = command.replace("/tmp/result", str(tmp_path / "result")).replace("python3", app)
        subprocess.run([*arguments["entrypoint"].split(","), f"HOLOSCAN_OUTPUT_PATH={output}; {local}"], check=False)
        assert sorted(path.name for path in output.iterdir()) == exported
