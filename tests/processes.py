"""Real `coverslip` processes for tests."""

import re
import subprocess
import sys
import time
from contextlib import contextmanager, suppress

import psutil

COVERSLIP = [sys.executable, "-P", "-m", "coverslip"]


def coverslip(*arguments, check=True, **options):
    done = subprocess.run([*COVERSLIP, *map(str, arguments)], capture_output=True, text=True, timeout=600, **options)
    assert not check or done.returncode == 0, done.stderr
    return done


@contextmanager
def running(*arguments, **options):
    with subprocess.Popen([*COVERSLIP, *map(str, arguments)], stdout=subprocess.PIPE, text=True, **options) as process:
        try:
            yield process
        finally:
            end_family(process)


def end_family(process):
    """Kills it and all that it started, which would otherwise live on a little, writing into the next test."""
    if process.poll() is None:
        family = _paused(psutil.Process(process.pid))
        for member in family:
            with suppress(psutil.NoSuchProcess):
                member.kill()
        eventually(lambda: all(map(has_ended, family)), every=0.005)
    process.wait()


def _paused(process):
    """It and its descendants. Once paused, none can start another."""
    with suppress(psutil.NoSuchProcess):
        process.suspend()
        return [process, *(member for child in process.children() for member in _paused(child))]
    return []


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def address_in(line):
    return re.search(r"http://\S+", line)[0]


def eventually(condition, seconds=60, every=0.05):
    deadline = time.monotonic() + seconds
    while not (outcome := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(every)
    return outcome
