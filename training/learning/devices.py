"""Moving work to and from the device without making it wait. On the CPU these calls cost nothing."""

import ctypes
import os
import platform
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from typing import TypeVar

import torch

T = TypeVar("T")
Device = str | torch.device | None


def pick_device(device: Device = None) -> torch.device:
    chosen = torch.device(device or ("cuda" if torch.cuda.is_available() else "cpu"))
    if chosen.type == "cuda" and chosen.index is None:
        return torch.device("cuda", torch.cuda.current_device())
    return chosen


def describe(device: torch.device) -> str:
    return torch.cuda.get_device_name(device) if device.type == "cuda" else "CPU"


def pinned(tensor: torch.Tensor, device: torch.device) -> torch.Tensor:
    """`tensor` in memory that `device` can copy from by itself."""
    return tensor.pin_memory() if device.type == "cuda" and tensor.is_cpu else tensor


def upload(tensor: torch.Tensor, device: torch.device) -> torch.Tensor:
    """Copies on a second stream, beside the work already queued. torch keeps pinned memory until the copy ends."""
    if tensor.device == device:
        return tensor
    work, copies = torch.cuda.current_stream(device), _copy_stream(device)
    with torch.cuda.stream(copies):
        result = pinned(tensor, device).to(device, non_blocking=True)
    work.wait_stream(copies)
    result.record_stream(work)
    return result


def download(tensor: torch.Tensor) -> Callable[[], torch.Tensor]:
    """Starts a copy to the host and returns a function that waits for it."""
    if tensor.is_cpu:
        return lambda: tensor
    result = tensor.to("cpu", non_blocking=True)
    copied = torch.cuda.current_stream(tensor.device).record_event()

    def wait() -> torch.Tensor:
        copied.synchronize()
        return result

    return wait


def run_ahead(items: Iterable[T], count: int) -> Iterator[T]:
    """Yields `items` in order, having drawn `count` more. Where drawing one starts some work, this bounds the work."""
    waiting: deque[T] = deque()
    for item in items:
        waiting.append(item)
        if len(waiting) > count:
            yield waiting.popleft()
    while waiting:
        yield waiting.popleft()


def computed(
    work: Callable[[T], torch.Tensor], batches: Iterable[T], device: torch.device
) -> Generator[tuple[T, torch.Tensor], None, None]:
    """Each batch in turn, with its result on the host. Close it to stop early.

    A GPU is kept two batches ahead. On a CPU each core takes batches of its own, which beats sharing every convolution.
    """
    if device.type == "cuda":
        for batch, wait in run_ahead(((batch, download(work(batch))) for batch in batches), 2):
            yield batch, wait()
        return
    cores = torch.get_num_threads()
    with single_threaded_workers(cores) as pool:
        for batch, job in run_ahead(((batch, pool.submit(work, batch)) for batch in batches), 2 * cores):
            yield batch, job.result()


def reading_threads() -> int:
    """Decoding is what limits a fast GPU, so it gets every core but the one that feeds the device."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(2, cores - 1)


@contextmanager
def single_threaded_workers(count: int) -> Iterator[ThreadPoolExecutor]:
    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # new threads take their count from this
    pool = ThreadPoolExecutor(count)
    try:
        yield pool
    finally:
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(threads)


@contextmanager
def reusing_memory(device: torch.device) -> Iterator[None]:
    """On a CPU, keeps what one training step frees for the next.

    glibc would hand every large tensor back to the kernel, which then clears its pages afresh in each step.
    """
    if device.type != "cpu" or platform.libc_ver()[0] != "glibc":
        yield
        return
    libc = ctypes.CDLL(None)
    trim_threshold, mmap_threshold, mmap_max = -1, -3, -4  # as malloc.h numbers them
    libc.mallopt(mmap_max, 0)
    libc.mallopt(trim_threshold, -1)
    try:
        yield
    finally:  # to the values that glibc reaches by itself once it has seen large tensors
        for option, value in ((mmap_max, 2**16), (mmap_threshold, 2**25), (trim_threshold, 2**26)):
            libc.mallopt(option, value)
        libc.malloc_trim(0)


@cache
def _copy_stream(device: torch.device) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)
