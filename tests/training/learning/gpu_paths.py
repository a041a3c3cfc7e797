"""Every path that a GPU takes, at a tiny size. Each gives numbers that must be near the CPU's."""

from dataclasses import replace
from functools import partial

import numpy as np
import timm
import torch
from safetensors.torch import save_file

from tests.slides.synthetic import tissue_picture
from tests.training.learning.small_simsiam import small_trainer
from tests.training.learning.streams import slide_of
from tests.training.learning.test_extraction import Patches
from training.learning import stopping
from training.learning.bags import Budget
from training.learning.crossval import FoldTrainer
from training.learning.encoders import ENCODERS
from training.learning.examples import Example
from training.learning.extraction import Encoder, encode_in_batches
from training.learning.feature_files import write_features
from training.learning.methods import METHODS
from training.learning.patch_cnn.examples import LabelledSlide, PatchExample
from training.learning.patch_cnn.explaining import class_maps
from training.learning.patch_cnn.scoring import score_slides
from training.learning.patch_cnn.trainer import PatchTrainer
from training.learning.splits import Fold
from training.learning.stain import fit_stain
from training.learning.subtask.network import Classifier, Subtask
from training.learning.subtask.trainer import SubtaskTrainer, TileBag

CASES = "abcdef"
FOLD = Fold(1, 1, train=tuple("abcd"), validation=("e",), test=("f",))


def slide(folder, side, count=4, seed=0):
    return slide_of(folder / f"{seed}.svs", tissue_picture(side * count, side, seed, cover=3), side)


def resumed(trainer, folder):
    """Trained with a stop after the first epoch."""

    def stop(epoch):
        raise InterruptedError

    seconds, stopping.CHECKPOINT_SECONDS = stopping.CHECKPOINT_SECONDS, 0
    try:
        trainer.train(FOLD, folder / "checkpoint", stop)
    except InterruptedError:
        stopping.CHECKPOINT_SECONDS = seconds
    return trainer.train(FOLD, folder / "checkpoint")


def losses(model):
    return [(epoch.train_loss, epoch.validation_loss) for epoch in model.history]


def features(device, folder, encoder="resnet18", **options):
    preset = replace(ENCODERS[encoder], patch_px=32, weights_path=str(folder / "w.safetensors"), options=options)
    save_file(timm.create_model(preset.timm_id, **options).state_dict(), preset.weights_path)
    pixels = tissue_picture(32, 32 * 29, cover=3).reshape(-1, 32, 32, 3)
    plain = Encoder.load(preset, device)
    stained = replace(plain, recolour=fit_stain("macenko", pixels).on(torch, device=device))
    return [np.concatenate(list(encode_in_batches(each, Patches(pixels), 8))) for each in (plain, stained)]


def bag_trainer(device, folder, method="clam", budget=None, **settings):
    rng, examples = np.random.default_rng(0), []
    for number, name in enumerate(CASES):
        values = rng.normal(number % 2, 1, (200 + number, 16))
        write_features(folder / f"{name}.h5", values, np.zeros((len(values), 2)), size=256, mpp=0.5, encoder="made")
        examples.append(Example(name, name, number % 2, (folder / f"{name}.h5",)))
    chosen = METHODS[method].resolve(None, {"epochs": 2, "batch_size": 2, "tune_epochs": 1, **settings})
    return FoldTrainer(METHODS[method], chosen, examples, 2, device, budget)


def bags(device, folder, **settings):
    """Two bags stay on the device, two in main memory, and two on disk."""
    trainer = bag_trainer(device, folder, budget=Budget(14_000, 14_000), **settings)
    model = trainer.fine_tune(resumed(trainer, folder), FOLD, "ab")
    [answer] = trainer.predict(model, FOLD.test)
    return [losses(model), answer.probabilities, answer.attention, answer.evidence, answer.embedding]


def patch_trainer(device, folder, side=64, **settings):
    labelled = LabelledSlide(*slide(folder, side), np.array([0, 1, 1, 0]))
    small = {"start": "random", "resize": False, "epochs": 2, "batch_size": 8, "learning_rate": 1e-6, **settings}
    examples = [PatchExample(name, name, 0, (labelled,)) for name in CASES]
    return PatchTrainer(METHODS["patch-cnn"], METHODS["patch-cnn"].resolve(None, small), examples, 2, device)


def patches(device, folder, **settings):
    trainer = patch_trainer(device, folder, patches_per_slide=1, **settings)
    model, seen = resumed(trainer, folder), slide(folder, 96, 3, seed=1)
    network = model.network(device)
    [logits] = score_slides(network, [seen])
    maps = class_maps(network, torch.from_numpy(tissue_picture(96, 96, cover=3)))
    return [losses(model), logits.softmax(1), 1 + maps]


def simsiam_trainer(device, folder):
    settings = {"batch_size": 16, "epochs": 2, "patch_px": 32, "learning_rate": 1e-3}
    return small_trainer([slide(folder, 32, 32)], folder / "checkpoint", 0, device=device, **settings)


def simsiam(device, folder):
    def stop(done, readings):
        if done == 2:
            raise InterruptedError

    try:
        simsiam_trainer(device, folder).train(stop)
    except InterruptedError:
        (again := simsiam_trainer(device, folder)).train(lambda done, readings: None)
    return [1 + np.array(again.readings)[:, 1:], again.course.trained_backbone()["0.weight"]]


def subtask_trainer(device, folder, **settings):
    method, small = METHODS["subtask-mil"], {"epochs": 2, "batch_size": 2, "least_prompt": 2, "dropout": 0}
    examples = [TileBag(name, name, n % 2, (slide(folder, 64, 2, n),)) for n, name in enumerate(CASES)]
    trainer = SubtaskTrainer(method, method.resolve(None, small | settings), examples, 2, device, folder)
    trainer.guide(*(Classifier(Subtask(["a", "b"], ["b"], "", "resnet18", False, 64, 1e3)) for _ in range(2)))
    return trainer


def subtask(device, folder, **settings):
    trainer = subtask_trainer(device, folder, learning_rate=1e-6, **settings)
    [(_, verdict)] = trainer.predict(resumed(trainer, folder), FOLD.test)
    return [verdict.cell, verdict.risk] + [verdict.probabilities, verdict.heads] * (settings["features"] == "cached")


def scan_trainer(device, folder, **settings):
    from training.learning.resnet3d.trainer import ScanTrainer  # MONAI takes seconds to import
    from training.learning.resnet3d.volumes import Brain

    volumes = np.random.default_rng(0).standard_normal((len(CASES), 1, 24, 24, 24), np.float32)
    brains = [Brain(name, name, n % 2, "", volumes[n].copy) for n, name in enumerate(CASES)]
    small = {"size": 24, "filters": 4, "epochs": 2, "batch_size": 2, "learning_rate": 1e-6, **settings}
    return ScanTrainer(METHODS["resnet3d"], METHODS["resnet3d"].resolve("quick", small), brains, 2, device=device)


def scans(device, folder):
    trainer = scan_trainer(device, folder)
    model = resumed(trainer, folder)
    [verdict] = trainer.predict(model, FOLD.test, explain=True)
    return [losses(model), verdict.probabilities, 1 + verdict.activation]


PATHS = {
    "resnet": features,
    "vit": partial(features, encoder="kaiko-vits16", img_size=32, depth=2),
    "clam": partial(bags, dropout=0, branches="multi"),
    "abmil": partial(bags, method="abmil", dropout=0),
    "mean-pool": partial(bags, method="mean-pool"),
    "simsiam": simsiam,
    "patch-cnn": partial(patches, frozen_share=0.5),
    "patch-cnn by densenet": partial(patches, architectures="densenet121", optimiser="sgd"),
    "subtask online": partial(subtask, features="online"),
    "subtask cached": partial(subtask, features="cached"),
    "resnet3d": scans,
}


def outcome(name, device, folder):
    (folder := folder / device.type).mkdir()
    torch.manual_seed(0)
    return [np.asarray(each, float) for each in PATHS[name](device, folder)]


def assert_near(found, expected):
    for ours, theirs in zip(found, expected, strict=True):
        assert np.linalg.norm(ours - theirs) <= 0.03 * np.linalg.norm(theirs), (ours, theirs)
