"""Pages, API and commands on three sizes of cohort, as ratios to the smallest."""

import tempfile
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from statistics import median
from time import time_ns

from benchmarks.everything.features import LISTS_AND_RESULTS, WHOLE_COHORT
from benchmarks.everything.installation import Installation, furnish_all, run_command, running
from benchmarks.everything.markdown import duration, print_table

SIZES = 45, 660, 6_600
TARGET = 3
ROUNDS = 3
PASSES = WARM_UP, FIRST, AGAIN = "warm-up", "first", "again"

Features = dict[str, list[str]]
Times = dict[tuple[str, str], list[float]]  # by pass and line, the seconds for each size


@contextmanager
def _fresh_servers(homes: Sequence[Path]) -> Iterator[list[Installation]]:
    """With the cache as the jobs left it."""
    for home in homes:
        furnished = (home / "rows.json").stat().st_mtime
        for path in home.glob("cache/*/*/*"):
            if path.stat().st_mtime > furnished:
                path.unlink()
    with ExitStack() as stack:
        yield [stack.enter_context(running(home, "--no-worker")) for home in homes]


def _time(line: str, cohort: str, installations: Sequence[Installation], clock: str) -> list[float]:
    """The sizes take turns, so that a busy moment falls on all alike."""
    seconds = []
    for each in installations:
        with tempfile.TemporaryDirectory() as scratch:
            names = {**each.rows[cohort], "home": each.home, "scratch": scratch, "new": time_ns() // 10**6 % 2**31}
            seconds.append(getattr(each.cost_of(line.format(**names)), clock))
    return seconds


def _time_lists(features: Features, homes: Sequence[Path], clock: str) -> Times:
    rounds = defaultdict(list)
    for _ in range(ROUNDS if features else 0):
        with _fresh_servers(homes) as installations:
            for name in PASSES:
                for line in (line for lines in features.values() for line in lines):
                    rounds[name, line].append(
                        _time(line, "Warm-up" if name == WARM_UP else "Timed", installations, clock)
                    )
    return {key: list(map(median, zip(*found, strict=True))) for key, found in rounds.items()}


def _list_row(name: str, lines: list[str], times: Times) -> list[str]:
    row = [name, str(len(lines)), duration(max(times[WARM_UP, line][0] for line in lines))]
    for kind in (FIRST, AGAIN):
        found = [times[kind, line] for line in lines]
        least, middle, most = max(found, key=lambda seconds: seconds[-1] / seconds[0])
        missed = sum(seconds[-1] > TARGET * seconds[0] for seconds in found)
        growth = f"**{most / least:.1f}x, {missed} missed**" if missed else f"{most / least:.1f}x"
        row += [duration(least), f"{middle / least:.1f}x", growth]
    return row


def _whole_row(name: str, lines: list[str], installations: Sequence[Installation], clock: str) -> list[str]:
    for line in lines:
        if "coverslip " not in line:
            _time(line, "Warm-up", installations, clock)
    found = [_time(line, "Timed", installations, clock) for line in lines]
    least, middle, most = max(found, key=lambda seconds: seconds[-1])
    return [name, str(len(lines)), duration(least), f"{middle / least:.1f}x", f"{most / least:.1f}x", duration(most)]


def _chosen(features: Features, only: str, each_line: bool) -> Features:
    chosen = {name: lines for name, lines in features.items() if only.casefold() in name.casefold()}
    return {f"`{line}`": [line] for lines in chosen.values() for line in lines} if each_line else chosen


def time_cohorts(folder: Path, sizes: Sequence[int], clock: str, only: str, each_line: bool) -> None:
    homes = [folder / str(size) for size in sizes]
    furnish_all({size: home for size, home in zip(sizes, homes, strict=True) if not home.exists()})
    lists, whole = (_chosen(features, only, each_line) for features in (LISTS_AND_RESULTS, WHOLE_COHORT))
    times, (least, *larger) = _time_lists(lists, homes, clock), (f"{size:,}" for size in sizes)
    print_table(
        f"Synthetic cohorts of rows without image files, with simulated predictions, on a real server ({clock} time). "
        f"Each figure is the median over {ROUNDS} new servers. Warm-up is the slowest request about another, small "
        "cohort, which loads code and templates once for each process. Then each request is made for the first time, "
        f"with only what jobs leave in the cache, and again. Those columns give the one that grows most; the target "
        f"is {TARGET}x.",
        ["Lists and results", "Requests", "Warm-up", f"First, {least} cases", *larger, f"Again, {least}", *larger],
        (_list_row(name, lines, times) for name, lines in lists.items()),
    )
    for home in homes:
        if not (backup := Path(f"{home}-backup")).exists():
            run_command(home, "coverslip", "backup", str(backup))
    with _fresh_servers(homes) as installations:
        print_table(
            "Work on every case, which grows with the cohort. A row gives its slowest request or command, run once "
            "after the same warm-up.",
            ["Whole cohort", "Requests", f"{least} cases", *larger, f"Time at {larger[-1]}"],
            (_whole_row(name, lines, installations, clock) for name, lines in whole.items()),
        )
    helping, serving = run_command(homes[0], "coverslip", "--help"), installations[-1].start_up
    print(f"`--help` takes {duration(getattr(helping, clock))}, ", end="")
    print(f"and `serve` {duration(getattr(serving, clock))} to its first page.\n")
