"""rq_jobs.py add|results|work [--with-scheduler]: RQ's program, as __init__.py describes it."""

import datetime
import os
import sys
import time

import redis
import rq

from job import DELAYS_S, kind_of, perform

queue = rq.Queue(connection=redis.from_url(os.environ["REDIS_URL"]))


def add():
    for name in map(str.strip, sys.stdin):
        if delay_s := DELAYS_S.get(kind_of(name)):
            queue.enqueue_in(datetime.timedelta(seconds=delay_s), perform, name, job_id=name)
        else:
            queue.enqueue(perform, name, job_id=name, retry=rq.Retry(max=1))
        print(name, flush=True)


def results():
    for name in map(str.strip, sys.stdin):
        while not queue.fetch_job(name).is_finished:
            time.sleep(0.05)
        print(queue.fetch_job(name).latest_result().return_value)  # an entry of a stream


def work():
    rq.Worker([queue], connection=queue.connection).work(
        with_scheduler="--with-scheduler" in sys.argv)


if __name__ == "__main__":
    {"add": add, "results": results, "work": work}[sys.argv[1]]()
