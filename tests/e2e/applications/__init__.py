"""Job queues, each with a real producer and real workers.

Each queue has a program that takes the server from REDIS_URL. `add` enqueues a job for each name
on its input, and prints the name once the server has accepted the job. `results` prints the stored
result of each name on its input, which is the name in upper case.

A job appends "started NAME" and "finished NAME" to the file JOURNAL. Its name says what it does:

    plain-N      runs at once
    delayed-N    runs after a second
    postponed-N  runs after an hour
    flaky-N      fails at its first attempt, and is retried
    held-N       occupies its worker until the file GATE exists
"""

import os
import pathlib
import subprocess
import sys

from rig import wait_until
from rig.network import HERE

FOLDER = pathlib.Path(__file__).parent
# Workers fork. In a PID namespace of their own, their children end with them.
WITH_CHILDREN = ("unshare", "--pid", "--fork", "--kill-child")


def job_names(first, **counts):
    return [f"{kind}-{first + number}" for kind, count in counts.items() for number in range(count)]


class Queue:
    """The processes of one queue, and the record that its jobs keep outside the server."""

    program = worker = None
    concurrency = 1  # the number of jobs that a worker runs at once

    def __init__(self, folder):
        self.name = type(self).__name__
        self.journal, self.gate, self._accepted, self._output = (
            folder / f"{self.name}.{suffix}" for suffix in ("journal", "gate", "accepted", "log"))
        for file in self.journal, self._accepted, self._output:
            file.touch()
        self._processes, self._producer = [], None

    def _environment(self, server):
        return {**os.environ, "REDIS_URL": f"redis://{server.address}:{server.port}",
                "JOURNAL": self.journal, "GATE": self.gate, "PYTHONPATH": FOLDER}

    def _start(self, server, command, **options):
        with self._output.open("ab") as output:
            self._processes.append(HERE.popen(
                [*WITH_CHILDREN, *command], env=self._environment(server), cwd=self.journal.parent,
                **{"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output, **options}))
        return self._processes[-1]

    def start_producer(self, server):
        with self._accepted.open("ab") as accepted:
            self._producer = self._start(server, [*self.program, "add"], stdin=subprocess.PIPE,
                                         stdout=accepted, text=True)

    def stop_producer(self):
        self._producer.kill()
        self._producer.wait()

    def start_worker(self, server, *arguments):
        self._start(server, [*self.worker, *arguments])

    def wait_for_prefetch(self, server, queued):
        """Waits until the busy worker has stopped taking jobs, out of that many."""

    def recover(self, server):
        """Does what this queue needs after any Redis server has restarted."""

    def add(self, names):
        """Hands the jobs to the producer, and does not wait."""
        print(*names, sep="\n", file=self._producer.stdin, flush=True)

    def accepted(self):
        return set(self._accepted.read_text().split())

    def noted(self, event):
        """The jobs for which the journal has that event, once for each time."""
        lines = (line.partition(" ") for line in self.journal.read_text().splitlines())
        return [name for word, _, name in lines if word == event]

    def wait_until(self, condition, what):
        try:
            wait_until(condition, what)
        except AssertionError as error:
            raise AssertionError(
                f"{self.name} {error}. Unfinished: {self.accepted() - set(self.noted('finished'))}"
                f". Its output ends:\n{self._output.read_text()[-6000:]}") from None

    def wait_for_accepted(self, names):
        self.wait_until(lambda: self.accepted().issuperset(names), "jobs to be accepted")

    def wait_for(self, event, names):
        self.wait_until(lambda: set(self.noted(event)).issuperset(names), f"jobs to be {event}")

    def check_results(self, server, names):
        results = HERE.run(*self.program, "results", input="\n".join(names) + "\n",
                           env=self._environment(server)).stdout.split()
        assert results == [name.upper() for name in names], self.name

    def close(self):
        while self._processes:
            with self._processes.pop() as process:
                process.kill()


class BullMQ(Queue):
    program = ("node", FOLDER.parent / "node" / "bullmq.js")
    worker = (*program, "work")

    def check_results(self, server, names):
        self.wait_for("announced", names)
        super().check_results(server, names)


class RQ(Queue):
    program = (sys.executable, FOLDER / "rq_jobs.py")
    worker = (*program, "work")

    def recover(self, server):
        """RQ's scheduler exits when it loses its connection, and its lock outlasts it by a minute.
        The first worker therefore has no scheduler."""
        self.start_worker(server, "--with-scheduler")


class Celery(Queue):
    program = (sys.executable, FOLDER / "celery_jobs.py")
    worker = (*program, "work")
    concurrency = 2

    def wait_for_prefetch(self, server, queued):
        client, limit = server.connect(), 4 * self.concurrency
        self.wait_until(lambda: client.pipeline([("LLEN", "celery"), ("HLEN", "unacked")]) ==
                        [queued - limit, limit], "the worker to prefetch")

    def recover(self, server):
        """A worker that loses its connection drops the tasks that it has prefetched. They stay on
        the server, which is asked for them after an hour by default. This worker asks at once."""
        self.start_worker(server, "--restore")


class Sidekiq(Queue):
    program = ("ruby", FOLDER / "sidekiq_jobs.rb")
    worker = ("sidekiq", "--require", FOLDER / "sidekiq_jobs.rb")
    concurrency = 10

    def check_results(self, server, names):
        """Sidekiq stores no results."""


QUEUES = (BullMQ, RQ, Celery, Sidekiq)
