"""The CUDA branches: on a GPU where there is one, and everywhere on a stand-in for one."""

from functools import partial

import numpy as np
import pytest
import torch

from tests.training.learning import gpu_paths as paths
from tests.training.learning.gpu_paths import FOLD, PATHS, assert_near, outcome
from tests.training.learning.pretend_gpu import CPU, GPU, DeviceFault, Stream, pretend_gpu
from training.learning import augmentation, devices, simsiam
from training.learning.examples import TrainingError
from training.learning.patch_cnn import trainer as patch_trainer
from training.learning.patch_cnn.scoring import score_slides

pytestmark = pytest.mark.usefixtures("one_thread")

needs_a_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="There is no GPU")
has_no_gpu = pytest.mark.skipif(torch.cuda.is_available(), reason="The stand-in would hide the GPU from later tests")
QUICK = ("clam", "mean-pool", "simsiam", "vit")


def quick_or_thorough(names, quick):
    return [pytest.param(name, marks=() if name in quick else pytest.mark.thorough) for name in names]


@needs_a_gpu
@pytest.mark.parametrize("name", PATHS)
def test_a_gpu_agrees_with_the_cpu(name, tmp_path):
    assert_near(outcome(name, GPU, tmp_path), outcome(name, CPU, tmp_path))


@needs_a_gpu
@pytest.mark.parametrize("name", ["simsiam", "patch-cnn"])
def test_compiled_training_on_a_gpu_agrees_with_the_cpu(name, tmp_path, monkeypatch, caplog):
    for module in (simsiam, patch_trainer):
        monkeypatch.setattr(module, "IMAGES_WORTH_COMPILING", 0)
    assert_near(outcome(name, GPU, tmp_path), outcome(name, CPU, tmp_path))
    assert "uncompiled" not in caplog.text


@has_no_gpu
@pytest.mark.parametrize("name", quick_or_thorough(PATHS, QUICK))
def test_the_stand_in_agrees_with_the_cpu(name, tmp_path):
    expected = outcome(name, CPU, tmp_path)
    with pretend_gpu():
        assert_near(outcome(name, GPU, tmp_path), expected)


TRAINERS = {
    "clam": paths.bag_trainer,
    "patch-cnn": partial(paths.patch_trainer, frozen_share=0.9),
    "subtask": paths.subtask_trainer,
    "resnet3d": paths.scan_trainer,
}


@has_no_gpu
@pytest.mark.parametrize("name", quick_or_thorough(TRAINERS, ["clam"]))
def test_an_epoch_waits_for_the_device_only_at_its_end(name, tmp_path):
    with pretend_gpu() as gpu:
        trainer = TRAINERS[name](GPU, tmp_path)
        network, rng = trainer._build(trainer.examples), np.random.default_rng(0)
        epoch = network, trainer._optimiser(network), trainer.examples, torch.ones(2, device=GPU), 1, rng
        trainer._train_epoch(*epoch)
        gpu.waits.clear()
        trainer._train_epoch(*epoch)
        assert gpu.waits == ["aten._local_scalar_dense.default"]


@has_no_gpu
def test_a_simsiam_step_never_waits_for_the_device(tmp_path):
    with pretend_gpu() as gpu:
        trainer = paths.simsiam_trainer(GPU, tmp_path)
        for batch in trainer.stream.shuffled(0, 3):
            gpu.waits.clear()
            trainer.step(batch.pixels)
        assert not gpu.waits


@has_no_gpu
@pytest.mark.parametrize(
    ("owner", "name", "fault", "words"),
    [
        (augmentation, "upload", lambda tensor, device: tensor, "mixes devices"),
        (augmentation.Dice, "_on", lambda dice, device: torch.Generator(), "generator's device"),
        (Stream, "wait_stream", lambda stream, other: None, "does not wait for an upload"),
        (torch.Tensor, "pin_memory", None, "overwritten"),
    ],
)
def test_the_stand_in_notices_a_planted_fault(owner, name, fault, words, tmp_path, monkeypatch):
    with pytest.raises(DeviceFault, match=words), pretend_gpu():
        if fault:
            monkeypatch.setattr(owner, name, fault)
            paths.simsiam(GPU, tmp_path)
        buffer = torch.ones(3).pin_memory()
        devices.upload(buffer, GPU)
        buffer.zero_()


@has_no_gpu
def test_kept_bags_give_way_to_training_which_then_ends_the_same(tmp_path, monkeypatch):
    with pretend_gpu():
        trainer, heard = paths.bag_trainer(GPU, tmp_path), []
        expected, train_epoch = trainer.train(FOLD).weights, trainer._train_epoch

        def crowded(*arguments):
            if arguments[4] == 2 and sum(bag.is_cuda for bag in trainer.store._kept.values()) > 1:
                raise torch.OutOfMemoryError
            return train_epoch(*arguments)

        monkeypatch.setattr(trainer, "_train_epoch", crowded)
        torch.testing.assert_close(trainer.train(FOLD, None, heard.append).weights, expected, rtol=0, atol=0)
        assert [epoch.epoch for epoch in heard] == [1, 2]


@has_no_gpu
def test_a_bag_too_big_to_train_on_says_what_to_change_and_is_still_scored(tmp_path):
    with pretend_gpu() as gpu:
        trainer = paths.bag_trainer(GPU, tmp_path, epochs=1)
        model = trainer.train(FOLD)
        [expected] = trainer.predict(model, FOLD.test)
        predictions = trainer.predict(model, FOLD.test)
        gpu.room = 60_000
        [found] = predictions
        np.testing.assert_allclose(found.attention, expected.attention, rtol=1e-4)
        assert trainer.store.within_memory.most < 60
        with pytest.raises(TrainingError, match="launch again with a smaller batch size"):
            trainer.train(FOLD)


@has_no_gpu
def test_patches_are_scored_as_few_at_a_time_as_fit(tmp_path, monkeypatch):
    slides = [paths.slide(tmp_path, 64, 5)]
    network = paths.patch_trainer(CPU, tmp_path, architectures="mnasnet")._build([])
    [expected], forward, room = score_slides(network, slides), network.trunk.forward, 2

    def cramped(images):
        if len(images) > room:
            raise torch.OutOfMemoryError
        return forward(images)

    network.trunk.forward = cramped
    with pretend_gpu():
        assert_near(score_slides(network.to(GPU), slides), [expected])
        room = 0
        with pytest.raises(TrainingError, match="too little free memory to run this model"):
            list(score_slides(network, slides))


@has_no_gpu
@pytest.mark.thorough
def test_a_scan_is_read_and_explained_a_few_windows_at_a_time(tmp_path):
    with pretend_gpu() as gpu:
        trainer = paths.scan_trainer(GPU, tmp_path, epochs=1)
        model = trainer.train(FOLD)
        [expected] = trainer.predict(model, FOLD.test, explain=True)
        gpu.room = 250_000
        [found] = trainer.predict(model, FOLD.test, explain=True)
        assert trainer.within_memory.most < 8
        assert_near([found.probabilities, found.activation], [expected.probabilities, expected.activation])


def test_a_step_whose_compiled_backward_fails_is_done_again_plainly(tmp_path):
    def broken(forward, dynamic):
        def compiled(views):
            (loss := forward(views)).register_hook(lambda gradient: 1 / 0)
            return loss

        return compiled

    weights = []
    for compiler in (broken, lambda forward, dynamic: forward):
        trainer = paths.simsiam_trainer(CPU, tmp_path)
        trainer.compilation.start([trainer.network], compiler)
        for batch in trainer.stream.shuffled(0, 2):
            trainer.step(batch.pixels)
        assert trainer.compilation.failed == (compiler is broken)
        weights.append(list(trainer.network.parameters()))
    torch.testing.assert_close(*weights, rtol=0, atol=0)
