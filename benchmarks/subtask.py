"""Subtask-guided MIL, online: Coverslip against OpenSlide, a DataLoader with CPU transforms, and float32.

python -m benchmarks.subtask SLIDE [--mpp 0.5] [--architecture densenet121] [--bag N] [--steps N]
"""

import argparse
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy
from torch.utils.data import DataLoader, RandomSampler
from torchvision import models
from torchvision.transforms import v2

from benchmarks.features import OpenSlidePatches
from benchmarks.grids import grid_of
from benchmarks.harness import measure, report
from training.learning.bags import BagLayout
from training.learning.devices import describe, pick_device
from training.learning.encoders import IMAGENET_MEAN, IMAGENET_STD
from training.learning.methods import METHODS
from training.learning.patch_stream import StreamSlide
from training.learning.subtask.network import Classifier, Subtask
from training.learning.subtask.pooling import MultiHeadPooling
from training.learning.subtask.settings import SubtaskSettings
from training.learning.subtask.tiles import Surveys
from training.learning.subtask.trainer import SubtaskTrainer, TileBag
from training.learning.subtask.voting import vote

METHOD = METHODS["subtask-mil"]


def coverslip(settings: SubtaskSettings, slide: StreamSlide, steps: int, training: bool) -> Callable[[], int]:
    bags = [TileBag(str(n), str(n), n % 2, (slide,)) for n in range(steps * settings.batch_size)]
    trainer = SubtaskTrainer(METHOD, settings, bags, 2)
    subtask = Subtask(["a", "b"], ["a", "b"], "", settings.architecture, False, slide.grid.patch_px, 1.0)
    trainer.guide(Classifier(subtask), Classifier(subtask))
    network = trainer._build(bags[:1])
    optimiser, weights = trainer._optimiser(network), torch.ones(2, device=trainer.device)

    def work() -> int:
        if training:
            trainer._train_epoch(network, optimiser, bags, weights, 1, np.random.default_rng(0))
            return len(bags) * settings.least_prompt
        return len(vote(network, Surveys(network), [slide]).cell)

    return _warmed(work)


def conventional(settings: SubtaskSettings, slide: StreamSlide, steps: int, training: bool) -> Callable[[], int]:
    device, size = pick_device(), settings.batch_size * settings.least_prompt
    torch.backends.cudnn.benchmark = True
    networks = [models.get_model(settings.architecture).to(device).eval() for _ in range(2)]
    last = "classifier" if settings.architecture == "densenet121" else "fc"
    width = sum(getattr(network, last).in_features for network in networks)
    for network in networks:
        setattr(network, last, nn.Identity())
    pooling = MultiHeadPooling(width, 2, settings.heads, settings.head_width, settings.dropout).to(device)
    optimiser = torch.optim.Adam(pooling.train(training).parameters())

    moves = [v2.RandomAffine(180, (0.1, 0.1), shear=10, interpolation=v2.InterpolationMode.BILINEAR)]
    noises = v2.RandomChoice([v2.Identity(), v2.GaussianNoise(sigma=0.015), _shot_noise])
    floats, normalise = [v2.ToImage(), v2.ToDtype(torch.float32, True)], v2.Normalize(IMAGENET_MEAN, IMAGENET_STD)
    steps_of = [*moves, v2.RandomHorizontalFlip(), *floats, noises, normalise] if training else [*floats, normalise]
    patches = OpenSlidePatches(slide.path, slide.grid, v2.Compose([v2.Resize(slide.grid.patch_px), *steps_of]))
    sampler = RandomSampler(patches, num_samples=steps * size) if training else None
    on_gpu = {"num_workers": 8, "pin_memory": True, "persistent_workers": True, "multiprocessing_context": "fork"}
    workers: dict = on_gpu if device.type == "cuda" else {}
    loader = DataLoader(patches, size, sampler=sampler, **workers)
    layout = BagLayout([settings.least_prompt] * settings.batch_size, device)
    labels = torch.arange(settings.batch_size, device=device) % 2

    def work() -> int:
        done = 0
        for images in loader:
            with torch.no_grad():
                images = images.to(device, non_blocking=True)
                features = torch.cat([network(images) for network in networks], dim=1)
            if training:
                loss = cross_entropy(pooling.pool(layout.pad(pooling(features)), layout), labels)
                optimiser.zero_grad()
                loss.backward()
                optimiser.step()
                loss.item()
            else:
                pooling(features).detach().cpu()
            done += len(images)
        return done

    return _warmed(work)


def _shot_noise(image: Tensor) -> Tensor:
    return (torch.poisson(image * 2000) / 2000).clamp(0, 1)


def _warmed(work: Callable[[], int]) -> Callable[[], int]:
    """So that cuDNN has met every shape."""
    if torch.cuda.is_available():
        work()
    return work


def main() -> None:
    device = pick_device()
    on_gpu = device.type == "cuda"
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("slide", type=Path)
    parser.add_argument("--mpp", type=float, default=0.5)
    parser.add_argument("--architecture", choices=("densenet121", "resnet50", "resnet18"), default="densenet121")
    parser.add_argument("--bag", type=int, default=16 if on_gpu else 4, help="tiles in each of a step's 8 bags")
    parser.add_argument("--steps", type=int, default=64 if on_gpu else 1)
    args = parser.parse_args()

    grid = grid_of(args.slide, args.mpp)
    chosen = {"architecture": args.architecture, "least_prompt": args.bag, "prompt_share": 1e-9, "most_dropped": 0}
    settings = METHOD.resolve(None, chosen)
    slide = StreamSlide(args.slide, replace(grid, coords=grid.coords[: args.steps * settings.batch_size * args.bag]))
    for title, training in (("Training behind", True), ("Scoring with", False)):
        report(
            f"{title} two {args.architecture} classifiers, on {describe(device)}",
            "tiles",
            measure(coverslip, settings, slide, args.steps, training),
            conventional=measure(conventional, settings, slide, args.steps, training),
        )


if __name__ == "__main__":
    main()
