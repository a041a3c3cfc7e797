"""Patch features for one slide: Coverslip against OpenSlide, a DataLoader and float32 at batch 256.

Then the cost of stain normalisation, and a ViT's tuned path against plain autocast (float32 on a CPU).

python -m benchmarks.features SLIDE [--mpp 0.25] [--patches N] [--encoder resnet50] [--vit dinov2-small] [--only PART]

Where no weights can be downloaded, add --random-weights --vit kaiko-vits16.
"""

import argparse
import tempfile
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import h5py
import numpy as np
import openslide
import timm
import torch
from safetensors.torch import save_file
from torch.utils.data import DataLoader, Dataset
from torchvision import transforms

from benchmarks.grids import grid_of
from benchmarks.harness import measure, report
from slides.imaging.grid import PatchGrid
from slides.imaging.patches import PatchReader
from slides.imaging.reader import SlideReader
from training.learning.architectures import build, in_timm_terms, skeleton
from training.learning.devices import describe, pick_device
from training.learning.encoders import ENCODERS, EncoderPreset, StainMethod
from training.learning.extraction import GPU_BATCH, Encoder, extract_features
from training.learning.stain import fit_stain
from training.learning.weights import read_weights, weights_path

CPU_PATCHES = 256
STAIN_SAMPLE = 32
PARTS = ("pipeline", "stain", "vit")


def coverslip(
    slide: Path, grid: PatchGrid, preset: EncoderPreset, destination: Path, stain: StainMethod = "none"
) -> Callable[[], int]:
    plain = Encoder.load(preset)

    def work(grid: PatchGrid = grid) -> int:
        with SlideReader(slide) as reader:
            encoder = plain if stain == "none" else normalising(plain, reader, grid, stain)
            extract_features(encoder, PatchReader(reader, grid), grid, destination, lambda done: None)
        return len(grid.coords)

    # On a GPU, enough for every pinned buffer to have been made.
    work(replace(grid, coords=grid.coords[: 16 * GPU_BATCH if plain.device.type == "cuda" else 4]))
    return work


def normalising(encoder: Encoder, reader: SlideReader, grid: PatchGrid, stain: StainMethod) -> Encoder:
    """The slide's fit is timed too."""
    sample = replace(grid, coords=grid.coords[:: max(1, len(grid.coords) // STAIN_SAMPLE)][:STAIN_SAMPLE])
    pixels = encoder.empty_batch(len(sample.coords)).numpy()
    PatchReader(reader, sample).read_into(0, pixels)
    return replace(encoder, recolour=fit_stain(stain, pixels[:, ::4, ::4]).on(torch, device=encoder.device))


def vit(preset: EncoderPreset, tuned: bool) -> Callable[[], int]:
    """The network alone, on patches that are already in memory. Compiling is not timed."""
    device = pick_device()
    on_gpu = device.type == "cuda"
    size, batches = (GPU_BATCH, 40) if on_gpu else (8, 4)
    batch = torch.randint(256, (size, preset.patch_px, preset.patch_px, 3), dtype=torch.uint8, pin_memory=on_gpu)
    if tuned:
        encoder = Encoder.load(preset)
        encoder.expect(10**9)
        encode = encoder.encode
    else:
        model = build(*in_timm_terms(preset, read_weights(weights_path(preset)), preset.repository)).to(device)
        normalise = transforms.Normalize(preset.mean, preset.std)

        @torch.inference_mode()
        @torch.autocast(device.type, torch.float16, enabled=on_gpu)
        def encode(batch: torch.Tensor) -> torch.Tensor:
            images = normalise(batch.to(device, non_blocking=True).permute(0, 3, 1, 2) / 255)
            return model.forward_features(images)[:, 0].clone()

    def work(batches: int = batches) -> int:
        return len(torch.cat([encode(batch) for _ in range(batches)]).cpu())

    work(1)
    return work


class OpenSlidePatches(Dataset):
    def __init__(self, slide: Path, grid: PatchGrid, transform: Callable) -> None:
        self.path, self.grid, self.transform = slide, grid, transform

    @cached_property
    def slide(self) -> openslide.OpenSlide:
        return openslide.OpenSlide(self.path)

    def __len__(self) -> int:
        return len(self.grid.coords)

    def __getitem__(self, index: int) -> torch.Tensor:
        level = self.slide.get_best_level_for_downsample(1.01 * self.grid.size / self.grid.patch_px)
        side = round(self.grid.size / self.slide.level_downsamples[level])
        region = self.slide.read_region(tuple(self.grid.coords[index].tolist()), level, (side, side))
        return self.transform(region.convert("RGB"))


def conventional(slide: Path, grid: PatchGrid, preset: EncoderPreset, destination: Path) -> Callable[[], int]:
    device = pick_device()
    on_gpu = device.type == "cuda"
    model = timm.create_model(preset.timm_id, features_only=True, out_indices=(preset.stages,))
    model.load_state_dict(read_weights(weights_path(preset)), strict=False)
    model = model.to(device).eval().requires_grad_(False)
    model(torch.zeros(256 if on_gpu else 4, 3, preset.patch_px, preset.patch_px, device=device))
    resize = transforms.Resize(preset.patch_px, transforms.InterpolationMode.BOX)
    steps = [resize, transforms.ToTensor(), transforms.Normalize(preset.mean, preset.std)]
    # Forked as in an ordinary script; the harness's own process is spawned, and its children would be too.
    workers: dict = {"num_workers": 8, "pin_memory": True, "multiprocessing_context": "fork"} if on_gpu else {}

    def work() -> int:
        loader = DataLoader(OpenSlidePatches(slide, grid, transforms.Compose(steps)), batch_size=256, **workers)
        features = [model(batch.to(device, non_blocking=True))[0].mean((2, 3)).cpu() for batch in loader]
        with h5py.File(destination, "w") as file:
            file["features"], file["coords"] = torch.cat(features).numpy(), grid.coords
        return len(grid.coords)

    return work


def with_random_weights(preset: EncoderPreset, folder: Path) -> EncoderPreset:
    path = folder / f"{preset.name}.safetensors"
    save_file(skeleton(preset, "cpu").state_dict(), path)
    return replace(preset, weights_path=str(path))


def lowest_cosine(*paths: Path) -> float:
    with h5py.File(paths[0]) as first, h5py.File(paths[1]) as second:
        a, b = (torch.from_numpy(file["features"][:].astype(np.float32)) for file in (first, second))
    return float(torch.cosine_similarity(a, b).min())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("slide", type=Path)
    parser.add_argument("--mpp", type=float, default=0.25)
    parser.add_argument("--patches", type=int, help=f"default: all on a GPU, {CPU_PATCHES} on the CPU")
    parser.add_argument("--encoder", choices=[key for key, e in ENCODERS.items() if e.stages], default="resnet50")
    parser.add_argument("--vit", choices=[key for key, e in ENCODERS.items() if not e.stages], default="dinov2-small")
    parser.add_argument("--only", choices=PARTS)
    parser.add_argument("--random-weights", action="store_true")
    args = parser.parse_args()
    parts = [args.only] if args.only else PARTS
    if args.random_weights and "vit" in parts and not ENCODERS[args.vit].timm_id:
        parser.error(f"the shape of {args.vit} comes with its weights; try --vit kaiko-vits16")

    device = pick_device()
    grid = grid_of(args.slide, args.mpp)
    grid = replace(grid, coords=grid.coords[: args.patches or (None if device.type == "cuda" else CPU_PATCHES)])
    with tempfile.TemporaryDirectory() as folder:

        def preset(name: str) -> EncoderPreset:
            return with_random_weights(ENCODERS[name], Path(folder)) if args.random_weights else ENCODERS[name]

        ours, theirs = Path(folder, "ours.h5"), Path(folder, "theirs.h5")
        job = (args.slide, grid, preset(args.encoder))
        title = f"{args.encoder} features of {len(grid.coords):,} patches at {grid.mpp:.3g} µm/px on {describe(device)}"
        if args.only != "vit":
            plain = measure(coverslip, *job, ours)
        if "pipeline" in parts:
            report(title, "patches", plain, conventional=measure(conventional, *job, theirs))
            print(f"  lowest cosine between the two sets of features: {lowest_cosine(ours, theirs):.5f}")
        if "stain" in parts:
            normalised = {stain: measure(coverslip, *job, ours, stain) for stain in ("macenko", "reinhard")}
            report(f"{title}, without and with stain normalisation", "patches", plain, **normalised)
            for stain, timing in normalised.items():
                print(f"  {stain} costs {1 - timing.rate / plain.rate:.0%} of the rate")
        if "vit" in parts:
            tuned, plain = (measure(vit, preset(args.vit), each) for each in (True, False))
            report(f"{args.vit} alone on {describe(device)}", "patches", tuned, plain=plain)


if __name__ == "__main__":
    main()
