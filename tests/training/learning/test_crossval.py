from dataclasses import replace

import numpy as np
import pytest
import torch

from training.learning import steps, stopping
from training.learning.bags import Budget
from training.learning.calibration import fit_temperature
from training.learning.crossval import FoldModel, FoldTrainer, predict
from training.learning.examples import Example, TrainingError
from training.learning.feature_files import FeatureError, read_features, write_features
from training.learning.methods import METHODS
from training.learning.splits import CaseInfo, make_folds

CLAM = METHODS["clam"]
SMALL = {"folds": 3, "epochs": 4, "hidden_width": 32, "learning_rate": 0.01, "batch_size": 4}

pytestmark = pytest.mark.usefixtures("one_thread")


def write(path, features, encoder="synthetic"):
    write_features(path, features, np.zeros((len(features), 2)), size=256, mpp=0.5, encoder=encoder)
    return path


@pytest.fixture(scope="module")
def examples(tmp_path_factory):
    """Three classes. Each case has 1 to 3 slides; the first 8 patches of its last slide show its class."""
    folder, rng, result = tmp_path_factory.mktemp("features"), np.random.default_rng(0), []
    for case in range(45):
        slides = [rng.normal(3, 1, (rng.integers(20, 40), 16)) for _ in range(1 + case // 3 % 3)]
        slides[-1][:8, case % 3] += 6
        paths = tuple(write(folder / f"{case}-{i}.h5", slide) for i, slide in enumerate(slides))
        result.append(Example(f"key{case:02}", f"{case:02}", case % 3, paths))
    return result


@pytest.fixture(scope="module")
def folds(examples):
    return make_folds([CaseInfo(e.case_id, str(e.label)) for e in examples], CLAM.resolve(None, SMALL))


def trainer(examples, budget=None, **overrides):
    return FoldTrainer(CLAM, CLAM.resolve(None, SMALL | overrides), examples, 3, "cpu", budget)


def outcome(trainer, fold, *args):
    model = trainer.train(fold, *args)
    return model.weights, [(p.probabilities, p.attention, p.evidence) for p in trainer.predict(model, fold.test)]


def assert_identical(first, second):
    torch.testing.assert_close(first, second, rtol=0, atol=0)


@pytest.mark.parametrize("branches", ["single", "multi"])
def test_it_learns_and_attends_to_the_right_slide(examples, folds, branches):
    ours = trainer(examples, epochs=20, branches=branches)
    model = ours.train(folds[0])
    for case_id, prediction in zip(folds[0].test, ours.predict(model, folds[0].test), strict=True):
        example = examples[int(case_id)]
        bag = [read_features(path) for path in example.features]
        assert (prediction.key, prediction.probabilities.argmax()) == (example.key, example.label)
        assert prediction.probabilities.sum() == pytest.approx(1, abs=1e-12)
        assert [len(part) for part in prediction.attention] == [len(slide) for slide in bag]
        assert prediction.attention[-1][:8].sum() > 0.5
        pooled = np.concatenate(prediction.attention) @ np.concatenate(prediction.evidence)
        assert pooled.sum() == pytest.approx(0, abs=1e-4)
        if branches == "single":
            assert np.exp(pooled) / np.exp(pooled).sum() == pytest.approx(prediction.probabilities, abs=1e-5)
        assert prediction.embedding == pytest.approx(np.concatenate(bag).mean(0, dtype=np.float64), abs=1e-5)


def test_a_test_folds_labels_change_neither_weights_nor_predictions(examples, folds):
    changed = [replace(e, label=0) if e.case_id in folds[1].test else e for e in examples]
    assert_identical(outcome(trainer(examples), folds[1]), outcome(trainer(changed), folds[1]))


def test_a_test_folds_features_do_not_change_the_weights(examples, folds):
    without = [e for e in examples if e.case_id not in folds[1].test]
    assert_identical(trainer(examples).train(folds[1]).weights, trainer(without).train(folds[1]).weights)


def test_a_fold_depends_on_its_seed_but_not_on_earlier_folds_or_input_order(examples, folds):
    busy = trainer(examples[::-1])
    busy.train(folds[0])
    weights, _ = alone = outcome(trainer(examples), folds[1])
    assert_identical(outcome(busy, folds[1]), alone)
    assert not trainer(examples, seed=1).train(folds[1]).weights["heads.weight"].equal(weights["heads.weight"])


@pytest.mark.parametrize("room", [0, 20_000])
def test_streaming_from_disk_gives_the_same_result_within_its_budget(examples, folds, room):
    streaming = trainer(examples, Budget(device=room, host=room))
    assert_identical(outcome(streaming, folds[0]), outcome(trainer(examples), folds[0]))
    assert room <= sum(kept.nbytes for kept in streaming.store._kept.values()) <= 2 * room


def test_a_cancelled_fold_resumes_to_the_same_result(examples, folds, tmp_path, monkeypatch):
    monkeypatch.setattr(stopping, "CHECKPOINT_SECONDS", 0)
    checkpoint, before, after = tmp_path / "checkpoint", [], []

    def cancel(epoch):
        before.append(epoch)
        if epoch.epoch == 2:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        trainer(examples).train(folds[0], checkpoint, cancel)
    expected = outcome(trainer(examples), folds[0])
    assert_identical(outcome(trainer(examples), folds[0], checkpoint, after.append), expected)
    assert after[:2] == before  # the very same timings, so they were not run again
    assert [epoch.epoch for epoch in after] == [1, 2, 3, 4]

    assert_identical(outcome(trainer(examples), folds[1], checkpoint), outcome(trainer(examples), folds[1]))
    checkpoint.write_bytes(b"damaged")
    assert_identical(outcome(trainer(examples), folds[0], checkpoint), expected)
    assert list(tmp_path.iterdir()) == [checkpoint]


def test_early_stopping_keeps_the_best_epoch(examples, folds):
    noise = [replace(e, label=(e.label + 1) % 3) if e.case_id in folds[0].validation else e for e in examples]
    model = trainer(noise, epochs=50, min_epochs=0, patience=3).train(folds[0])
    losses = [epoch.validation_loss for epoch in model.history]
    assert losses[model.best_epoch - 1] <= min(losses) + stopping.MIN_GAIN < losses[-1]
    assert len(model.history) == model.best_epoch + 3
    assert_identical(model.weights, trainer(noise, epochs=model.best_epoch).train(folds[0]).weights)
    assert len(trainer(noise, epochs=50, min_epochs=9, patience=3).train(folds[0]).history) == 9


def test_without_validation_cases_the_last_epoch_is_kept(examples, folds):
    model = trainer(examples, min_epochs=0, patience=1).train(replace(folds[0], validation=()))
    assert (model.best_epoch, model.temperature, model.history[-1].validation_loss) == (4, 1, None)


@pytest.mark.parametrize(("weighting", "expected"), [(True, 1 / 3), (False, 0.8)])
def test_class_weighting_evens_out_a_common_class(examples, folds, weighting, expected):
    alike = [replace(e, label=max(0, i % 10 - 7), features=examples[0].features) for i, e in enumerate(examples[:40])]
    fold = replace(folds[0], train=tuple(e.case_id for e in alike), validation=())
    model = trainer(alike, class_weighting=weighting, epochs=40, batch_size=40, dropout=0).train(fold)
    assert next(predict(model, alike[:1])).probabilities[0] == pytest.approx(expected, abs=0.08)


def test_a_saved_model_predicts_the_same_for_new_slides(examples, folds, tmp_path):
    ours = trainer(examples)
    model = ours.train(folds[0])
    model.save(tmp_path / "model")
    loaded = FoldModel.load(tmp_path / "model")
    new = replace(examples[int(folds[0].test[0])], label=None)
    assert vars(loaded) | {"weights": None} == vars(model) | {"weights": None}
    assert_identical(next(predict(loaded, [new], "cpu")).evidence, next(ours.predict(model, [new.case_id])).evidence)

    foreign = replace(new, features=(write(tmp_path / "other.h5", np.ones((5, 16)), "other"),))
    with pytest.raises(FeatureError, match="learnt from features of synthetic, but these are from other"):
        predict(loaded, [foreign])
    with pytest.raises(FeatureError, match="different encoders"):
        trainer([*examples, foreign])
    with pytest.raises(TrainingError, match="damaged"):
        FoldModel.load(tmp_path / "other.h5")


def test_tiny_bags_train_and_an_empty_one_is_refused_by_name(examples, folds, tmp_path):
    paths = [write(tmp_path / f"{n}.h5", np.random.default_rng(n).random((n, 16))) for n in (0, 1, 7, 15)]
    tiny = [replace(e, features=(paths[0], paths[1 + e.label])) for e in examples]
    _, predictions = outcome(trainer(tiny), folds[0])
    assert {tuple(map(len, attention)) for _, attention, _ in predictions} == {(0, 1), (0, 7), (0, 15)}
    assert all(attention[1].sum() == pytest.approx(1) for _, attention, _ in predictions)
    with pytest.raises(TrainingError, match="no patches for 'blank'"):
        trainer([*examples, Example("blank", "99", 0, (paths[0],))])


def test_splitting_a_batch_into_passes_changes_nothing(examples, folds, monkeypatch):
    whole = outcome(trainer(examples, dropout=0, epochs=1), folds[0])
    monkeypatch.setitem(steps.PATCHES_PER_PASS, "cpu", 25)
    torch.testing.assert_close(outcome(trainer(examples, dropout=0, epochs=1), folds[0]), whole, atol=1e-3, rtol=0)


def test_a_huge_case_is_sampled_in_training_and_scored_whole(examples, folds, monkeypatch):
    monkeypatch.setitem(steps.PATCHES_PER_PASS, "cpu", 50)
    monkeypatch.setattr(steps, "MAX_TRAINING_PATCHES", 50)
    sizes, forward = [], steps._forward
    monkeypatch.setattr(steps, "_forward", lambda net, x, half: sizes.append(len(x)) or forward(net, x, half))
    _, predictions = outcome(trainer(examples), folds[0])
    assert max(sizes) == 50
    assert max(sum(map(len, attention)) for _, attention, _ in predictions) > 75


def test_the_gpus_half_precision_learns_too(examples, folds, monkeypatch):
    for module in ("bags", "steps"):
        monkeypatch.setattr(f"training.learning.{module}.half_precision", lambda device: True)
    _, predictions = outcome(trainer(examples, epochs=12), folds[0])
    assert [p.argmax() for p, _, _ in predictions] == [examples[int(case_id)].label for case_id in folds[0].test]


def test_calibration_recovers_a_known_temperature():
    torch.manual_seed(0)
    logits = torch.randn(5000, 3, dtype=torch.float64) * 2
    labels = torch.multinomial(logits.softmax(1), 1)[:, 0]
    assert fit_temperature(logits * 3, labels, torch.ones(5000)) == pytest.approx(3, rel=0.06)


@pytest.mark.parametrize("margin", [0.5, 3.0, 30.0])
def test_four_separated_cases_do_not_give_certainty(margin):
    labels = torch.tensor([0, 0, 1, 1])
    logits = torch.eye(2, dtype=torch.float64)[labels] * margin
    assert 0.6 < (logits / fit_temperature(logits, labels, torch.ones(4))).softmax(1).max() < 0.97
