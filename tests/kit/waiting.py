"""Polling with a time limit."""

import time

PATIENCE = 120  # seconds; only a test that is failing waits this long


def within(seconds, condition):
    """The first true value of `condition()`, or its last if time runs out."""
    deadline = time.monotonic() + seconds
    while not (result := condition()) and time.monotonic() < deadline:
        time.sleep(0.02)
    return result


def wait_until(condition, what, patience=PATIENCE):
    result = within(patience, condition)
    assert result, f"gave up waiting for {what}"
    return result
