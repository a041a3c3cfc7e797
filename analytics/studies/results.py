"""A closed study's answers as ratings, beside held-out predictions on the same cases."""

import threading
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Hashable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

from cachetools import LRUCache, cached

from analytics.evaluating import Panel, Rater
from analytics.models import ASSISTED, Answer, Item, ShownSlide, Study
from analytics.stats.ratings import COLUMNS, Rating, RatingsError, ratings_to_rows
from analytics.stats.scheme import AVERAGED, average_slides
from analytics.studies.lifecycle import replaced_slides, with_progress
from analytics.studies.sources import HeldOut, Model, source
from cases.access import Visitor
from cases.errors import Refused, refusing
from cases.spreadsheets import Cell

MOST_MODELS = 8
ANSWER_COLUMNS = ("experience", "assisted", "confidence", "seconds", "comment")

Found = TypeVar("Found")


class Given(NamedTuple):
    reader: Any  # a Reader, `with_progress`
    item: Item
    assisted: bool
    value: str
    confidence: int | None
    seconds: float | None
    comment: str

    @property
    def rating(self) -> Rating:
        item = self.item
        return Rating(
            item.case_name, rater_name(self.reader, self.assisted), self.value, item.truth, item.slide_name, item.site
        )


def rater_name(reader: Any, assisted: bool) -> str:
    return f"{reader.name} {ASSISTED}" if assisted else reader.name


def _of_study(results: "Results") -> Hashable:
    study = results.study
    return study.pk, study.closed_at, *((reader.pk, reader.name, reader.answered) for reader in results.readers)


def _of_raters(results: "Results") -> Hashable:
    models = ((name, model.version) for name, model in results.named_models.items())
    return _of_study(results), *results.compared_readers, *models


def _shared(key: Callable[["Results"], Hashable]) -> Callable[[Callable[[Any], Found]], cached_property[Found]]:
    """A closed study's answers never change, so requests share what follows from them. It is not to be changed."""
    return lambda work: cached_property(cached(LRUCache(4), key, threading.Lock())(work))


@dataclass(frozen=True, eq=False)
class Results:
    """`reader_ids` and `model_ids` say whom to compare; None takes the defaults."""

    study: Study
    user: Visitor
    reader_ids: Collection[int] | None = None
    model_ids: Collection[int] | None = None

    def __post_init__(self) -> None:
        if not self.study.closed_at:
            raise Refused("Answers are shown once the study is closed.")

    @_shared(_of_study)
    def items(self) -> dict[int, Item]:
        return {item.pk: item for item in self.study.items.all()}

    @cached_property
    def readers(self) -> list[Any]:
        return list(with_progress(self.study.readers.all()))

    @_shared(_of_study)
    def answers(self) -> list[Given]:
        readers = {reader.pk: reader for reader in self.readers}
        rows = Answer.objects.filter(reading__reader__study=self.study).order_by(
            "reading__reader", "assisted", "reading__item__case_name", "reading__item__slide_name"
        )
        columns = rows.values_list("reading__reader", "reading__item", *Given._fields[2:])
        return [Given(readers[reader], self.items[item], *rest) for reader, item, *rest in columns]

    @cached_property
    def compared_readers(self) -> list[Any]:
        """By default those who finished, since one who stopped early would take most cases out of the comparison."""
        if self.reader_ids is not None:
            return _chosen({reader.pk: reader for reader in self.readers if reader.answered}, self.reader_ids, "reader")
        started = [reader for reader in self.readers if reader.answered and not reader.decides]
        return [reader for reader in started if reader.answered == reader.total] or started

    @cached_property
    def models(self) -> list[Model]:
        """The finished experiments that answered the same question."""
        asked = self.study.asked
        return [
            model
            for model in source().models_of(self.study.task, self.user)
            if model.answers_per(self.study.unit) and model.target.class_of.items() <= asked.class_of.items()
        ]

    @cached_property
    def compared_models(self) -> list[Model]:
        """By default the study's own experiment, else the newest. Never the best, which would flatter it."""
        if self.study.mode == Study.Mode.REVIEW:
            return []
        if self.model_ids is None:
            return [model for model in self.models if model.id == self.study.experiment] or self.models[:1]
        if len(self.model_ids) > MOST_MODELS:
            raise Refused(f"Compare {MOST_MODELS} experiments at most.", "experiment")
        return _chosen({model.id: model for model in self.models}, self.model_ids, "experiment")

    @_shared(_of_study)
    def slide_of(self) -> dict[int, int]:
        """Each item's first slide."""
        return dict(ShownSlide.objects.filter(item__study=self.study, number=1).values_list("item", "slide"))

    @cached_property
    def named_models(self) -> dict[str, Model]:
        """The compared ones, each under a name that no other rater has."""
        names = Counter(model.name for model in self.compared_models)
        names.update(rater_name(reader, assisted) for reader in self.readers for assisted in (False, True))
        return {f"{m.name} (#{m.id})" if names[m.name] > 1 else m.name: m for m in self.compared_models}

    @_shared(_of_raters)
    def predictions(self) -> dict[str, dict[int, list[Rating]]]:
        """By model's name and item, one for each repeat."""
        found = {}
        keys = {pk: (i.case_id, self.slide_of[pk] if i.slide_name else None) for pk, i in self.items.items()}
        for name, model in self.named_models.items():
            held_out = source().held_out(model.id, self.study.items.values("case"))
            if model.unit != self.study.unit:
                held_out = _per_case(held_out)
            found[name] = {pk: held_out[key] for pk, key in keys.items() if key in held_out}
        return found

    @_shared(_of_raters)
    def dropped(self) -> dict[int, list[str]]:
        """Why an item is not among those that every rater rated."""
        reasons = defaultdict(list)
        values = {(given.reader.pk, given.item.pk, given.assisted): given.value for given in self.answers}
        for pk in self.items:
            for reader in self.compared_readers:
                first, second = (values.get((reader.pk, pk, assisted)) for assisted in (False, True))
                if first is None:
                    reasons[pk].append(f"{reader} did not answer it.")
                elif "" in (first, second):
                    reasons[pk].append(f"{reader} could not assess it.")
                elif second is None and self.study.mode == Study.Mode.ASSISTED:
                    reasons[pk].append(f"{reader} did not answer it again after seeing the model.")
            for name, rated in self.predictions.items():
                if pk not in rated:
                    reasons[pk].append(f"{name} did not test it.")
        return dict(reasons)

    @_shared(_of_raters)
    def panel(self) -> Panel:
        ratings = list(self._model_ratings())
        raters = {name: Rater("Model", AVERAGED * (m.unit != self.study.unit)) for name, m in self.named_models.items()}
        described = {each.pk: Rater("Reader", each.get_experience_display().lower()) for each in self.compared_readers}
        for given in self.answers:
            if given.reader.pk in described and given.item.pk not in self.dropped:
                ratings.append(given.rating)
                raters[ratings[-1].rater] = described[given.reader.pk]
        if not raters:
            raise Refused("There is nothing to compare: choose a reader who gave answers, or an experiment.")
        if not ratings:
            raise Refused(f"No {self.study.unit} was rated by all of these. Choose fewer readers or experiments.")
        # A model is no reader, and a reader's two answers are not two readers.
        peers = {
            title: [rater_name(reader, assisted) for reader in self.compared_readers]
            for title, assisted in (("Readers", False), (f"Readers {ASSISTED}", True))
        }
        seed = self.study.selection["seed"]
        return Panel(ratings, self.study.asked.scheme, raters, seed=seed, peers=peers, owners=[self.study])

    @property
    def notes(self) -> list[str]:
        """What whoever reads the figures must know."""
        unit, notes = self.study.unit, []
        for reader in self.readers:
            compared = reader in self.compared_readers or self.study.mode == Study.Mode.REVIEW
            if reader.answered < reader.total:
                fate = "" if compared else " and is not in the comparison"
                notes.append(f"{reader} finished {reader.answered:,} of {reader.total:,} {unit}s{fate}.")
            if reader.earlier_access and reader.answered:
                notes.append(f"{reader} had earlier access to the cases, as {reader.earlier_access}.")
        for name, rated in self.predictions.items():
            if other := sum(ratings[0].truth != self.items[pk].truth for pk, ratings in rated.items()):
                notes.append(f"{name} ran with other labels for {other:,} of the {unit}s. It is scored on the study's.")
            model = self.named_models[name]
            if len(model.target.classes) < len(asked := self.study.asked.classes):
                notes.append(
                    f"{name} chose among {len(model.target.classes)} classes and the readers among {len(asked)}, "
                    "which favours the model."
                )
            if model.id == self.study.experiment and self.study.mode == Study.Mode.ASSISTED:
                repeats = max((rating.repeat for ratings in rated.values() for rating in ratings), default=1)
                if repeats > 1:
                    notes.append(f"Readers saw the first repeat of {name}. It is scored on the mean of all {repeats}.")
        if self.study.mode != Study.Mode.REVIEW and (changed := self._changed_labels()):
            notes.append(
                f"Labels changed since the study opened: {changed:,}. It is scored on those that it opened with."
            )
        if replaced := replaced_slides(self.study).count():
            notes.append(f"Slides replaced since the study opened: {replaced:,}. Readers saw only the earlier scans.")
        return notes

    def ratings_table(self) -> tuple[list[str], Iterator[list[Cell]]]:
        """Every answer of every reader, in the layout that `coverslip evaluate` takes."""
        rows: list[list[Cell]] = [
            [
                *row.values(),
                given.reader.experience,
                int(given.assisted),
                given.confidence,
                given.seconds,
                given.comment,
            ]
            for given, row in zip(self.answers, ratings_to_rows((g.rating for g in self.answers), ()), strict=True)
        ]
        return [*COLUMNS, *ANSWER_COLUMNS], iter(rows)

    def _model_ratings(self) -> Iterator[Rating]:
        never = dict.fromkeys(self.study.asked.classes, 0.0)
        for name, rated in self.predictions.items():
            for pk in sorted(rated.keys() - self.dropped.keys()):
                item = self.items[pk]
                known: Any = {"case_id": item.case_name, "slide_id": item.slide_name, "site": item.site}
                for rating in rated[pk]:
                    odds = {**never, **(rating.probabilities or {})}
                    # A study's cases are a part of each fold at best, so tests over folds do not apply.
                    yield replace(rating, rater=name, truth=item.truth, fold=None, probabilities=odds, **known)

    def _changed_labels(self) -> int:
        class_of = self.study.asked.class_of
        rows = self.study.task.labels.filter(case__in=self.study.items.values("case")).values_list(
            "case", "slide_name", "value"
        )
        now = {(case, slide): class_of.get(value) for case, slide, value in rows}
        return sum(now.get((item.case_id, item.slide_name)) != item.truth for item in self.items.values())


@refusing(RatingsError)
def _per_case(by_slide: HeldOut) -> HeldOut:
    slides_of: dict[int, list[Rating]] = defaultdict(list)
    for (case, _), ratings in by_slide.items():
        slides_of[case] += ratings
    return {(case, None): average_slides(ratings) for case, ratings in slides_of.items()}


def _chosen(offered: dict[int, Any], ids: Collection[int], noun: str) -> list[Any]:
    if unknown := sorted(set(ids) - offered.keys()):
        raise Refused(f"The {noun} {unknown[0]} cannot be compared in this study. Choose again.", noun)
    return [each for pk, each in offered.items() if pk in ids]
