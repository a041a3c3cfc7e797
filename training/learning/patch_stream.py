"""Shuffled batches of patches from many slides, which threads decode straight into pinned memory.

A patch that straddles stored tiles costs four decodes when it is read alone. So neighbours are read together, in
blocks of two by two, and dealt out over a window of batches. With more slides than may be open, an epoch passes
through them in stretches. Pixels in memory never exceed two windows.
"""

import math
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from itertools import groupby, pairwise
from pathlib import Path
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
import torch
from numpy.typing import NDArray

from slides.imaging.grid import PatchGrid
from slides.imaging.patches import PatchReader
from slides.imaging.pool import SlidePool
from slides.imaging.reader import Pixels, SlideReader
from training.learning.devices import reading_threads, run_ahead

MOST_OPEN_SLIDES = 64
MOST_THREADS = 16
WINDOW_BATCHES = 8
WINDOW_BYTES = 256 * 2**20
BLOCKS_PER_VISIT = 64  # enough reading to pay for opening a slide
PATCHES_PER_TASK = 32
TASK_BYTES = 8 * 2**20  # larger patches are read alone: they share few stored tiles, and each is work for a thread

Numbers = NDArray[np.int64]


class StreamSlide(NamedTuple):
    """To use only some of a slide's patches, or some twice, give a grid with just those coordinates."""

    path: Path
    grid: PatchGrid


class Batch(NamedTuple):
    pixels: torch.Tensor  # uint8 [n, height, width, 3]
    slides: Numbers  # each patch's slide, by its place in the stream's list
    patches: Numbers  # and its place in that slide's grid


Begun = tuple[list[Batch], list[Future]]  # batches, and the tasks that are filling them


class PatchStream:
    """`batch_size` is one rank's. The order depends on the seed and the epoch, never on threads or timing."""

    def __init__(
        self,
        slides: Sequence[StreamSlide],
        batch_size: int,
        seed: int = 0,
        *,
        rank: int = 0,
        ranks: int = 1,
        pin: bool = False,
    ) -> None:
        self.slides, self.batch_size, self.seed = slides, batch_size, seed
        self.rank, self.ranks, self.pin = rank, ranks, pin
        self.shape = slides[0].grid.shape
        # Patches are numbered through all the slides, and so are blocks.
        self._starts = np.cumsum([0, *(len(slide.grid.coords) for slide in slides)])
        blocks = [_blocks(slide.grid) for slide in slides]
        self._block_counts = [int(numbers.max(initial=-1)) + 1 for numbers in blocks]
        firsts = np.cumsum([0, *self._block_counts[:-1]])
        self._block_of = np.concatenate([numbers + first for numbers, first in zip(blocks, firsts, strict=True)])
        self._window = max(1, min(WINDOW_BATCHES, WINDOW_BYTES // (batch_size * math.prod(self.shape))))
        self._per_task = max(1, min(PATCHES_PER_TASK, TASK_BYTES // math.prod(self.shape)))
        self._readers: WeakKeyDictionary[SlideReader, dict[int, PatchReader]] = WeakKeyDictionary()

    def __len__(self) -> int:
        return len(self._block_of)

    @property
    def steps_per_epoch(self) -> int:
        """Every batch is full; the few patches left over differ from epoch to epoch."""
        return len(self) // (self.batch_size * self.ranks)

    def shuffled(self, start: int, stop: int) -> Generator[Batch, None, None]:
        """This rank's batches for these steps, which count on through the epochs. Close it to stop early."""
        steps = self.steps_per_epoch
        if not steps:
            raise ValueError(f"{len(self)} patches do not fill one batch; use a smaller batch or more patches.")
        windows = (
            window
            for epoch in range(start // steps, -(-stop // steps))
            for window in self._windows(epoch, start - epoch * steps, stop - epoch * steps)
        )
        threads = max(1, min(MOST_THREADS, reading_threads() // self.ranks))
        return self._read(self._begin_window, windows, threads, ahead=1)

    def in_order(self) -> Generator[Batch, None, None]:
        """Every patch once, whatever the rank. The last batch may be short."""
        batches = np.split(np.arange(len(self)), range(self.batch_size, len(self), self.batch_size))
        return self._read(self._begin_run, batches, reading_threads(), ahead=self._window)

    def _windows(self, epoch: int, start: int, stop: int) -> Iterator[list[Numbers]]:
        generator = np.random.default_rng([self.seed, epoch])
        order = self._block_places(generator)[self._block_of].argsort(kind="stable")
        steps = self.steps_per_epoch
        mine = order[: steps * self.ranks * self.batch_size].reshape(steps, self.ranks, -1)[:, self.rank]
        for first in range(0, min(steps, stop), self._window):
            window = generator.permuted(mine[first : first + self._window])
            if wanted := list(window[max(0, start - first) : stop - first]):
                yield wanted

    def _block_places(self, generator: np.random.Generator) -> NDArray[np.float64]:
        """When each block is read: its stretch, plus a random fraction."""
        places = generator.random(sum(self._block_counts))
        if len(self.slides) <= MOST_OPEN_SLIDES:
            return places
        visit_of, visits = [], 0
        for count in self._block_counts:
            visit_of.append(visits + generator.permutation(count) // BLOCKS_PER_VISIT)
            visits += -(-count // BLOCKS_PER_VISIT)
        stretches = generator.permutation(visits) % -(-visits // MOST_OPEN_SLIDES)
        return places + stretches[np.concatenate(visit_of)]

    def _read(
        self, begin: Callable[..., Begun], parts: Iterable, thread_count: int, ahead: int
    ) -> Generator[Batch, None, None]:
        pool, threads = SlidePool(MOST_OPEN_SLIDES), ThreadPoolExecutor(thread_count)
        try:
            for batches, tasks in run_ahead((begin(part, pool, threads) for part in parts), ahead):
                for task in tasks:
                    task.result()
                while batches:
                    yield batches.pop(0)
        finally:
            threads.shutdown(cancel_futures=True)
            pool.close()

    def _empty_batch(self, numbers: Numbers) -> Batch:
        pixels = torch.empty((len(numbers), *self.shape), dtype=torch.uint8, pin_memory=self.pin)
        slides = self._starts.searchsorted(numbers, "right") - 1
        return Batch(pixels, slides, numbers - self._starts[slides])

    def _begin_run(self, numbers: Numbers, pool: SlidePool, threads: ThreadPoolExecutor) -> Begun:
        """Patches that follow each other are read as for features, which decodes each stored tile once."""
        batch = self._empty_batch(numbers)

        def fill(start: int, stop: int) -> None:
            with self._patch_reader(pool, int(batch.slides[start])) as reader:
                reader.read_into(int(batch.patches[start]), batch.pixels.numpy()[start:stop])

        cuts = {*range(0, len(numbers), self._per_task), *np.flatnonzero(batch.patches == 0).tolist(), len(numbers)}
        return [batch], [threads.submit(fill, *span) for span in pairwise(sorted(cuts))]

    def _begin_window(self, window: list[Numbers], pool: SlidePool, threads: ThreadPoolExecutor) -> Begun:
        batches = list(map(self._empty_batch, window))
        wanted: list[tuple[int, int, int, Pixels]] = []
        for numbers, (pixels, slides, patches) in zip(window, batches, strict=True):
            columns = (column.tolist() for column in (self._block_of[numbers], slides, patches))
            wanted += zip(*columns, pixels.numpy(), strict=True)
        wanted.sort(key=lambda row: row[0])
        cuts = pairwise([*range(0, len(wanted), self._per_task), len(wanted)])
        return batches, [threads.submit(self._fill, pool, wanted[start:stop]) for start, stop in cuts]

    def _fill(self, pool: SlidePool, wanted: list[tuple[int, int, int, Pixels]]) -> None:
        for (_, number), block in groupby(wanted, lambda row: row[:2]):
            with self._patch_reader(pool, number) as reader:
                reader.read_neighbours([row[2:] for row in block])

    @contextmanager
    def _patch_reader(self, pool: SlidePool, number: int) -> Iterator[PatchReader]:
        with pool.open(self.slides[number].path) as reader:
            readers = self._readers.setdefault(reader, {})
            if number not in readers:  # threads that race here must end up with the same one
                readers.setdefault(number, PatchReader(reader, self.slides[number].grid))
            yield readers[number]


def _blocks(grid: PatchGrid) -> Numbers:
    columns, rows = (grid.coords.reshape(-1, 2) // grid.extent // 2).T
    return np.unique(rows * 2**31 + columns, return_inverse=True)[1]
