"""C-ECHO and C-STORE in."""

import logging
import threading
import time
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pynetdicom import AE, ALL_TRANSFER_SYNTAXES, AllStoragePresentationContexts, evt
from pynetdicom.pdu_primitives import A_RELEASE
from pynetdicom.sop_class import Verification

from synthct.core.errors import Refusal
from synthct.core.site_settings import NodeSettings
from synthct.io.dicom.files import IMAGE_CLASSES
from synthct.workflows.serve.listener import Listener, server_tls
from synthct.workflows.serve.retries import cause_of
from synthct.workflows.serve.spool import Spool, safe_name
from synthct.workflows.serve.syntaxes import image_syntaxes

LOG = logging.getLogger(__name__)
SUCCESS, OUT_OF_RESOURCES, CANNOT_UNDERSTAND = 0x0000, 0xA700, 0xC000
ANY_CALLER = "*"
MAX_ASSOCIATIONS = 64
# How long a silent association stays open after its studies have moved on.
LINGER_SECONDS = 240


@dataclass
class Transfer:
    """What one association has under way."""

    caller: dict[str, str]
    images: Counter[str] = field(default_factory=Counter)
    # For each study, the marker of each of its series, and when its last image came.
    markers: dict[str, dict[str, Path]] = field(default_factory=dict)
    last_image: dict[str, float] = field(default_factory=dict)
    # The series UID of each image that could not be stored; None if that could not be read.
    lost: dict[str, str | None] = field(default_factory=dict)
    lock: threading.Lock = field(default_factory=threading.Lock)


def caller_of(association: Any) -> dict[str, str]:
    return {"caller": association.requestor.primitive.calling_ae_title, "address": association.requestor.address}


def storage_entity(node: NodeSettings) -> AE:
    if not node.callers:
        raise Refusal(f'No caller is admitted. List their AE titles in node.callers, or ["{ANY_CALLER}"] for any.')
    entity = AE(node.ae_title)
    entity.require_called_aet, entity.maximum_pdu_size = True, 1 << 20
    entity.require_calling_aet = [] if ANY_CALLER in node.callers else node.callers
    entity.maximum_associations, entity.network_timeout = MAX_ASSOCIATIONS, node.idle_seconds + LINGER_SECONDS
    entity.add_supported_context(Verification)
    decodable = image_syntaxes()
    for sop_class in filter(None, (context.abstract_syntax for context in AllStoragePresentationContexts)):
        is_read = IMAGE_CLASSES.match(sop_class.name)
        entity.add_supported_context(sop_class, decodable if is_read else ALL_TRANSFER_SYNTAXES)
    return entity


class Receiver:
    def __init__(self, spool: Spool, node: NodeSettings) -> None:
        self.spool, self.idle_seconds = spool, node.idle_seconds
        self._transfers: dict[Any, Transfer] = {}
        self._entity = storage_entity(node)
        handlers: list[Any] = [
            (evt.EVT_C_STORE, self._store),
            (evt.EVT_ACSE_RECV, self._on_request),
            (evt.EVT_REJECTED, self._on_rejection),
            (evt.EVT_ABORTED, lambda event: self._close(event.assoc, is_released=False)),
        ]
        self._listener = self._entity.make_server(
            (node.host, node.port),
            evt_handlers=handlers,
            server_class=Listener,
            tls=server_tls(node),
            on_poll=self._poll,
            on_drop=lambda address, cause: spool.audit.record("rejected", address=address, cause=cause),
        )
        threading.Thread(target=self._listener.serve_forever, daemon=True).start()

    def stop(self) -> None:
        self._listener.shutdown()
        self._entity.shutdown()

    def _store(self, event: Any) -> int:
        if not IMAGE_CLASSES.match(event.request.AffectedSOPClassUID.name):
            return SUCCESS  # reports and the like come with a study, and are of no use here
        transfer = self._transfers.setdefault(event.assoc, Transfer(caller_of(event.assoc)))
        instance_uid, series_uid, study = event.request.AffectedSOPInstanceUID, None, "unknown"
        with transfer.lock:
            try:
                series_uid = str(event.dataset.get("SeriesInstanceUID"))
                if not (study_uid := event.dataset.get("StudyInstanceUID")):
                    transfer.lost[instance_uid] = series_uid
                    LOG.error("An image was turned down: it has no StudyInstanceUID")
                    return CANNOT_UNDERSTAND
                study = safe_name(str(study_uid))
                self._begin(transfer, study, series_uid, safe_name(f"{study_uid} {series_uid}"))
                self.spool.store(study, instance_uid, event.encoded_dataset())
                transfer.images[study] += 1
            except Exception as error:  # pydicom has no one error for bytes that it cannot parse
                transfer.lost[instance_uid] = series_uid
                LOG.error("Study %s: an image could not be stored: %s", study, cause_of(error))
                return OUT_OF_RESOURCES if isinstance(error, OSError | MemoryError) else CANNOT_UNDERSTAND
            transfer.lost.pop(instance_uid, None)
        return SUCCESS

    def _begin(self, transfer: Transfer, study: str, series_uid: str, series: str) -> None:
        if study not in transfer.last_image:
            self.spool.audit.record("arriving", study, **transfer.caller)
        transfer.last_image[study] = time.monotonic()
        markers = transfer.markers.setdefault(study, {})
        if series_uid not in markers:
            markers[series_uid] = self.spool.begin(study, series)

    def _on_rejection(self, event: Any) -> None:
        cause = event.assoc.acceptor.primitive.reason_str
        self.spool.audit.record("rejected", **caller_of(event.assoc), cause=cause)

    def _poll(self) -> None:
        self.spool.pulse()
        self._end_quiet_studies()

    def _on_request(self, event: Any) -> None:
        # On the request, not on EVT_RELEASED, so that it is on disk before the sender hears the answer.
        if isinstance(event.primitive, A_RELEASE):
            self._close(event.assoc, is_released=True)

    def _close(self, association: Any, is_released: bool) -> None:
        if transfer := self._transfers.pop(association, None):
            with transfer.lock:
                for study in list(transfer.markers):
                    self._end(transfer, study, is_released)

    def _end_quiet_studies(self) -> None:
        """Some senders hold their association open, silent or busy with other studies, long after a study's end."""
        for association, transfer in self._transfers.copy().items():
            if not association.is_alive():  # pynetdicom can end one without an event
                self._close(association, is_released=False)
            elif association.dimse.message is None and transfer.lock.acquire(blocking=False):  # not amid an image
                for study, last_image in list(transfer.last_image.items()):
                    if time.monotonic() - last_image >= self.idle_seconds:
                        self._end(transfer, study, is_finished=True)
                transfer.lock.release()

    def _end(self, transfer: Transfer, study: str, is_finished: bool) -> None:
        del transfer.last_image[study]
        found = {"images": transfer.images.pop(study, 0), "is_whole": is_finished and not transfer.lost}
        self.spool.audit.record("received", study, **transfer.caller, **found)
        for series_uid, marker in transfer.markers.pop(study).items():
            try:
                self.spool.end(marker, is_finished and not {series_uid, None} & set(transfer.lost.values()))
            except OSError as error:
                LOG.error("Study %s: its end could not be recorded: %s", study, cause_of(error))
