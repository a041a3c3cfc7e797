"""A finished experiment's exhibits, for its page and its report."""

from collections import Counter
from collections.abc import Collection, Sequence
from typing import Any

from analytics import charts, tables
from analytics.exhibits import COUNT, TEXT, Chart, Table
from analytics.lens import POOLED, Lens
from analytics.stats.evaluation import scored_ratings
from analytics.stats.ratings import COLUMNS
from analytics.stats.scheme import natural_order
from analytics.tables import Link
from analytics.targets import Target
from cases import derived
from training import results
from training.models import TAKING_PART, Experiment, Fold
from training.selection import SLIDE_FILTERS


def stamp(experiment: Experiment) -> tuple[str, int, int]:
    """Changes whenever the results are written again."""
    status = experiment.metrics_path.stat()
    return experiment.key.hex, status.st_mtime_ns, status.st_size


def metrics(experiment: Experiment) -> Any:
    """Shared between requests, so not to be changed."""
    return derived.read(experiment.metrics_path)


def scored(experiment: Experiment, grouping: str | None) -> list[dict[str, Any]]:
    """The fields of the ratings behind the confusion matrices, with the least probability for the truth first."""

    def rows() -> list[dict[str, Any]]:
        ratings = scored_ratings(results.ratings_of(experiment), results.scheme_of(experiment), grouping)
        ratings.sort(key=lambda r: (r.probabilities or {}).get(r.truth or "", 0))
        return [{name: getattr(r, name) for name in (*COLUMNS, "probabilities")} for r in ratings]

    return derived.derived(rows, experiment, "scored", stamp(experiment), grouping)


def viewer_links(experiment: Experiment, case_names: Collection[str]) -> Link:
    """Addresses that open these cases with the experiment's overlay. A deleted case has none."""
    rows = experiment.enrolments.filter(TAKING_PART, case__isnull=False, case_name__in=case_names)
    urls: dict[tuple[str, str], str] = {}
    for case_name, slide_name, case, slide in rows.values_list("case_name", "slide_name", "case", "slide"):
        url = f"/cases/{case}/?{f'slide={slide}&' if slide else ''}opinion=e{experiment.pk}"
        urls[case_name, slide_name] = url
        urls.setdefault((case_name, ""), url)
    return lambda case_name, slide_name: urls.get((case_name, slide_name), "")


def operating_point(experiment: Experiment, lens: Lens) -> list[Table]:
    points = [point for point in metrics(experiment)["operating_points"] if point["grouping"] == lens.view["name"]]
    return tables.operating_point(points[0]) if points else []


def loss_chart(fold: Fold) -> Chart:
    return charts.losses(
        f"loss-{fold.repeat}-{fold.number}", results.loss_curve(fold, fold.history or []), fold.best_epoch
    )


def cohort_tables(experiment: Experiment) -> tuple[Table, Table]:
    counts = derived.derived(lambda: _taking_part(experiment), experiment, "taking part", stamp(experiment))
    return _flow(experiment, counts), _cohort(experiment, {(site, name): n for site, name, n in counts["cells"]})


def _taking_part(experiment: Experiment) -> dict[str, Any]:
    """Numbers of cases and slides, and of cases by site and class, where None means all."""
    class_of = Target(**experiment.target).class_of
    rows = experiment.enrolments.filter(TAKING_PART).values_list("case_name", "site", "label")
    cases: set[tuple[str, str, str | None]] = {(case, site, class_of[label]) for case, site, label in rows}
    cases |= {(case, site, None) for case, site, _ in cases}
    counts = Counter((place, name) for _, site, name in cases for place in (site, None))
    return {"cases": counts[None, None], "slides": len(rows), "cells": [(*cell, n) for cell, n in counts.items()]}


def _cohort(experiment: Experiment, cells: dict[tuple[str | None, str | None], int]) -> Table:
    """Cases that took part, by class and site; by site and class where that makes fewer columns."""
    counts, names = Counter(cells), {site for site, _ in cells if site is not None}
    sites = [(site, site) for site in sorted(names, key=natural_order)] + [(None, POOLED)]
    classes = [(name, name) for name in Target(**experiment.target).classes] + [(None, "All classes")]
    if len(sites) < len(classes):
        columns = [("Class", TEXT), *((title, COUNT) for _, title in sites)]
        body = [[title, *(counts[site, name] for site, _ in sites)] for name, title in classes]
    else:
        columns = [("Site", TEXT), *((title, COUNT) for _, title in classes)]
        body = [[title, *(counts[site, name] for name, _ in classes)] for site, title in sites]
    return Table(
        "cohort", "Cohort", "Cases that took part, with the labels that they had at the launch.", columns, body
    )


def _flow(experiment: Experiment, kept: dict[str, Any]) -> Table:
    """From the whole cohort to the cases that were scored. A case is counted once, under its first slide's reason."""
    left_out = metrics(experiment)["left_out"]
    slides = Counter(row["reason"] for row in left_out if row["slide_id"])
    cases = Counter({row["case_id"]: row["reason"] for row in reversed(left_out) if row["whole_case"]}.values())
    rows: list[list[Any]] = [
        ["In the cohort at the launch", kept["cases"] + cases.total(), kept["slides"] + slides.total()]
    ]
    rows += [[f"Left out: {reason}", cases[reason], slides[reason]] for reason, _ in (cases + slides).most_common()]
    rows.append(["Took part", kept["cases"], kept["slides"]])
    if untested := kept["cases"] - metrics(experiment)["cases"]:
        rows += [["Used for training only", untested, None], ["Tested", kept["cases"] - untested, None]]
    if not experiment.family.reads_slides:
        return Table("flow", "Flow of cases", "", [("Step", TEXT), ("Cases", COUNT)], [row[:2] for row in rows])
    caption = "A case is left out when none of its slides takes part."
    return Table("flow", "Flow of cases", caption, [("Step", TEXT), ("Cases", COUNT), ("Slides", COUNT)], rows)


def left_out_table(rows: Sequence[dict[str, Any]]) -> Table:
    if not any(row["slide_id"] for row in rows):
        columns = [(title, TEXT) for title in ("Case", "Site", "Reason")]
        cases = [[row["case_id"], row["site"], row["reason"]] for row in rows]
        return Table("left-out", "Left out", "Every case that did not take part.", columns, cases)
    columns = [(title, TEXT) for title in ("Case", "Slide", "Site", "Left out", "Reason")]
    body = [
        [row["case_id"], row["slide_id"], row["site"], "The case" if row["whole_case"] else "This slide", row["reason"]]
        for row in rows
    ]
    return Table("left-out", "Left out", "Every slide and case that did not take part.", columns, body)


def spoken_setting(value: Any) -> Any:
    if isinstance(value, list):
        return ", ".join(value) or "None"
    return ("Yes" if value else "No") if isinstance(value, bool) else value


def setup_tables(experiment: Experiment) -> list[Table]:
    target, fields = Target(**experiment.target), type(experiment.method_settings()).model_fields
    filters = [kind for kind in experiment.inclusion if experiment.family.reads_slides or kind not in SLIDE_FILTERS]
    design = [
        ["Task", str(target)],
        ["Classes", (" < " if target.ordered else ", ").join(target.classes)],
        ["Positive class", target.positive or "None named"],
        *([f"Included {kind}", ", ".join(experiment.inclusion[kind]) or "All"] for kind in filters),
        ["Design", experiment.design.title],
        ["Method", experiment.method_title],
        ["Preset", experiment.preset or "None"],
        ["Launched", f"{experiment.created_at:%Y-%m-%d %H:%M %Z}"],
    ]
    settings = [
        [fields[key].title, spoken_setting(value), fields[key].description]
        for key, value in experiment.used_settings.items()
    ]
    versions = [list(pair) for pair in experiment.versions.items()]
    return [
        Table("design", "Design", "", [("Item", TEXT), ("Value", TEXT)], design),
        Table("versions", "Versions", "", [("Part", TEXT), ("Version", TEXT)], versions),
        Table("settings", "Settings", "", [("Setting", TEXT), ("Value", TEXT), ("Meaning", TEXT)], settings),
    ]
