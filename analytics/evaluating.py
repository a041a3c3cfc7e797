"""A panel of raters on the same cases, and its evaluation, which is made once and kept in the cache."""

import atexit
import json
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from functools import cache, cached_property
from multiprocessing.pool import AsyncResult, ThreadPool
from operator import attrgetter
from pathlib import Path
from typing import Any

from cachetools import LRUCache
from django.db.models import Model

from analytics.stats.agreement import Peers
from analytics.stats.answers import Answers, Pair, pairs_in
from analytics.stats.comparison import FoldSizes
from analytics.stats.evaluation import evaluate
from analytics.stats.ratings import COLUMNS, Rating, RatingsError
from analytics.stats.results import Evaluation
from analytics.stats.scheme import Scheme
from cases import derived
from cases.errors import Refused

MOST_SECONDS = 300  # of CPU time
PATIENCE_SECONDS = 10  # for which a page waits, before it says that the work goes on

# Evaluations run apart from requests, so that asking again waits for the same work and does not start it anew.
_started: LRUCache[Path, AsyncResult[str]] = LRUCache(256)
_starting = threading.RLock()


@dataclass(frozen=True)
class Rater:
    kind: str = ""  # "Model" or "Reader"
    note: str = ""  # such as a reader's experience
    url: str = ""


class Evaluable(ABC):
    raters: Mapping[str, Rater]  # describes any of those who gave the ratings
    owners: Sequence[Model]  # the evaluation goes when any of these is deleted

    @abstractmethod
    def gather(self) -> "Panel": ...

    @property
    @abstractmethod
    def cache_path(self) -> Path: ...

    @property
    def evaluation(self) -> Evaluation:
        """Shared between requests, so not to be changed. Raises `Refused` if the ratings cannot be scored."""
        return self._stored()["evaluation"]

    def pairs(self, grouping: str | None, first: str, second: str) -> list[Pair]:
        """Two raters' answers, as scored, for each case or slide that both rated."""
        return pairs_in(next(each for each in self._stored()["answers"] if each["grouping"] == grouping), first, second)

    def ready(self, within: float | None) -> bool:
        """Starts the evaluation if need be, and waits that many seconds for it. Raises `Refused` as it does."""
        if (path := self.cache_path).exists():
            return True
        panel = None if _under_way(path) else self.gather()  # here, since the pool's threads have no database
        with _starting:
            if path.exists():
                return True
            if panel and not _under_way(path):
                _started[path] = _pool().apply_async(_evaluate, (panel, path))
            work = _started[path]
        work.wait(within)
        if not work.ready():
            return False
        if refusal := work.get():
            raise Refused(refusal)
        return True

    def _stored(self) -> dict[str, Any]:
        self.ready(within=None)
        return derived.read(self.cache_path)


@dataclass(frozen=True, eq=False)
class Panel(Evaluable):
    """Known by its content. The fields from `common_cases` to `peers` are `evaluate`'s options."""

    ratings: Sequence[Rating]
    scheme: Scheme
    raters: Mapping[str, Rater] = field(default_factory=dict)
    common_cases: bool = False
    seed: int = 0
    fold_sizes: FoldSizes | None = None
    split_keys: Mapping[str, str] | None = None
    peers: Peers | None = None
    owners: Sequence[Model] = ()

    def gather(self) -> "Panel":
        return self

    @cached_property
    def cache_path(self) -> Path:
        rows = list(map(attrgetter(*COLUMNS, "probabilities"), self.ratings))
        options = self.common_cases, self.seed, sorted((self.fold_sizes or {}).items()), self.split_keys, self.peers
        # The order of groups matters, and a fingerprint sorts keys.
        return derived.path_for(self.owners, "panel", rows, json.dumps(asdict(self.scheme)), options)


@dataclass(frozen=True, eq=False)
class DeferredPanel(Evaluable):
    """Known by a `key` that stands for all that `load` gives. Once it has been evaluated, no rating is read again."""

    key: object
    load: Callable[[], Panel]
    raters: Mapping[str, Rater] = field(default_factory=dict)
    owners: Sequence[Model] = ()

    def gather(self) -> Panel:
        return self.load()

    @cached_property
    def cache_path(self) -> Path:
        return derived.path_for(self.owners, "deferred panel", self.key)


def _under_way(path: Path) -> bool:
    """A refusal stands. After a crash, or once the cache was cleaned, the work is done again."""
    with _starting:
        work = _started.get(path)
    return work is not None and (not work.ready() or (work.successful() and bool(work.get())))


def _evaluate(panel: Panel, path: Path) -> str:
    """Fills the cache, or says why it cannot."""
    answers: list[Answers] = []
    try:
        found = evaluate(
            panel.ratings,
            panel.scheme,
            seed=panel.seed,
            fold_sizes=panel.fold_sizes,
            split_keys=panel.split_keys,
            common_cases=panel.common_cases,
            peers=panel.peers,
            most_seconds=MOST_SECONDS,
            on_answers=answers.append if len({r.rater for r in panel.ratings}) > 1 else None,
        )
    except RatingsError as error:
        return str(error)
    derived.write(path, {"evaluation": found, "answers": answers})
    return ""


@cache
def _pool() -> ThreadPool:
    """Unlike an executor's, its threads do not hold up the server's exit."""
    pool = ThreadPool(4)
    atexit.register(pool.terminate)
    return pool
