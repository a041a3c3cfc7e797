"""Trains on several devices: one process for each, watched by the caller's process and dying with it."""

import json
import os
import select
import subprocess
import sys
import threading
from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch
from torch import distributed

from slides.imaging.grid import PatchGrid
from slides.imaging.reader import SlideError
from training.learning.encoders import EncoderError, EncoderPreset
from training.learning.examples import TrainingError
from training.learning.memory import giving_way, no_room_to_train
from training.learning.patch_stream import StreamSlide
from training.learning.simsiam import CollapseError, Course, OnStep, Reading, Trainer
from training.learning.simsiam_settings import SimSiamSettings

# All ranks are on this machine, so nothing listens on its network.
LOOPBACK = {"GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo"}


def train(course: Course, device: torch.device, on_step: OnStep) -> None:
    """On `device`, or on as many of its kind as the settings ask for."""
    ranks = course.settings.devices
    if device.type == "cuda" and ranks > (present := torch.cuda.device_count()):
        raise TrainingError(f"This needs {ranks} GPUs, but the worker has {present}. Launch again with fewer.")
    if ranks == 1:
        return _train_here(course, device, 0, on_step)
    threads = {"OMP_NUM_THREADS": str(max(1, torch.get_num_threads() // ranks))}
    with TemporaryDirectory(dir=course.checkpoint.parent) as folder, ExitStack() as stack:
        _write_course(course, Path(folder))
        processes = []
        for rank in range(ranks):
            command = [sys.executable, "-P", "-m", __name__, folder, device.type, str(rank)]
            process = subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0, env=os.environ | LOOPBACK | threads
            )
            processes.append(stack.enter_context(process))
            stack.callback(process.kill)
        return _watch(processes, on_step)


def _train_here(course: Course, device: torch.device, rank: int, on_step: OnStep) -> None:
    refusal = TrainingError(no_room_to_train("batch size, or more GPUs"))
    giving_way(lambda: Trainer(course, device, rank).train(on_step), lambda: False, refusal)


def _watch(processes: list[subprocess.Popen], on_step: OnStep) -> None:
    running: dict[Any, subprocess.Popen] = {process.stdout: process for process in processes}
    readings: list[Reading] = []
    while running:
        for pipe in select.select(list(running), [], [])[0]:
            if not (line := pipe.readline()):
                if code := running.pop(pipe).wait():
                    raise TrainingError(f"A training process died (exit code {code}); see the job's log, then resume.")
                continue
            message = json.loads(line)
            if "error" in message:
                raise (CollapseError if message["collapsed"] else TrainingError)(message["error"])
            readings += [Reading(*values) for values in message["readings"]]
            on_step(message["done"], readings)


def _write_course(course: Course, folder: Path) -> None:
    np.savez(folder / "coords.npz", *(slide.grid.coords for slide in course.slides))
    facts = vars(course) | {
        "settings": course.settings.model_dump(),
        "slides": [(path, grid.size, grid.patch_px, grid.mpp) for path, grid in course.slides],
        "start": course.start and asdict(course.start),
    }
    (folder / "course.json").write_text(json.dumps(facts, default=os.fspath))


def _read_course(folder: Path) -> Course:
    facts = json.loads((folder / "course.json").read_text())
    with np.load(folder / "coords.npz") as coords:
        slides = [
            StreamSlide(Path(path), PatchGrid(coords[f"arr_{number}"], *sizes))
            for number, (path, *sizes) in enumerate(facts.pop("slides"))
        ]
    start = facts.pop("start")
    settings, checkpoint = SimSiamSettings(**facts.pop("settings")), Path(facts.pop("checkpoint"))
    return Course(settings, slides, start and EncoderPreset.from_json(start), checkpoint, **facts)


def _die_with_parent() -> None:
    os.read(0, 1)
    os._exit(1)


def _be_rank(folder: Path, kind: str, rank: int) -> None:
    watchman = threading.Thread(target=_die_with_parent, daemon=True)
    watchman.start()
    replies, sent = os.fdopen(os.dup(1), "w", buffering=1), 0
    os.dup2(2, 1)  # whatever a library prints goes to the log

    def report(done: int, readings: list[Reading]) -> None:
        nonlocal sent
        if rank == 0:
            print(json.dumps({"done": done, "readings": readings[sent:]}), file=replies)
            sent = len(readings)

    course, on_gpu = _read_course(folder), kind == "cuda"
    device = torch.device(kind, rank) if on_gpu else torch.device(kind)
    if on_gpu:
        torch.cuda.set_device(device)
    ranks = course.settings.devices
    store = distributed.FileStore(str(folder / "store"), ranks)
    distributed.init_process_group("nccl" if on_gpu else "gloo", store=store, rank=rank, world_size=ranks)
    try:
        _train_here(course, device, rank, report)
    except (TrainingError, EncoderError, SlideError) as error:
        print(json.dumps({"error": str(error), "collapsed": isinstance(error, CollapseError)}), file=replies)
        watchman.join()  # leaving first would make the other ranks fail, and their error might be heard instead
    distributed.destroy_process_group()


if __name__ == "__main__":
    _be_rank(Path(sys.argv[1]), sys.argv[2], int(sys.argv[3]))
