"""The listening socket. Whatever a caller can make slow happens in that caller's own thread."""

import socket
import ssl
from collections.abc import Callable
from socketserver import BaseServer
from typing import Any

from pynetdicom.transport import ThreadedAssociationServer

from synthct.core.errors import Refusal
from synthct.core.site_settings import NodeSettings

# For the TLS handshake, and for the rest of a message that has begun.
STALL_SECONDS = 30.0
# A caller that has lost its power or network is noticed in 25 s, before its silence is taken for the end of a study.
KEEPALIVE = {"TCP_KEEPIDLE": 10, "TCP_KEEPINTVL": 5, "TCP_KEEPCNT": 3}


def server_tls(node: NodeSettings) -> ssl.SSLContext | None:
    if not (node.tls_certificate or node.tls_key or node.tls_callers_ca):
        return None
    try:
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=node.tls_callers_ca)
        context.load_cert_chain(node.tls_certificate or "", node.tls_key)
    except (OSError, TypeError) as error:
        raise Refusal("node.tls_certificate, tls_key and tls_callers_ca must be readable PEM files.") from error
    if node.tls_callers_ca:
        context.verify_mode = ssl.CERT_REQUIRED
    return context


def keep_alive(connection: socket.socket) -> None:
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for option in KEEPALIVE.keys() & vars(socket).keys():  # macOS lacks the first
        connection.setsockopt(socket.IPPROTO_TCP, getattr(socket, option), KEEPALIVE[option])


class Listener(ThreadedAssociationServer):
    """pynetdicom's own server shakes hands in the one thread that accepts, and without a timeout.

    Args:
        on_poll: called about twice a second.
        on_drop: called with the address of a connection that failed before it spoke DICOM, and the cause.
    """

    daemon_threads, request_queue_size = True, 64

    def __init__(
        self,
        *args: Any,
        tls: ssl.SSLContext | None,
        on_poll: Callable[[], None],
        on_drop: Callable[[str, str], None],
        **options: Any,
    ) -> None:
        self.tls, self.on_poll, self.on_drop = tls, on_poll, on_drop
        super().__init__(*args, **options)

    def finish_request(self, request: Any, client_address: Any) -> None:
        """A connection takes up one of the associations only once its caller has spoken."""
        try:
            request.settimeout(STALL_SECONDS)
            keep_alive(request)
            if not request.recv(1, socket.MSG_PEEK):  # a monitor's probe of the port
                request.close()
                return
            if self.tls:
                request = self.tls.wrap_socket(request, server_side=True)
        except OSError as error:
            self.on_drop(client_address[0], f"The connection was dropped: {error.strerror or error}")
            request.close()
            return
        super().finish_request(request, client_address)

    def service_actions(self) -> None:
        super().service_actions()
        self.on_poll()

    def shutdown(self) -> None:
        BaseServer.shutdown(self)  # pynetdicom's own is only for servers that `AE.start_server` made
        self.server_close()
