"""C-STORE out."""

import logging
import ssl
from pathlib import Path
from typing import Any

from pydicom import dcmread
from pydicom.uid import (
    CTImageStorage,
    EncapsulatedPDFStorage,
    ExplicitVRLittleEndian,
    ImplicitVRLittleEndian,
    ParametricMapStorage,
)
from pynetdicom import AE
from pynetdicom.status import code_to_category

from synthct.errors import Refusal
from synthct.site_settings import Site

LOG = logging.getLogger(__name__)
CONNECT_SECONDS = 10


class Sender:
    def __init__(self, site: Site) -> None:
        node, self.destination = site["node"], site["destination"]
        if not all(self.destination[key] for key in ("ae_title", "host", "port")):
            raise Refusal("The site settings need destination.ae_title, destination.host and destination.port.")
        self.entity = AE(node["ae_title"])
        self.entity.connection_timeout = CONNECT_SECONDS
        for sop_class in (CTImageStorage, ParametricMapStorage, EncapsulatedPDFStorage):
            self.entity.add_requested_context(sop_class, [ExplicitVRLittleEndian, ImplicitVRLittleEndian])
        self.tls: Any = None
        if self.destination["tls_ca"]:
            try:
                context = ssl.create_default_context(cafile=self.destination["tls_ca"])
                if node["tls_certificate"]:
                    context.load_cert_chain(node["tls_certificate"], node["tls_key"])
            except OSError as error:
                raise Refusal("destination.tls_ca and the node's certificate must be readable PEM files.") from error
            self.tls = (context, self.destination["host"])

    def send(self, folder: Path) -> None:
        """Send every file, or raise ConnectionError."""
        host, port, title = (self.destination[key] for key in ("host", "port", "ae_title"))
        try:
            association = self.entity.associate(host, port, ae_title=title, tls_args=self.tls)
        except OSError as error:
            raise ConnectionError("the destination's name cannot be resolved") from error
        try:
            for path in sorted(folder.iterdir()):
                if not association.is_established:
                    raise ConnectionError("the destination is down or turns us away")
                image = dcmread(path)
                if image.SOPClassUID not in {context.abstract_syntax for context in association.accepted_contexts}:
                    if image.SOPClassUID == CTImageStorage:
                        raise ConnectionError("the destination takes no CT images")
                    LOG.warning("The destination takes no %s, so that is dropped", image.SOPClassUID.name)
                    continue
                code = association.send_c_store(image).get("Status")
                if code is None or code_to_category(code) not in ("Success", "Warning"):
                    raise ConnectionError(
                        "the destination gave no answer" if code is None else f"it answered 0x{code:04X}"
                    )
        except RuntimeError as error:  # the association ended between the check and the send
            raise ConnectionError("the destination broke off") from error
        finally:
            association.release()
