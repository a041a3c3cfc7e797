"""Patch CNN training and scoring: Coverslip against a float32 torchvision DataLoader loop over a folder of JPEGs.

python -m benchmarks.patch_cnn SLIDE [--mpp 0.5] [--architecture resnet50] [--batch N] [--steps N]

Coverslip reads the slide. Cutting the baseline's JPEGs is not timed, nor is compiling, which a long training on a GPU
does once. TORCHDYNAMO_DISABLE=1 times it uncompiled.
"""

import argparse
import tempfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch.nn.functional import cross_entropy
from torch.utils.data import DataLoader, Subset
from torchvision import datasets, models, transforms

from benchmarks.grids import grid_of
from benchmarks.harness import measure, report
from training.learning.devices import describe, pick_device
from training.learning.encoders import IMAGENET_MEAN, IMAGENET_STD
from training.learning.methods import METHODS
from training.learning.patch_cnn.examples import LabelledSlide, PatchExample
from training.learning.patch_cnn.scoring import score_slides
from training.learning.patch_cnn.settings import ARCHITECTURES, LEAST_TISSUE, PatchCnnSettings
from training.learning.patch_cnn.trainer import PatchTrainer, streamed
from training.learning.patch_stream import PatchStream

METHOD = METHODS["patch-cnn"]


def coverslip(settings: PatchCnnSettings, slide: LabelledSlide, count: int, training: bool) -> Callable[[], int]:
    trainer = PatchTrainer(METHOD, settings, [PatchExample("", "", 0, (slide,))], 2)
    network = trainer._build([])
    optimiser, weights = trainer._optimiser(network), torch.ones(2, device=trainer.device)

    def work(patches: int = count) -> int:
        passes = range(0, patches, len(slide.labels))
        slides = tuple(slide.only(np.arange(min(len(slide.labels), patches - first))) for first in passes)
        if training:
            examples = [PatchExample("", "", 0, slides)]
            trainer._train_epoch(network, optimiser, examples, weights, 1, np.random.default_rng(0))
        else:
            list(score_slides(network, streamed(slides)))
        return patches

    work(_warm_up(settings, count))
    return work


def conventional(settings: PatchCnnSettings, folder: Path, count: int, training: bool) -> Callable[[], int]:
    device, name = pick_device(), settings.architectures[0]
    options = {"aux_logits": False, "init_weights": False} if name == "inception_v3" else {}
    network = models.get_model(name.replace("mnasnet", "mnasnet1_0"), num_classes=2, **options).to(device)
    optimiser = torch.optim.SGD(network.train(training).parameters(), settings.learning_rate, 0.9)
    torch.backends.cudnn.benchmark = True
    side = ARCHITECTURES[name].side
    altered = [transforms.RandomRotation(45), transforms.RandomHorizontalFlip(), transforms.RandomResizedCrop(side)]
    steps = [*(altered if training else [transforms.Resize(side)]), transforms.ToTensor()]
    patches = datasets.ImageFolder(
        folder, transforms.Compose([*steps, transforms.Normalize(IMAGENET_MEAN, IMAGENET_STD)])
    )
    on_gpu = {"num_workers": 8, "pin_memory": True, "persistent_workers": True, "multiprocessing_context": "fork"}
    workers: dict = on_gpu if device.type == "cuda" else {}
    wanted = Subset(patches, (np.arange(count) % len(patches)).tolist())
    loader = DataLoader(wanted, settings.batch_size, shuffle=training, **workers)

    def work(most: int = count) -> int:
        done = 0
        for images, labels in loader:
            with torch.set_grad_enabled(training):
                logits = network(images.to(device, non_blocking=True))
            if training:
                loss = cross_entropy(logits, labels.to(device, non_blocking=True))
                optimiser.zero_grad()
                loss.backward()
                optimiser.step()
                loss.item()
            else:
                logits.softmax(1).cpu()
            if (done := done + len(images)) >= most:
                break
        return done

    work(_warm_up(settings, count))
    return work


def _warm_up(settings: PatchCnnSettings, count: int) -> int:
    """On a GPU a whole pass, so that cuDNN has met every shape."""
    return count if torch.cuda.is_available() else settings.batch_size


def _cut(slide: LabelledSlide, folder: Path) -> None:
    (folder / "class").mkdir()
    for batch in PatchStream(streamed([slide]), 64).in_order():
        for number, pixels in zip(batch.patches, batch.pixels.numpy(), strict=True):
            Image.fromarray(pixels).save(folder / "class" / f"{number}.jpg", quality=90)


def main() -> None:
    device = pick_device()
    on_gpu = device.type == "cuda"
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("slide", type=Path)
    parser.add_argument("--mpp", type=float, default=0.5)
    parser.add_argument("--architecture", choices=ARCHITECTURES, default="resnet50")
    parser.add_argument("--batch", type=int, default=64 if on_gpu else 8)
    parser.add_argument("--steps", type=int, default=128 if on_gpu else 4)
    args = parser.parse_args()

    grid = grid_of(args.slide, args.mpp, least_tissue=LEAST_TISSUE)
    count = args.batch * args.steps
    grid = replace(grid, coords=grid.coords[:count])
    slide = LabelledSlide(args.slide, grid, np.arange(len(grid.coords)) % 2)
    chosen = {"architectures": args.architecture, "batch_size": args.batch, "start": "random"}
    settings = METHOD.resolve("paper", {**chosen, "epochs": 2000})  # as many steps as a real cohort takes
    with tempfile.TemporaryDirectory() as folder:
        _cut(slide, Path(folder))
        for title, training in (("Training", True), ("Scoring with", False)):
            report(
                f"{title} {ARCHITECTURES[args.architecture].title}, batch {args.batch}, on {describe(device)}",
                "patches",
                measure(coverslip, settings, slide, count, training),
                conventional=measure(conventional, settings, Path(folder), count, training),
            )


if __name__ == "__main__":
    main()
