"""Times every feature, on three sizes of cohort or on real files, and many slide formats. Prints Markdown."""

import subprocess
import sys
import tempfile
from pathlib import Path

import click

from benchmarks.everything.cohorts import SIZES, time_cohorts
from benchmarks.everything.formats import time_formats
from benchmarks.everything.workflows import time_workflows

SAMPLES = Path(__file__).resolve().parents[3] / "shared" / "data" / "slides"
# The other benchmarks, by the option that gives their argument.
OTHERS = {
    "": "importing statistics clam resnet3d upload",
    "large_slide": "tissue tiles",
    "slide": "patch_reading features patch_cnn subtask simsiam",
    "head": "mri",
    "cohort": "accuracy",
    "folder": "through_queue",
}
PARTS = "cohorts", "workflows", "formats"
_EXISTING = click.Path(exists=True, resolve_path=True, path_type=Path)


def run_others(**given: Path | None) -> None:
    failed = []
    for option, names in OTHERS.items():
        if option and not given[option]:
            print(f"Not run, for want of --{option.replace('_', '-')}: {names}.\n")
            continue
        for name in names.split():
            print(f"`{name}`\n\n```", flush=True)
            line = [sys.executable, "-m", f"benchmarks.{name}", *[str(given.get(option))] * bool(option)]
            failed += [name] if subprocess.run(line).returncode else []
            print("```\n")
    if failed:
        raise click.ClickException(f"These failed: {', '.join(failed)}.")


@click.command(help=__doc__)
@click.option("--part", "parts", type=click.Choice([*PARTS, "others"]), multiple=True, help="Only these parts.")
@click.option("--sizes", type=click.IntRange(12), nargs=3, default=SIZES, help="The cohorts' numbers of cases.")
@click.option("--only", default="", metavar="WORD", help="Only the rows with this in their name. No workflows.")
@click.option("--each", is_flag=True, help="A row for each request, not for each feature.")
@click.option("--clock", type=click.Choice(["wall", "cpu"]), default="wall", help="CPU time suits a busy machine.")
@click.option("--keep", type=click.Path(path_type=Path, resolve_path=True), help="Build here, or use what is there.")
@click.option("--samples", type=click.Path(path_type=Path), default=SAMPLES, help="The folder of real sample slides.")
@click.option("--all", "others", is_flag=True, help="Then run the other benchmarks in turn.")
@click.option("--large-slide", type=_EXISTING, help="For `tissue` and `tiles`.")
@click.option("--slide", type=_EXISTING, help="For the others that read a slide.")
@click.option("--head", type=_EXISTING, help="For `mri`: a T1Gd scan of a whole head.")
@click.option("--cohort", type=_EXISTING, help="For `accuracy`: a cohort's folder.")
@click.option("--folder", type=_EXISTING, help="For `through_queue`: a folder of slides.")
def main(
    parts: tuple[str, ...],
    sizes: tuple[int, ...],
    only: str,
    each: bool,
    clock: str,
    keep: Path | None,
    samples: Path,
    others: bool,
    **given: Path,
) -> None:
    parts = parts or PARTS
    with tempfile.TemporaryDirectory() as scratch:
        folder = keep or Path(scratch)
        folder.mkdir(parents=True, exist_ok=True)
        if "cohorts" in parts:
            time_cohorts(folder, sizes, clock, only, each)
        if "workflows" in parts and not only:
            time_workflows(folder)
        if "formats" in parts:
            time_formats(folder, samples, clock, only)
    if others or "others" in parts:
        run_others(**given)


if __name__ == "__main__":
    main()
