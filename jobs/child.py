"""The process in which jobs run. It takes orders on standard input, and dies when that closes."""

import json
import logging
import os
import queue
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import django

INTERRUPTED = 75  # the exit code of a process that stopped for want of its worker or the database
SQLITE_WAIT_SECONDS = 24 * 3600  # a job outwaits another's long write, as it does on PostgreSQL
LEASE_SHARE = 0.8  # of the time after which the job may be given to another worker


def read_until_closed(on_line: Callable[[bytes], None]) -> None:
    # Unbuffered: a thread blocked in sys.stdin holds a lock that forked children would wait for.
    with open(os.dup(0), "rb", buffering=0) as lines:  # noqa: PTH123
        for line in lines:
            on_line(line)
    os._exit(0)


def tether() -> None:
    """Ends this process with the one that started it."""
    threading.Thread(target=read_until_closed, args=(lambda line: None,), daemon=True).start()


class Lease:
    """The worker sends an empty line after each heartbeat. Without them the job stops before it can run twice."""

    def __init__(self) -> None:
        self.orders: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self.working = False
        self._renewed_at = time.monotonic()

    def on_line(self, line: bytes) -> None:
        self._renewed_at = time.monotonic()
        if line.strip():
            self.orders.put(line)

    def enforce(self, seconds: float) -> None:
        while not (self.working and time.monotonic() - self._renewed_at > seconds):
            time.sleep(0.2)
        os._exit(INTERRUPTED)


def main(warm: bool) -> None:
    lease = Lease()
    threading.Thread(target=read_until_closed, args=(lease.on_line,), daemon=True).start()
    replies = os.dup(1)
    os.dup2(2, 1)
    django.setup()

    from django.conf import settings
    from django.db import Error, connection, connections
    from django.utils.module_loading import import_string

    from jobs.kinds import KINDS, Queue
    from jobs.running import perform

    if connection.vendor == "sqlite":
        connection.settings_dict["OPTIONS"]["timeout"] = SQLITE_WAIT_SECONDS
        connection.close()
    threading.Thread(target=lease.enforce, args=(settings.WORKER_TIMEOUT * LEASE_SHARE,), daemon=True).start()
    for kind in KINDS.values():
        if warm and kind.queue == Queue.INTERACTIVE and lease.orders.empty():
            with suppress(Exception):  # the job that needs this code will report the fault
                import_string(kind.work)
    while True:
        job_id, attempt, log_path = json.loads(lease.orders.get())
        _print_to(Path(log_path))
        lease.working = True
        try:
            perform(job_id, attempt)
        except Error:
            logging.getLogger("jobs").exception("Interrupted")
            os._exit(INTERRUPTED)
        lease.working = False
        connections.close_all()
        with suppress(OSError):
            sys.stdout.flush()
        os.write(replies, b"\n")


def _print_to(log_path: Path) -> None:
    with suppress(OSError):  # on a full disk, the job can still say so
        log_path.parent.mkdir(exist_ok=True)
        with log_path.open("ab") as log:
            os.dup2(log.fileno(), 1)
            os.dup2(log.fileno(), 2)


if __name__ == "__main__":
    main(warm="--warm" in sys.argv)
