"""C-ECHO and C-STORE in."""

import logging
import ssl
from pathlib import Path
from typing import Any

from pynetdicom import AE, ALL_TRANSFER_SYNTAXES, AllStoragePresentationContexts, evt
from pynetdicom.pdu_primitives import A_RELEASE
from pynetdicom.sop_class import Verification

from synthct.dicom.files import IMAGE_CLASSES
from synthct.errors import Refusal
from synthct.node.spool import Spool, safe_name

LOG = logging.getLogger(__name__)
SUCCESS, OUT_OF_RESOURCES, CANNOT_UNDERSTAND = 0x0000, 0xA700, 0xC000
ANY_CALLER = "*"


def server_tls(node: dict[str, Any]) -> ssl.SSLContext | None:
    if not any(node[key] for key in ("tls_certificate", "tls_key", "tls_callers_ca")):
        return None
    try:
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=node["tls_callers_ca"])
        context.load_cert_chain(node["tls_certificate"], node["tls_key"])
    except (OSError, TypeError) as error:
        raise Refusal("node.tls_certificate, tls_key and tls_callers_ca must be readable PEM files.") from error
    if node["tls_callers_ca"]:
        context.verify_mode = ssl.CERT_REQUIRED
    return context


class Receiver:
    def __init__(self, spool: Spool, node: dict[str, Any]) -> None:
        if not node["callers"]:
            raise Refusal(f'No caller is admitted. List their AE titles in node.callers, or ["{ANY_CALLER}"] for any.')
        self.spool = spool
        # For each open association, the marker of each series that it carries.
        self._markers: dict[Any, dict[str, Path]] = {}
        self._incomplete: set[Any] = set()
        entity = AE(node["ae_title"])
        entity.require_called_aet, entity.maximum_pdu_size = True, 1 << 20
        entity.require_calling_aet = [] if ANY_CALLER in node["callers"] else node["callers"]
        entity.add_supported_context(Verification)
        for context in AllStoragePresentationContexts:
            entity.add_supported_context(context.abstract_syntax, ALL_TRANSFER_SYNTAXES)
        handlers: list[Any] = [
            (evt.EVT_C_STORE, self._store),
            (evt.EVT_ACSE_RECV, self._on_request),
            (evt.EVT_ABORTED, self._end),
        ]
        entity.start_server((node["host"], node["port"]), False, server_tls(node), handlers)
        self.stop = entity.shutdown

    def _store(self, event: Any) -> int:
        if not IMAGE_CLASSES.match(event.request.AffectedSOPClassUID.name):
            return SUCCESS  # reports and the like come with a study, and are of no use here
        if not (study_uid := event.dataset.get("StudyInstanceUID")):
            return CANNOT_UNDERSTAND
        study, series = safe_name(str(study_uid)), safe_name(f"{study_uid} {event.dataset.get('SeriesInstanceUID')}")
        markers = self._markers.setdefault(event.assoc, {})
        try:
            if series not in markers:
                markers[series] = self.spool.begin(study, series)
            self.spool.store(study, event.request.AffectedSOPInstanceUID, event.encoded_dataset())
        except OSError as error:
            self._incomplete.add(event.assoc)
            LOG.error("Study %s: a file could not be stored: %s", study, error.strerror)
            return OUT_OF_RESOURCES
        return SUCCESS

    def _on_request(self, event: Any) -> None:
        # On the request, not on EVT_RELEASED, so that it is on disk before the sender hears the answer.
        if isinstance(event.primitive, A_RELEASE):
            self._end(event, released=True)

    def _end(self, event: Any, released: bool = False) -> None:
        for marker in self._markers.pop(event.assoc, {}).values():
            self.spool.end(marker, released and event.assoc not in self._incomplete)
        self._incomplete.discard(event.assoc)
