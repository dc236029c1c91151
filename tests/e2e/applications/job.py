"""The job that RQ and Celery run. __init__.py describes it."""

import os
import pathlib
import time

DELAYS_S = {"delayed": 1, "postponed": 3600}


def kind_of(name):
    return name.partition("-")[0]


def _note(event, name):
    with open(os.environ["JOURNAL"], "a") as journal:
        journal.write(f"{event} {name}\n")


def perform(name):
    is_retry = f"started {name}\n" in pathlib.Path(os.environ["JOURNAL"]).read_text()
    _note("started", name)
    if kind_of(name) == "flaky" and not is_retry:
        raise RuntimeError("the first attempt fails")
    while kind_of(name) == "held" and not os.path.exists(os.environ["GATE"]):
        time.sleep(0.05)
    _note("finished", name)
    return name.upper()
