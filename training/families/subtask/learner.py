from collections.abc import Callable, Collection, Iterator, Sequence
from functools import cache, partial
from importlib.metadata import version
from pathlib import Path

import numpy as np

from cases import store
from cases.errors import refusing
from slides.files import open_slide, readable_path
from slides.imaging.grid import PatchGrid
from slides.imaging.reader import SlideError
from training import files
from training.families.learner import Bags, Learner, Outcome
from training.families.patches.layout import Layout, grid_of, lay_out_rows, regions_of
from training.families.subtask import borrowing, teaching
from training.families.subtask.maps import scores_by_slide
from training.learning.devices import describe, pick_device
from training.learning.examples import Epoch
from training.learning.fold_model import FoldModel
from training.learning.methods import METHODS
from training.learning.patch_cnn.examples import LEAST_OTHER_TISSUE, UNLABELLED, LabelledSlide, PatchExample
from training.learning.patch_cnn.other_tissue import knows_other_tissue, with_its_output
from training.learning.patch_cnn.outlines import inside, region_labels
from training.learning.patch_cnn.trainer import PatchTrainer
from training.learning.patch_stream import StreamSlide
from training.learning.splits import Fold
from training.learning.subtask.axes import KINDS, Axis, Kind, named_like_normal, tumour_classes
from training.learning.subtask.network import Classifier
from training.learning.subtask.settings import SubtaskSettings
from training.learning.subtask.trainer import SubtaskTrainer, TileBag
from training.models import Enrolment

Lesson = tuple[Axis, Callable[[Enrolment], np.ndarray]]  # an axis, and what labels a slide's patches on it


def tile_grids(settings: SubtaskSettings) -> Callable[..., PatchGrid]:
    """A function of a slide and its reader."""
    width, height = settings.tile_width, settings.tile_height
    return partial(grid_of, mpp=settings.mpp, patch_px=width, height_px=height, overlap_px=settings.tile_overlap)


class SubtaskLearner(Learner):
    def prepare(self, rows: Sequence[Enrolment]) -> dict[str, str]:
        lay_out_rows(self.run, rows, tile_grids(self.settings))
        return {"torchvision": version("torchvision"), "device": describe(pick_device())}

    def begin(self, bags: Bags) -> None:
        self.bags, self._patches = bags, cache(self._lay_patches)
        examples = [
            TileBag(
                key,
                bag[0].case_name,
                self.class_index(bag[0]),
                tuple(StreamSlide(_path(row), Layout.of(row).grid) for row in bag),
                store.fingerprint([row.features_key for row in bag]),
            )
            for key, bag in bags.items()
        ]
        scratch = store.cache_root()
        scratch.mkdir(parents=True, exist_ok=True)
        classes, still_wanted = len(self.target.classes), partial(self.run.advance, 0)
        self.trainer = SubtaskTrainer(self.method, self.settings, examples, classes, None, scratch, still_wanted)

    @property
    def epochs(self) -> int:
        trained = sum(not borrowing.borrows(kind, self.settings) for kind in KINDS)
        return trained * self.settings.patch_epochs + self.settings.epochs

    def train(self, split: Fold, checkpoint: Path, on_epoch: Callable[[Epoch], None]) -> FoldModel:
        with refusing(SlideError):
            self.trainer.guide(*(self._classifier(kind, split, checkpoint) for kind in KINDS))
            return super().train(split, checkpoint, on_epoch)

    def fine_tune(
        self, model: FoldModel, split: Fold, case_names: Collection[str], on_epoch: Callable[[], None]
    ) -> FoldModel:
        with refusing(SlideError):
            return super().fine_tune(model, split, case_names, on_epoch)

    def predict(self, model: FoldModel, case_names: Collection[str], explain: bool = False) -> Iterator[Outcome]:
        with refusing(SlideError):
            for key, verdict in self.trainer.predict(model, case_names):
                if explain:
                    bag = self.bags[key]
                    by_slide = scores_by_slide([verdict], list(map(Layout.of, bag)), self.experiment.cohort_id)
                    for row, scores in zip(bag, by_slide, strict=True):
                        scores.save(files.scores_path(self.experiment, row))
                yield Outcome(key, verdict.probabilities, verdict.details)

    def _classifier(self, kind: Kind, split: Fold, checkpoint: Path) -> Classifier:
        if borrowing.borrows(kind, self.settings):
            axis = Axis(**borrowing.record_of(self.experiment, kind)["axis"])
            model = FoldModel.load(borrowing.weights_path(self.experiment, kind))
            if knows_other_tissue(model):
                model, axis = with_its_output(model), teaching.with_not_tumour(axis)
            return Classifier.of(model, axis)
        # Nothing of a test case comes in here, not even the names of its regions' classes.
        known, train = {*split.train, *split.validation}, set(split.train)
        bags = {key: bag for key, bag in self.bags.items() if bag[0].case_name in known}
        rows = [row for bag in bags.values() for row in bag if row.case_name in train]
        axis, labels = self._risk_lesson(rows) if kind == "risk" else self._cell_lesson(rows)
        examples = [
            PatchExample(
                key,
                bag[0].case_name,
                self.class_index(bag[0]),
                tuple(LabelledSlide(_path(row), self._patches(row), labels(row), row.digest) for row in bag),
            )
            for key, bag in bags.items()
        ]
        trainer = PatchTrainer(METHODS[borrowing.METHOD], self.settings.classifier, examples, len(axis.classes))
        trainer.batch_setting = "classifier batch size"
        own = checkpoint.with_stem(f"{checkpoint.stem}-{kind}")
        return Classifier.of(trainer.train(split, own, lambda epoch: self.run.advance()), axis)

    def _cell_lesson(self, train: Sequence[Enrolment]) -> Lesson:
        """Normal tissue that passed for a tumour type would join the vote, and outvote a small lesion."""
        axis, labels = self._lesson("cell", train)
        normal = self._normal_tissue(train)
        if not normal or axis.marked != axis.classes:
            return axis, labels
        if teaching.outlines_only_tumour(self.settings, cells := self._outlined("cell", train)):  # one type will do
            axis, labels = Axis(cells, cells, teaching.FROM_REGIONS), partial(self._by_region, cells)
        return teaching.with_not_tumour(axis), lambda row: np.where(normal(row), len(axis.classes), labels(row))

    def _risk_lesson(self, train: Sequence[Enrolment]) -> Lesson:
        """For the same reason, normal tissue is never high risk."""
        axis, labels = self._lesson("risk", train)
        if not (normal := self._normal_tissue(train)):
            return axis, labels
        axis, low = teaching.with_class_for_normal(axis, self.settings)

        def sparing_normal(row: Enrolment) -> np.ndarray:
            given, spared = labels(row), normal(row)
            if axis.source == teaching.FROM_REGIONS:  # a risk that somebody outlined stands
                spared &= given == UNLABELLED
            return np.where(spared, low, given)

        return axis, sparing_normal

    def _normal_tissue(self, train: Sequence[Enrolment]) -> Callable[[Enrolment], np.ndarray] | None:
        """What says which of a slide's patches are no tumour, if the regions tell."""
        if not (cells := self._outlined("cell", train)):
            return None
        if not teaching.outlines_only_tumour(self.settings, cells):
            tumours = tumour_classes(cells, self.settings)
            normal = [number for number, name in enumerate(cells) if name not in tumours]
            return lambda row: np.isin(self._by_region(cells, row), normal)

        def around(row: Enrolment) -> np.ndarray:
            """A tumour slide without outlines tells nothing."""
            tells = (self._by_region(cells, row) != UNLABELLED).any() or named_like_normal(row.label)
            return ~inside(self._patches(row), regions_of(row)) & tells

        return around if np.concatenate(list(map(around, train))).mean() >= LEAST_OTHER_TISSUE else None

    def _lesson(self, kind: Kind, train: Sequence[Enrolment]) -> Lesson:
        drawn = self._outlined(kind, train)
        if of_regions := teaching.region_axis(kind, self.settings, drawn, self.target):
            return of_regions, partial(self._by_region, drawn)
        axis, class_of = teaching.slide_axis(kind, self.settings, self.target)
        number_of = {label: axis.classes.index(name) for label, name in class_of.items()}
        return axis, lambda row: np.full(len(self._patches(row).coords), number_of.get(row.label, UNLABELLED))

    def _outlined(self, kind: Kind, train: Sequence[Enrolment]) -> list[str]:
        """The axis's classes of region that hold a patch."""
        drawn = teaching.drawn_classes(kind, self.settings, train)
        with_patches = {number for row in train for number in np.unique(self._by_region(drawn, row))} if drawn else ()
        return [name for number, name in enumerate(drawn) if number in with_patches]

    def _by_region(self, classes: Sequence[str], row: Enrolment) -> np.ndarray:
        return region_labels(self._patches(row), regions_of(row), {name: n for n, name in enumerate(classes)})

    def _lay_patches(self, row: Enrolment) -> PatchGrid:
        """The classifiers' own square patches, since a large tile would straddle regions and not fit in a batch."""
        assert row.slide
        with open_slide(row.slide) as reader:
            return grid_of(row.slide, reader, self.settings.mpp, self.settings.classifier.patch_px)


def _path(row: Enrolment) -> Path:
    assert row.slide
    return readable_path(row.slide)
