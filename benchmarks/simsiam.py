"""SimSiam pairs per second: Coverslip against OpenSlide, a DataLoader with CPU transforms, and float32.

python -m benchmarks.simsiam SLIDE [--mpp 0.25] [--backbone resnet50] [--batch N] [--steps N] [--feeding]

Compiling, which a long run on a GPU does once, is not timed. TORCHDYNAMO_DISABLE=1 times it uncompiled.
"""

import argparse
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path

import torch
from PIL.Image import Image
from torch.nn.functional import cosine_similarity
from torch.utils.data import DataLoader, RandomSampler
from torchvision.transforms import v2

from benchmarks.features import OpenSlidePatches
from benchmarks.grids import grid_of
from benchmarks.harness import measure, report
from training.learning.devices import describe, pick_device
from training.learning.patch_stream import StreamSlide
from training.learning.simsiam import Course, Trainer
from training.learning.simsiam_network import starting_network
from training.learning.simsiam_settings import SimSiamSettings


def coverslip(course: Course, steps: int, feeding: bool) -> Callable[[], int]:
    trainer = Trainer(course, pick_device())
    step = trainer.views_of if feeding else trainer.step
    return _warmed((step(batch.pixels) for batch in trainer.stream.shuffled(0, course.steps)), course, steps, feeding)


def conventional(course: Course, steps: int, feeding: bool) -> Callable[[], int]:
    settings, device, (path, grid) = course.settings, pick_device(), course.slides[0]
    network = starting_network(settings, None).to(device)
    optimiser = torch.optim.SGD(network.parameters(), settings.learning_rate, 0.9, weight_decay=1e-4)
    torch.backends.cudnn.benchmark = True
    tones = [v2.Identity(), v2.GaussianNoise(), v2.GaussianBlur(13), v2.RandomAdjustSharpness(2, 1)]
    view = v2.Compose(
        [
            v2.ToImage(),
            v2.RandomResizedCrop(grid.patch_px, (settings.smallest_crop, 1)),
            v2.RandomChoice([v2.Identity(), v2.RandomRotation((90, 90)), v2.RandomHorizontalFlip(1)]),
            v2.ToDtype(torch.float32, scale=True),
            v2.RandomChoice([*tones, v2.ColorJitter(contrast=0.4), v2.ColorJitter(brightness=0.3)]),
            # torchvision has no HED; a change of saturation, which is cheaper, stands in for it.
            v2.RandomChoice([v2.ColorJitter(0.1), v2.ColorJitter(0.15, 0, 0.3, 0.06), v2.ColorJitter(saturation=0.3)]),
            v2.Normalize(*course.normalisation),
        ]
    )

    def two_views(patch: Image) -> tuple[torch.Tensor, torch.Tensor]:
        return view(patch), view(patch)

    def step(pair: list[torch.Tensor]) -> None:
        views = [images.to(device, non_blocking=True) for images in pair]
        if not feeding:
            z1, z2 = map(network.embed, views)
            p1, p2 = network.predictor(z1), network.predictor(z2)
            loss = -(cosine_similarity(p1, z2.detach()) + cosine_similarity(p2, z1.detach())).mean() / 2
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            loss.item()

    patches = OpenSlidePatches(path, grid, two_views)
    on_gpu = device.type == "cuda"
    workers: dict = {"num_workers": 8, "pin_memory": True, "multiprocessing_context": "fork"} if on_gpu else {}
    sampler = RandomSampler(patches, num_samples=course.steps * settings.batch_size)
    return _warmed(
        map(step, DataLoader(patches, settings.batch_size, sampler=sampler, **workers)), course, steps, feeding
    )


def _warmed(run: Iterator[object], course: Course, steps: int, feeding: bool) -> Callable[[], int]:
    on_gpu = torch.cuda.is_available()

    def work(count: int = steps) -> int:
        done = sum(1 for _ in islice(run, count))
        if on_gpu:
            torch.cuda.synchronize()
        return done * course.settings.batch_size

    work(20 if on_gpu or feeding else 1)
    return work


def main() -> None:
    device = pick_device()
    on_gpu = device.type == "cuda"
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("slide", type=Path)
    parser.add_argument("--mpp", type=float, default=0.25)
    parser.add_argument("--backbone", default="resnet50")
    parser.add_argument("--batch", type=int, default=128 if on_gpu else 8)
    parser.add_argument("--steps", type=int, help="default: 200, or 3 when training on the CPU")
    parser.add_argument("--feeding", action="store_true", help="only read and augment")
    args = parser.parse_args()

    grid = grid_of(args.slide, args.mpp)
    settings = SimSiamSettings(backbone=args.backbone, batch_size=args.batch, epochs=1000)
    course = Course(settings, [StreamSlide(args.slide, grid)], None, Path("never-written.safetensors"))
    work = course, args.steps or (200 if on_gpu or args.feeding else 3), args.feeding
    title = "Reading and augmenting" if args.feeding else f"SimSiam with {args.backbone}"
    report(
        f"{title}, 256 px, batch {args.batch}, on {describe(device)}",
        "pairs",
        measure(coverslip, *work),
        conventional=measure(conventional, *work),
    )


if __name__ == "__main__":
    main()
