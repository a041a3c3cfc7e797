"""The worker: Dramatiq actors for the queues, and the sweep that feeds them from the job rows."""

import logging
import os
import queue
import signal
import threading
import time
from collections.abc import Callable, Collection
from contextlib import suppress

import dramatiq
from cachetools import TTLCache
from django.conf import settings
from django.db import Error, connection
from dramatiq.brokers.stub import StubBroker

from jobs.kinds import Queue
from jobs.models import Job
from jobs.presence import announce, withdraw
from jobs.supervising import JobProcess, requeue_abandoned, run_in_fresh_process

logger = logging.getLogger(__name__)

SWEEP_SECONDS = 0.2
RESEND_SECONDS = 2  # Redis may have lost the message, or a worker that has gone may hold it
REDIS_POLL_MILLISECONDS = 100
# One batch job has the GPU to itself. Imports can take hours, so they never hold a lane that a click is waiting for.
LANES = {Queue.BATCH: 1, Queue.IMPORT: 2, Queue.INTERACTIVE: 2}


class WarmProcesses:
    """Processes that are used again, with their libraries loaded. With `ahead`, one is ready before any job comes."""

    def __init__(self, *, ahead: bool) -> None:
        self._ahead = ahead
        self._idle: queue.LifoQueue[JobProcess] = queue.LifoQueue()
        if ahead:
            self._idle.put(JobProcess(warm=True))

    def run(self, job_id: int) -> None:
        process = self._take()
        try:
            process.run(job_id)
        finally:
            self._idle.put(process if process.alive else JobProcess(warm=self._ahead))

    def _take(self) -> JobProcess:
        try:
            process = self._idle.get_nowait()
        except queue.Empty:
            return JobProcess(warm=self._ahead)
        return process if process.alive else self._take()


def _runner_for(name: Queue) -> Callable[[int], None]:
    return run_in_fresh_process if name == Queue.BATCH else WarmProcesses(ahead=name == Queue.INTERACTIVE).run


def _broker() -> dramatiq.Broker:
    # No middleware: retries and time limits belong to the job row, not to the message.
    if not settings.REDIS_URL:
        return StubBroker(middleware=[])
    from dramatiq.brokers.redis import RedisBroker

    return RedisBroker(url=settings.REDIS_URL, namespace="coverslip", middleware=[])


class Lanes:
    """This worker's share of one queue. A message that comes twice does no harm, since only one claim succeeds."""

    def __init__(self, name: Queue) -> None:
        self._name, self._runner = name, _runner_for(name)
        self._busy: list[int] = []
        self._sent: TTLCache[tuple[int, int], None] = TTLCache(1024, RESEND_SECONDS)
        broker = _broker()
        self._actor = dramatiq.actor(actor_name="run_job", queue_name=name, broker=broker)(self._run)
        worker = dramatiq.Worker(broker, worker_threads=LANES[name], worker_timeout=REDIS_POLL_MILLISECONDS)
        worker.queue_prefetch = LANES[name]  # it must not hold a job that another worker could start
        worker.start()

    def fill(self) -> None:
        waiting = Job.with_helpers.filter(state=Job.State.QUEUED, queue=self._name).order_by("pk")
        for job_id, attempt in waiting.values_list("pk", "attempt")[: LANES[self._name] - len(self._busy)]:
            if (job_id, attempt) not in self._sent:
                self._actor.send(job_id)
                self._sent[job_id, attempt] = None

    def _run(self, job_id: int) -> None:
        self._busy.append(job_id)
        try:
            self._runner(job_id)
        finally:
            self._busy.remove(job_id)
            connection.close()


class Dispatcher:
    def __init__(self, queues: Collection[Queue] = tuple(Queue)) -> None:
        self._lanes = [Lanes(name) for name in queues]

    def sweep(self) -> None:
        requeue_abandoned()
        for lanes in self._lanes:
            lanes.fill()


def work(queues: Collection[Queue]) -> None:
    """Never returns. However this process ends, its jobs' processes end with it and the next worker resumes them."""
    outages: tuple[type[Exception], ...] = (Error, OSError)
    if settings.REDIS_URL:
        from redis import RedisError

        outages = (*outages, RedisError)
    stopping = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: stopping.set())
    dispatcher = Dispatcher(queues)
    announce_at = 0.0
    while not stopping.is_set():
        try:
            if time.monotonic() >= announce_at:
                announce(queues)
                announce_at = time.monotonic() + settings.WORKER_TIMEOUT / 9
            dispatcher.sweep()
        except outages as error:
            logger.warning(
                "The worker cannot use the database, Redis or the home folder, and will try again: %s", error
            )
            connection.close()
            time.sleep(2)
        time.sleep(SWEEP_SECONDS)
    with suppress(Error):
        withdraw()
    os._exit(0)  # at once, before another heartbeat
