import json
from collections.abc import Callable, Collection, Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import asdict, replace
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import torch

from cases import store
from cases.errors import Refused, refusing
from slides.files import readable_path
from slides.imaging.reader import SlideError
from training import files
from training.families.learner import Bags, Learner, Outcome
from training.families.patches.judging import patch_probabilities, pooled
from training.families.patches.labelling import has_classed_regions, in_play, leaves_tissue_untaught, patch_labels
from training.families.patches.layout import Layout, grid_of, lay_out_rows
from training.families.patches.maps import OTHER_TITLE, scores_of
from training.families.patches.results import contest_path, poolings_beside
from training.learning.devices import describe, pick_device
from training.learning.examples import Epoch
from training.learning.fold_model import FoldModel
from training.learning.patch_cnn.contest import Contest
from training.learning.patch_cnn.examples import UNLABELLED, LabelledSlide, PatchExample
from training.learning.patch_cnn.network import PatchNetwork
from training.learning.patch_cnn.other_tissue import knows_other_tissue, with_its_output, without_its_output
from training.learning.patch_cnn.pooling import OTHER_TISSUE, choose_pooling
from training.learning.patch_cnn.trainer import fetch_start, streamed
from training.learning.splits import Fold
from training.models import Enrolment


class PatchLearner(Learner):
    def prepare(self, rows: Sequence[Enrolment]) -> dict[str, str]:
        settings = self.settings
        lay_out_rows(self.run, rows, partial(grid_of, mpp=settings.mpp, patch_px=settings.patch_px))
        for row in rows:
            if not row.failure and not in_play(row, Layout.of(row).grid, settings).any():
                row.failure = "No patch of tissue lies at least half inside its regions."
        return {"torchvision": version("torchvision"), "device": self.device_name}

    def begin(self, bags: Bags) -> None:
        for name in self.settings.architectures:  # so that a missing download does not fail after hours of training
            fetch_start(self.settings, name)
        self.bags = bags
        examples = [
            PatchExample(key, bag[0].case_name, self.class_index(bag[0]), tuple(map(self._labelled, bag)))
            for key, bag in bags.items()
        ]
        self.contest = Contest(self.method, self.settings, examples, len(self.target.classes), self._background())

    @property
    def epochs(self) -> int:
        return self.settings.epochs * len(self.settings.architectures)

    @property
    def device_name(self) -> str:
        return describe(pick_device())

    def train(self, split: Fold, checkpoint: Path, on_epoch: Callable[[Epoch], None]) -> FoldModel:
        self._require_every_class(split)
        other = leaves_tissue_untaught(self._outlined(split), self.target.classes)
        with refusing(SlideError):
            model, ranked = self._contest(other).hold(split, checkpoint, on_epoch)
        model = without_its_output(model) if other else model
        background = OTHER_TITLE if other else self.target.classes[int(model.weights["background"])]
        facts: dict[str, Any] = {"background": background, "ranked": ranked}
        if self.settings.pooling == "auto":
            facts["fraction"], facts["weight"] = chosen = self._choose_pooling(model, split)
            model = replace(model, weights={**model.weights, "pooling": torch.tensor(chosen, dtype=torch.float64)})
        with store.writing(contest_path(self.experiment, split.repeat, split.fold)) as draft:
            draft.write_text(json.dumps(facts))
        return model

    def history(self, model: FoldModel, heard: list[dict[str, Any]]) -> list[dict[str, Any]]:
        return list(map(asdict, model.history))

    def fine_tune(
        self, model: FoldModel, split: Fold, case_names: Collection[str], on_epoch: Callable[[], None]
    ) -> FoldModel:
        other = knows_other_tissue(model)
        trainer = self._contest(other).trainer(model.settings.architectures[0])
        with refusing(SlideError):
            tuned = trainer.fine_tune(with_its_output(model) if other else model, split, case_names, on_epoch)
        return without_its_output(tuned) if other else tuned

    def predict(self, model: FoldModel, case_names: Collection[str], explain: bool = False) -> Iterator[Outcome]:
        """It reads no label of a slide or a region."""
        network = model.network(pick_device())
        pool = partial(pooled, network, self.settings)
        with closing(self._judged(network, model.temperature, case_names, explain)) as judged:
            for example, areas in judged:
                details = {
                    area: {name: pool(patches, name).tolist() for name in poolings_beside(self.settings.pooling)}
                    for area, patches in areas.items()
                }
                yield Outcome(example.key, pool(areas[self.settings.patches_from]), details)

    def _judged(
        self, network: PatchNetwork, temperature: float, case_names: Collection[str], explain: bool = False
    ) -> Generator[tuple[PatchExample, dict[str, np.ndarray]], None, None]:
        """Each bag with the probabilities of its patches, in all tissue and in the area that is scored."""
        wanted = set(case_names)
        examples = [example for example in self.contest.examples if example.case_id in wanted]
        slides = streamed(slide for example in examples for slide in example.slides)
        with refusing(SlideError), closing(patch_probabilities(network, temperature, slides)) as by_slide:
            for example in examples:
                tissue, used = [], []
                for row in self.bags[example.key]:
                    layout, probabilities = Layout.of(row), next(by_slide)
                    tissue.append(probabilities)
                    used.append(probabilities[in_play(row, layout.grid, self.settings)])
                    if explain:
                        path = files.scores_path(self.experiment, row)
                        scores_of(layout, probabilities, self.target.classes, self.experiment.cohort_id).save(path)
                    self.run.advance(0)  # notices a cancellation
                yield example, {"tissue": np.concatenate(tissue), self.settings.patches_from: np.concatenate(used)}

    def _choose_pooling(self, model: FoldModel, split: Fold) -> tuple[float, float]:
        """Unless the validation cases say otherwise: the top fraction if regions taught the patches, else the mean."""
        settings, network, top = self.settings, model.network(pick_device()), self.settings.top_fraction
        fractions = (top, 1.0, top / 10) if self._outlined(split) else (1.0, top, top / 10)
        bags, labels = [], []
        for example, areas in self._judged(network, model.temperature, split.validation):
            bags.append(areas[settings.patches_from])
            labels.append(example.label or 0)
        return choose_pooling(bags, labels, fractions, int(network.background))

    def _outlined(self, split: Fold) -> list[tuple[int, np.ndarray]]:
        """The class and the patches' labels of each training slide whose regions teach its patches."""
        cases = set(split.train) if self.settings.patch_labels == "region" else set()
        return [
            (example.label or 0, slide.labels)
            for example in self.contest.examples
            if example.case_id in cases
            for row, slide in zip(self.bags[example.key], example.slides, strict=True)
            if has_classed_regions(row, self.target)
        ]

    def _contest(self, other: bool) -> Contest:
        """With `other`, the tissue around the outlines is a class of its own, the last."""
        if not other:
            return self.contest
        last = self.contest.n_classes

        def completed(slide: LabelledSlide) -> LabelledSlide:
            return replace(slide, labels=np.where(slide.labels == UNLABELLED, last, slide.labels))

        examples = [replace(each, slides=tuple(map(completed, each.slides))) for each in self.contest.examples]
        return replace(self.contest, examples=examples, n_classes=last + 1, background=OTHER_TISSUE)

    def _require_every_class(self, split: Fold) -> None:
        cases = set(split.train)
        examples = [example for example in self.contest.examples if example.case_id in cases]
        seen = {label for example in examples for slide in example.slides for label in np.unique(slide.labels)}
        for number, name in enumerate(self.target.classes):
            if number not in seen and any(example.label == number for example in examples):
                raise Refused(
                    f"No training patch of fold {split.fold} lies in a region of class {name}. Outline some, or give "
                    "patches their slide's label."
                )

    def _labelled(self, row: Enrolment) -> LabelledSlide:
        assert row.slide
        grid = Layout.of(row).grid
        labels = patch_labels(row, grid, self.settings, self.target)
        return LabelledSlide(readable_path(row.slide), grid, labels, row.digest)

    def _background(self) -> int | None:
        """Where the task itself says which class is the harmless one."""
        classes = self.target.classes
        if len(classes) == 2 and self.target.positive:
            return 1 - classes.index(self.target.positive)
        return 0 if self.target.ordered else None
