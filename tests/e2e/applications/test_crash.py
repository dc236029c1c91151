"""BullMQ, RQ, Celery and Sidekiq lose no job when the server is killed and restarted."""

import pytest

from applications import job_names
from rig import Link, in_parallel
from rig.servers import FOUR_CORES


@pytest.fixture
def durable(request, own, start_mayfly, start_redis):
    if program := request.config.option.other_server:
        return start_redis(program, own(Link()), appendonly="yes")
    return start_mayfly("af_xdp", cores=FOUR_CORES, appendonly="yes")


def test_no_job_is_lost(durable, queues):
    early = job_names(0, plain=5)
    waiting = job_names(100, plain=10, flaky=2, delayed=3)
    racing = job_names(200, plain=30)
    for queue in queues:
        queue.start_producer(durable)
        queue.start_worker(durable)
        queue.add(early)
    for queue in queues:
        queue.wait_for("finished", early)
        queue.add(job_names(0, held=queue.concurrency))

    # Every worker is in the middle of a job. RQ, Celery and Sidekiq lose a job whose pop is in
    # flight, on any server, so only the producers race with the kill.
    for queue in queues:
        queue.wait_for("started", job_names(0, held=queue.concurrency))
        queue.add(waiting)
    for queue in queues:
        queue.wait_for_accepted(waiting)
        queue.wait_for_prefetch(durable, len(waiting))
    for queue in queues:
        queue.add(racing)
    queues[0].wait_for_accepted(racing[:1])
    durable.kill()
    for queue in queues:
        queue.stop_producer()
        assert not set(queue.noted("finished")) & set(waiting), queue.name

    durable.start()
    for queue in queues:
        queue.gate.touch()
        queue.recover(durable)

    def check(queue):
        accepted = sorted(queue.accepted())
        queue.wait_for("finished", accepted)
        queue.check_results(durable, accepted)
        assert queue.noted("started").count("flaky-100") >= 2, queue.name
        assert queue.noted("started").count("plain-0") == 1, queue.name

    in_parallel(check, queues)
