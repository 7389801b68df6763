"""TCP ports for tests that run side by side."""

import collections
import random
import socket

# Below Linux's ephemeral range, so that no outgoing connection takes a port after it was checked.
_RANGE = range(31001, 32768)
_claims = collections.deque()
_CLAIMS_KEPT = 64


def is_free(port):
    try:
        socket.create_server(("127.0.0.1", port)).close()
    except OSError:
        return False
    return True


def _claim(port):
    """Holds an abstract socket named after the port, which keeps other test processes off it."""
    claim = socket.socket(socket.AF_UNIX)
    try:
        claim.bind(f"\0test-port-{port}")
    except OSError:
        claim.close()
        return False
    _claims.append(claim)
    if len(_claims) > _CLAIMS_KEPT:
        _claims.popleft().close()
    return True


def free_port():
    """A port that nothing listens on, and that no running test has been given."""
    return next(port for port in random.sample(_RANGE, len(_RANGE)) if _claim(port) and is_free(port))
