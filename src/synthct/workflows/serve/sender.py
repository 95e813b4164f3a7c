"""C-STORE out."""

import logging
import ssl
from collections import Counter
from itertools import groupby
from pathlib import Path
from typing import Any

from pydicom import dcmread
from pydicom.uid import (
    CTImageStorage,
    EncapsulatedPDFStorage,
    ExplicitVRLittleEndian,
    ImplicitVRLittleEndian,
    ParametricMapStorage,
    RTStructureSetStorage,
    SegmentationStorage,
)
from pynetdicom import AE
from pynetdicom.association import Association
from pynetdicom.status import STORAGE_SERVICE_CLASS_STATUS, code_to_category

from synthct.core.errors import Refusal
from synthct.core.site_settings import Site

LOG = logging.getLogger(__name__)
CONNECT_SECONDS = 10
DUPLICATE, OUT_OF_RESOURCES, REJECTED_PERMANENT = 0x0111, range(0xA700, 0xA800), 1
# Goes before the name of each file that the destination has taken.
SENT = "sent-"


class TurnedDown(ConnectionError):
    """The destination is up, and says no."""


def unsent(folder: Path) -> list[Path]:
    return sorted(path for path in folder.glob("*.dcm") if not path.name.startswith(SENT))


def described(code: int) -> str:
    """In the standard's words. The destination's own comment may name the patient."""
    _, meaning = STORAGE_SERVICE_CLASS_STATUS.get(code, ("", "not in the standard"))
    return f"the warning 0x{code:04X} ({meaning})"


class Sender:
    def __init__(self, site: Site) -> None:
        node, self.destination = site.node, site.destination
        if not (self.destination.ae_title and self.destination.host and self.destination.port):
            raise Refusal("The site settings need destination.ae_title, destination.host and destination.port.")
        self.entity = AE(node.ae_title)
        self.entity.connection_timeout = CONNECT_SECONDS
        for sop_class in (CTImageStorage, ParametricMapStorage, SegmentationStorage, EncapsulatedPDFStorage):
            self.entity.add_requested_context(sop_class, [ExplicitVRLittleEndian, ImplicitVRLittleEndian])
        self.entity.add_requested_context(RTStructureSetStorage, ImplicitVRLittleEndian)  # for its long contours
        self.tls: Any = None
        if self.destination.tls_ca:
            try:
                context = ssl.create_default_context(cafile=self.destination.tls_ca)
                if node.tls_certificate:
                    context.load_cert_chain(node.tls_certificate, node.tls_key)
            except OSError as error:
                raise Refusal("destination.tls_ca and the node's certificate must be readable PEM files.") from error
            self.tls = (context, self.destination.host)

    def send(self, folder: Path, study: str) -> None:
        """Send each file that the destination has not yet taken, or raise ConnectionError."""
        if not (paths := unsent(folder)):
            return
        association, warnings = self._associate(), Counter[int]()
        try:
            # The companions follow only a whole CT.
            for _, group in groupby(paths, key=lambda path: path.stem.isdigit()):
                failures = {self._send_file(association, path, warnings) for path in group} - {None}
                if failures:
                    raise TurnedDown(f"the destination answered 0x{failures.pop():04X}")
        finally:
            association.release()
            for code, count in warnings.items():
                LOG.warning("Study %s: the destination took %d files with %s", study, count, described(code))

    def _associate(self) -> Association:
        host, port, title = self.destination.host, self.destination.port, self.destination.ae_title
        try:
            association = self.entity.associate(host, port, ae_title=title, tls_args=self.tls)
        except OSError as error:
            raise ConnectionError("the destination's name cannot be resolved") from error
        if association.is_established:
            return association
        if association.is_rejected and getattr(association.acceptor.primitive, "result", None) == REJECTED_PERMANENT:
            raise TurnedDown("the destination rejects the association, so check both AE titles")
        if association.rejected_contexts:
            raise TurnedDown("the destination takes no CT images")
        raise ConnectionError("the destination is down or busy")

    def _send_file(self, association: Association, path: Path, warnings: Counter[int]) -> int | None:
        """Gives the status if this file is turned down. The next may still be taken."""
        image = dcmread(path)
        if image.SOPClassUID not in {context.abstract_syntax for context in association.accepted_contexts}:
            if image.SOPClassUID == CTImageStorage:
                raise TurnedDown("the destination takes no CT images")
            LOG.warning("The destination takes no %s, so that is dropped", image.SOPClassUID.name)
            return None
        try:
            code = association.send_c_store(image).get("Status")
        except RuntimeError as error:
            raise ConnectionError("the destination broke off") from error
        if code is None:
            raise ConnectionError("the destination gave no answer")
        if code in OUT_OF_RESOURCES:
            raise ConnectionError(f"the destination is out of resources (0x{code:04X})")
        if code == DUPLICATE or code_to_category(code) == "Warning":
            warnings[code] += 1
        elif code_to_category(code) != "Success":
            return code
        path.rename(path.with_name(SENT + path.name))  # unlike a written record, this works on a full disk
        return None
