"""Which workers are alive."""

import os
import socket
import uuid
from collections.abc import Collection
from functools import cache
from pathlib import Path

import psutil

from cases.store import fingerprint
from jobs import heartbeats
from jobs.models import Job


@cache
def machine_name() -> str:
    """Equal only for processes that see the same process ids. Containers and machines may share a host name."""
    try:
        space = [Path("/proc/sys/kernel/random/boot_id").read_text(), Path("/proc/self/ns/pid").stat().st_ino]
    except OSError:
        space = [uuid.uuid4().hex]
    return f"{socket.gethostname()}/{fingerprint(space)[:8]}"


def worker_name() -> str:
    return f"{machine_name()}:{os.getpid()}"


def has_exited(worker: str) -> bool:
    """Known only of a worker on this machine, whose jobs then need not wait for their heartbeat to go stale."""
    machine, _, pid = worker.rpartition(":")
    if machine != machine_name():
        return False
    try:
        return psutil.Process(int(pid)).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def live_workers(queue: str | None = None) -> list[str]:
    serving = sorted(name for name in heartbeats.recent() if name.startswith("worker "))
    found = (name.removeprefix("worker ").rpartition(" ") for name in serving)
    return [name for name, _, queues in found if (queue is None or queue in queues.split("+")) and not has_exited(name)]


def announce(queues: Collection[str]) -> None:
    heartbeats.beat(f"worker {worker_name()} {'+'.join(queues)}")
    heartbeats.forget_silent()


def withdraw() -> None:
    """For a worker that is about to exit: others may then take its jobs without waiting."""
    for name in heartbeats.recent():
        if name.startswith(f"worker {worker_name()} "):
            heartbeats.forget(name)
    if (own := Job.with_helpers.filter(worker=worker_name(), state=Job.State.RUNNING)).exists():
        own.update(heartbeat_at=None)
