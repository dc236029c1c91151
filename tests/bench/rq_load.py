"""rq_load.py HOST PORT COUNT: enqueues and completes that many RQ jobs, and prints the seconds."""

import sys
import time

import redis
import rq

host, port, count = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
queue = rq.Queue(connection=redis.Redis(host, port))
start_s = time.monotonic()
for number in range(count):
    queue.enqueue("operator.neg", number)
rq.SimpleWorker([queue], connection=queue.connection).work(burst=True, logging_level="WARNING")
print(time.monotonic() - start_s)
assert queue.finished_job_registry.count == count
