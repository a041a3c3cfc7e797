"""The page of a finished experiment."""

from collections.abc import Callable
from functools import partial
from typing import Any

from django.http import HttpRequest
from django.http.response import HttpResponseBase

from analytics import charts, tables
from analytics.lens import POOLED, Lens, places
from analytics.stats.ratings import Rating
from analytics.stats.results import RaterResult
from analytics.targets import Target
from frontend.family_tabs import of_family
from frontend.views.exhibits import Tab, pairs, tabbed_page
from training import age_baseline, findings, results, site_exhibits, survival
from training.encoders.remarks import remark_tables
from training.learning.methods import METHODS
from training.models import Experiment

# Past this many cells, sites' matrices are shown one at a time.
MAX_MATRIX_CELLS = 400
FOLDS_PER_PAGE = 6
# Tabs that only some results have, with the part of the metrics that each shows.
SHOWN_WITH = {"matrix": "site_matrix", "tuning": "fine_tuning", "audit": "site_audit", "untested": "not_tested"}
SHOWN_WITH["survival"] = "survival"


def experiment_results(request: HttpRequest, experiment: Experiment) -> HttpResponseBase:
    """The caller has checked that the user may see the experiment."""
    context = {
        "section": "experiments",
        "experiment": experiment,
        "cells_list_cases": True,
        "target": Target(**experiment.target),
        "changed_labels": results.changed_labels(experiment),
    }
    tab = Tab.of(request, findings.metrics(experiment))
    metrics = findings.metrics(experiment)
    family = METHODS[experiment.method].family
    own, shown_with = of_family(family, "TABS"), SHOWN_WITH | of_family(family, "SHOWN_WITH")
    # A family's new tabs follow the overview.
    offered = {"overview": None} | {key: None for key in own if key not in TABS} | TABS | own
    context["age_verdict"] = age_baseline.verdict(metrics)
    if not experiment.has_epochs:
        offered["training"] = None
    if not metrics.get("age_baseline", {}).get("column"):
        offered["age"] = None
    tabs = {
        key: (entry[0], partial(entry[1], experiment))
        for key, entry in offered.items()
        if entry and (key not in shown_with or metrics.get(shown_with[key]))
    }
    return tabbed_page(tab, tabs, "results/experiment.html", context, experiment.cohort, f"experiment-{experiment.pk}")


def _model(tab: Tab) -> RaterResult:
    return tab.lens.view["raters"][0]


def overview(tab: Tab) -> None:
    lens, model = tab.lens, _model(tab)
    scores = lens.at_site(model) or model["pooled"]
    tab.offer(classes=True, sites=True)
    tab.context["headline"] = tables.headline(lens, model, scores)
    matrix = charts.confusion(lens, model, scores)
    (tab.beside if len(matrix.answers) <= 8 else tab.stack)(charts.roc_by_site(lens, model), matrix)
    tab.stack(*tables.spread(lens, model, "folds"))


def confusion(tab: Tab) -> None:
    lens, model = tab.lens, _model(tab)
    shown = list(enumerate(places(model)))
    if crowded := len(shown) * len(lens.view["classes"]) ** 2 > MAX_MATRIX_CELLS:
        shown = [each for each in shown if each[1][1]["site"] == lens.site] or shown[:1]
    tab.offer(sites=crowded)
    tab.beside(*(charts.confusion(lens, model, scores, f"confusion-{i}") for i, (_, scores) in shown))


def statistics(tab: Tab) -> None:
    lens, model = tab.lens, _model(tab)
    tab.offer(classes=True, sites=True)
    tab.stack(*tables.all_statistics(lens, model))


def calibration(tab: Tab) -> None:
    lens, model = tab.lens, _model(tab)
    scores = lens.at_site(model) or model["pooled"]
    tab.offer(classes=True, sites=True)
    tab.beside(charts.calibration(lens, [(scores["site"] or POOLED, scores)]), tables.brier("Site", places(model)))


def _calibration(experiment: Experiment, tab: Tab) -> None:
    calibration(tab)
    if found := findings.operating_point(experiment, tab.lens):
        tab.stack(*found)
    else:
        tab.context["closing"] = "There is no operating point, because no positive class was named at the launch."


def _folds(experiment: Experiment, tab: Tab) -> None:
    lens, model = tab.lens, _model(tab)
    tab.offer(sites=True)
    tab.stack(*tables.spread(lens, model, "folds"), *tables.spread(lens, model, "repeats"))
    tab.stack(*tables.each_fold(lens, model, lens.at_site(model) or model["pooled"]))
    if not tab.rows:
        tab.context["closing"] = "There was one fold, so there is no spread over folds."


def _age(experiment: Experiment, tab: Tab) -> None:
    tab.offer(classes=True)
    tab.stack(*age_baseline.exhibits(findings.metrics(experiment), tab.lens))


def _survival(experiment: Experiment, tab: Tab) -> None:
    tab.stack(*survival.exhibits(findings.metrics(experiment)))


def _training(experiment: Experiment, tab: Tab) -> None:
    folds: Any = experiment.folds.defer("train", "validation", "test")
    tab.beside(*map(findings.loss_chart, tab.paged(folds, FOLDS_PER_PAGE)))


def _cases(experiment: Experiment, tab: Tab) -> None:
    lens = tab.lens
    tab.offer(classes=len(lens.view["classes"]) > tables.MAX_CLASS_COLUMNS, sites=True)
    answers = [cell["predicted"] for cell in _model(tab)["pooled"]["confusion"][0]["cells"]]
    truth = tab.select("truth", "Truth", [("", "Any"), *pairs(lens.view["classes"])])
    predicted = tab.select("predicted", "Predicted", [("", "Any"), *pairs(answers)])
    outcome = tab.select("outcome", "Result", [("", "Any"), ("wrong", "Wrong"), ("right", "Right")])
    rows = [
        r
        for r in findings.scored(experiment, lens.view["name"])
        if lens.site in (None, r["site"]) and truth in ("", r["truth"]) and predicted in ("", r["predicted"])
        if not outcome or (r["truth"] == r["predicted"]) == (outcome == "right")
    ]
    shown = [Rating(**row) for row in tab.paged(tab.searched(rows, lambda r: f"{r['case_id']}\n{r['slide_id']}"))]
    link = findings.viewer_links(experiment, [] if tab.downloading else {r.case_id for r in shown})
    tab.stack(tables.cases(lens, shown, link, experiment.settings["unit"] == "slide"))


def _cohort(experiment: Experiment, tab: Tab) -> None:
    tab.beside(*findings.cohort_tables(experiment))
    for table in remark_tables(findings.metrics(experiment)):
        tab.stack(table)
    if rows := findings.metrics(experiment)["left_out"]:
        found = tab.searched(rows, lambda row: "\n".join((row["case_id"], row["slide_id"], row["site"], row["reason"])))
        tab.stack(findings.left_out_table(tab.paged(found)))
    else:
        tab.context["closing"] = "Nothing was left out."


def site_audit(metrics: Any, tab: Tab) -> None:
    tab.stack(site_exhibits.audit_table(metrics))
    if maps := site_exhibits.maps(metrics):
        tab.beside(*maps)
    tab.stack(tab.page_of_table(site_exhibits.each_site(metrics)))


def _site_matrix(experiment: Experiment, tab: Tab) -> None:
    metrics = findings.metrics(experiment)
    lens = Lens.of(metrics, focus=tab.request.GET.get("class", ""))
    tab.select("class", "Positive class", pairs(lens.view["classes"]), lens.focus)
    heatmaps = site_exhibits.matrix_charts(metrics, lens)
    tab.beside(*heatmaps[:2])
    tab.beside(*heatmaps[2:])
    tab.stack(tab.page_of_table(site_exhibits.matrix_table(metrics, lens)))


def _fine_tuning(experiment: Experiment, tab: Tab) -> None:
    tab.offer(classes=True)
    tab.stack(*site_exhibits.fine_tuning_tables(findings.metrics(experiment), tab.lens))


def _never_tested(experiment: Experiment, tab: Tab) -> None:
    rows = tab.searched(findings.metrics(experiment)["not_tested"], lambda row: "\n".join(row.values()))
    tab.stack(site_exhibits.never_tested_table(tab.paged(rows)))


def _settings(experiment: Experiment, tab: Tab) -> None:
    design, versions, settings = findings.setup_tables(experiment)
    tab.beside(design, versions)
    tab.stack(settings)


TABS: dict[str, tuple[str, Callable[[Experiment, Tab], None]]] = {
    "overview": ("Overview", lambda experiment, tab: overview(tab)),
    "age": ("Against age", _age),
    "survival": ("Survival", _survival),
    "matrix": ("Site by site", _site_matrix),
    "tuning": ("Before and after", _fine_tuning),
    "audit": ("Site audit", lambda experiment, tab: site_audit(findings.metrics(experiment), tab)),
    "confusion": ("Confusion", lambda experiment, tab: confusion(tab)),
    "statistics": ("Statistics", lambda experiment, tab: statistics(tab)),
    "calibration": ("Calibration", _calibration),
    "folds": ("Folds", _folds),
    "training": ("Training", _training),
    "cases": ("Cases", _cases),
    "cohort": ("Included and left out", _cohort),
    "untested": ("Never tested", _never_tested),
    "settings": ("Settings", _settings),
}
