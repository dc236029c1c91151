"""Waiting for conditions and threads, with limits generous enough for a loaded machine."""

import os
import time
from concurrent.futures import ThreadPoolExecutor

TIMEOUT_S = int(os.environ.get("MAYFLY_TIMEOUT_S", 60))


def wait_until(condition, what="the condition", timeout_s=TIMEOUT_S):
    """Polls until condition() is true, and returns its value."""
    deadline = time.monotonic() + timeout_s
    pause_s = 0.001
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise AssertionError(f"waited {timeout_s} s in vain for {what}")
        time.sleep(pause_s)
        pause_s = min(pause_s * 1.5, 0.05)
    return value


def in_parallel(job, arguments):
    """Calls job with each argument on a thread of its own. Returns the results, in order."""
    arguments = list(arguments)
    with ThreadPoolExecutor(len(arguments)) as pool:
        return list(pool.map(job, arguments))
