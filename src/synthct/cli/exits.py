"""How a command ends."""

import gc
import logging
import signal
import sys
import warnings
from collections.abc import Callable

from synthct.core.errors import Refusal, root_cause
from synthct.core.process import share_cores


class OutOfTolerance(Exception):
    """A command did its work, and its verdict is a failure."""


def exit_code_of(command: Callable[[], object]) -> int:
    """0 done, 2 refused, 3 out of tolerance, 1 anything else. Only a fault of synthct's own shows a traceback."""
    share_cores()
    warnings.filterwarnings("ignore", "Current stack size", RuntimeWarning)  # the Deploy graph is shallow
    log = logging.getLogger("synthct")
    log.handlers, log.propagate = [logging.StreamHandler()], False
    log.setLevel(logging.INFO)
    gc.set_threshold(200_000)  # importing MONAI makes a million lasting objects, which each collection would scan
    # As an exception, SIGTERM unwinds through the code that removes half-written files.
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        command()
    except OutOfTolerance:
        return 3
    except KeyboardInterrupt:
        print("synthct: stopped.", file=sys.stderr)
        return 1
    except Exception as wrapped:
        error = root_cause(wrapped)
        if isinstance(error, Refusal):
            print(f"synthct: refused: {error}", file=sys.stderr)
            return 2
        if isinstance(error, OSError | MemoryError):
            print(f"synthct: failed: {getattr(error, 'strerror', None) or error}.", file=sys.stderr)
            return 1
        raise
    finally:
        signal.signal(signal.SIGTERM, previous)
    return 0
