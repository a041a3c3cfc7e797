"""A panel of raters on the same cases, and its evaluation, which is cached by a fingerprint of its inputs."""

import atexit
import json
import threading
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from functools import cache, cached_property, lru_cache
from importlib.metadata import version
from multiprocessing.pool import AsyncResult, ThreadPool
from operator import attrgetter
from pathlib import Path

from cachetools import LRUCache

from analytics.stats.agreement import Peers
from analytics.stats.comparison import FoldSizes
from analytics.stats.evaluation import evaluate, scored_ratings
from analytics.stats.ratings import COLUMNS, Rating, RatingsError
from analytics.stats.results import Evaluation
from analytics.stats.scheme import Scheme
from analytics.stats.sheet import Register
from cases import store
from cases.errors import Refused

MOST_SECONDS = 300  # of CPU time
PATIENCE_SECONDS = 10  # for which a page waits, before it says that the work goes on
_VERSION = version("coverslip"), 2  # raise the number whenever `evaluate` would give another result

# Evaluations run apart from requests, so that asking again waits for the same work and does not start it anew.
_started: LRUCache[Path, AsyncResult[str]] = LRUCache(256)
_starting = threading.Lock()


@dataclass(frozen=True)
class Rater:
    kind: str = ""  # "Model" or "Reader"
    note: str = ""  # such as a reader's experience
    url: str = ""


@dataclass(frozen=True, eq=False)
class Panel:
    """`raters` describes any of those who gave the ratings. The later fields are `evaluate`'s options."""

    ratings: Sequence[Rating]
    scheme: Scheme
    raters: Mapping[str, Rater] = field(default_factory=dict)
    common_cases: bool = False
    seed: int = 0
    fold_sizes: FoldSizes | None = None
    split_keys: Mapping[str, str] | None = None
    peers: Peers | None = None

    @cached_property
    def cache_path(self) -> Path:
        rows = list(map(attrgetter(*COLUMNS, "probabilities"), self.ratings))
        options = self.common_cases, self.seed, sorted((self.fold_sizes or {}).items()), self.split_keys, self.peers
        # The order of groups matters, and a fingerprint sorts keys.
        scheme = json.dumps(asdict(self.scheme))
        return store.cached("evaluations", store.fingerprint(_VERSION, rows, scheme, options), ".json")

    @cached_property
    def evaluation(self) -> Evaluation:
        """Shared between requests, so not to be changed. Raises `Refused` if the ratings cannot be scored."""
        self.ready(within=None)
        return _parsed(self.cache_path)

    def ready(self, within: float | None) -> bool:
        """Starts the evaluation if need be, and waits that many seconds for it. Raises `Refused` as it does."""
        with _starting:
            if self.cache_path.exists():
                return True
            work = _started.get(self.cache_path)
            # A refusal stands. After a crash, or once the cache was cleaned, the work is done again.
            if work is None or (work.ready() and not (work.successful() and work.get())):
                work = _started[self.cache_path] = _pool().apply_async(self._evaluate)
        work.wait(within)
        if not work.ready():
            return False
        if refusal := work.get():
            raise Refused(refusal)
        return True

    def _evaluate(self) -> str:
        """Fills the cache, or says why it cannot."""
        try:
            found = evaluate(
                self.ratings,
                self.scheme,
                seed=self.seed,
                fold_sizes=self.fold_sizes,
                split_keys=self.split_keys,
                common_cases=self.common_cases,
                peers=self.peers,
                most_seconds=MOST_SECONDS,
            )
        except RatingsError as error:
            return str(error)
        with store.writing(self.cache_path) as draft:
            draft.write_text(json.dumps(found, allow_nan=False))
        return ""

    def pairs(self, grouping: str | None, first: str, second: str) -> list[tuple[Rating, Rating]]:
        """Two raters' answers, as scored, for each case or slide that both rated. Not to be changed."""
        return self._remembered_pairs(grouping, first, second)

    @cached_property
    def _remembered_pairs(self) -> Callable[..., list[tuple[Rating, Rating]]]:
        return lru_cache(maxsize=4)(self._pairs)

    def _pairs(self, grouping: str | None, first: str, second: str) -> list[tuple[Rating, Rating]]:
        scored = scored_ratings(self.ratings, self.scheme, grouping, common_cases=self.common_cases)
        items = Register(self.ratings).items
        answers: dict[str, dict[int, Rating]] = defaultdict(dict)
        for r in scored:
            answers[r.rater][items[r.case_id, r.slide_id]] = r
        return [(r, answers[second][item]) for item, r in sorted(answers[first].items()) if item in answers[second]]


@cache
def _pool() -> ThreadPool:
    """Unlike an executor's, its threads do not hold up the server's exit."""
    pool = ThreadPool(4)
    atexit.register(pool.terminate)
    return pool


@lru_cache(maxsize=4)
def _parsed(path: Path) -> Evaluation:
    return json.loads(path.read_bytes())
