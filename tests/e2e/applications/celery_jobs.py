"""celery_jobs.py add|results|work [--restore]: Celery's program, as __init__.py describes it."""

import os
import sys

import celery

from job import DELAYS_S, kind_of, perform

app = celery.Celery(broker=os.environ["REDIS_URL"], backend=os.environ["REDIS_URL"])
task = app.task(name="perform", autoretry_for=[RuntimeError], default_retry_delay=1)(perform)


def add():
    for name in map(str.strip, sys.stdin):
        task.apply_async([name], task_id=name, countdown=DELAYS_S.get(kind_of(name)))
        print(name, flush=True)


def results():
    for name in map(str.strip, sys.stdin):
        print(task.AsyncResult(name).get(), flush=True)


def work():
    if "--restore" in sys.argv:
        app.conf.broker_transport_options = {"visibility_timeout": 0, "unacked_mutex_key": "mine"}
    # The default concurrency depends on the machine.
    app.worker_main(["worker", "--concurrency", "2", "--hostname", sys.argv[-1].strip("-")])


if __name__ == "__main__":
    {"add": add, "results": results, "work": work}[sys.argv[1]]()
