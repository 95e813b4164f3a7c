"""`/health` and Prometheus's `/metrics`, on loopback only."""

import shutil
import threading
from collections.abc import Callable
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from synthct.core.errors import Refusal
from synthct.workflows.serve.overview import waiting_seconds
from synthct.workflows.serve.spool import QUEUES, Spool

LOOPBACK = "127.0.0.1"


def metrics(spool: Spool, is_healthy: bool) -> str:
    waits = {f'{{queue="{queue}"}}': waiting_seconds(spool.root / queue).values() for queue in QUEUES}
    events = {f'{{event="{event}"}}': count for event, count in spool.audit.counts.items()}
    families = (
        ("healthy", "gauge", "1 if /health answers ok.", {"": int(is_healthy)}),
        ("events_total", "counter", "Audit events since the node started.", events),
        ("queue_length", "gauge", "Studies in each folder of the spool.", {k: len(v) for k, v in waits.items()}),
        ("queue_oldest_seconds", "gauge", "The longest wait there.", {k: max(v, default=0) for k, v in waits.items()}),
        ("spool_free_bytes", "gauge", "Room on the spool's disk.", {"": shutil.disk_usage(spool.root).free}),
    )
    lines = []
    for name, kind, meaning, samples in families:
        lines += [f"# HELP synthct_{name} {meaning}", f"# TYPE synthct_{name} {kind}"]
        lines += [f"synthct_{name}{labels} {round(value)}" for labels, value in samples.items()]
    return "\n".join(lines) + "\n"


def start_monitor(port: int, spool: Spool, trouble: Callable[[], str | None]) -> ThreadingHTTPServer:
    """`trouble` says why the node cannot work, if it cannot."""

    class Handler(BaseHTTPRequestHandler):
        timeout = 10

        def do_GET(self) -> None:
            path, cause = self.path.partition("?")[0], trouble()
            status, text = HTTPStatus.NOT_FOUND, "There are /health and /metrics.\n"
            if path == "/health":
                status, text = HTTPStatus.SERVICE_UNAVAILABLE if cause else HTTPStatus.OK, f"{cause or 'ok'}\n"
            elif path == "/metrics":
                status, text = HTTPStatus.OK, metrics(spool, not cause)
            self.send_response(status)
            self.send_header("Content-Type", "text/plain; version=0.0.4; charset=utf-8")
            self.end_headers()
            self.wfile.write(text.encode())

        def log_message(self, *_: Any) -> None:
            """A monitor asks every few seconds."""

    try:
        server = ThreadingHTTPServer((LOOPBACK, port), Handler)
    except OSError as error:
        raise Refusal(f"node.monitor_port, {port}, cannot be used: {error.strerror}. Choose another.") from error
    threading.Thread(target=server.serve_forever, args=[0.1], daemon=True).start()
    return server
