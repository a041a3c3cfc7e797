"""The comparison of any raters, models or readers, as one reusable page.

A view checks access, gathers the ratings and hands over:

    panel = Panel(ratings, scheme, {"Ada": Rater("Reader", "senior"), "CLAM": Rater("Model")}, common_cases=True)
    return comparison_page(request, panel, "studies/results.html", {"study": study}, cohort=study.cohort,
                           filename=f"study-{study.pk}", links=lambda case_ids: lambda case_id, slide_id: urls[case_id])

`Panel` and `Rater` are in `analytics.evaluating`; `panel.evaluation` is the cached `Evaluation`, as for an API.
A `DeferredPanel` serves as well, and saves reading the ratings each time.
The template extends `results/page.html` and fills `title`, `heading`, `lead`, `crumbs`, `actions` and `notices`.
Tabs, selectors, paging and downloads are query parameters of the view's own address, and other parameters are kept.
`more_tabs={"key": ("Title", fill)}` adds tabs: `fill(tab)` calls `tab.stack(Table(...))`, with `analytics.exhibits`.
`Refused` is raised if the ratings cannot be scored, as when there are none or no case is common to all.
"""

from collections.abc import Callable, Collection, Mapping
from functools import partial
from typing import Any

from django.http import HttpRequest
from django.http.response import HttpResponseBase
from django.shortcuts import render

from analytics import charts, rater_tables, tables
from analytics.evaluating import PATIENCE_SECONDS, Evaluable
from analytics.lens import places
from analytics.tables import Link
from cases.models import Cohort
from frontend.views.exhibits import Tab, pairs, tabbed_page

Links = Callable[[Collection[str]], Link]  # for the cases on a page
Tabs = Mapping[str, tuple[str, Callable[[Tab], None]]]


def comparison_page(
    request: HttpRequest,
    panel: Evaluable,
    template: str,
    context: Mapping[str, Any],
    *,
    cohort: Cohort | None,
    filename: str,
    links: Links = lambda case_ids: lambda case_id, slide_id: "",
    more_tabs: Tabs | None = None,
) -> HttpResponseBase:
    if not panel.ready(None if "download" in request.GET else PATIENCE_SECONDS):
        waiting = render(request, "results/working.html", {"cohort": cohort, **context}, status=202)
        waiting["Refresh"] = "1"
        return waiting
    tab = Tab.of(request, panel.evaluation)
    view, several = tab.lens.view, len(panel.evaluation["raters"]) > 1
    offered: list[tuple[object, str, str, Callable[[Tab], None]]] = [
        (view["raters"], "overview", "Overview", partial(_overview, panel)),
        (view["comparisons"], "tests", "Tests", _tests),
        (several or not view["raters"], "agreement", "Agreement", _agreement),
        (several, "cases", "Cases", partial(_cases, panel, links)),
        (view["raters"], "statistics", "All statistics", _statistics),
        (view["raters"], "rater", "Each rater", _each_rater),
        (view["left_out"], "left-out", f"Left out ({len(view['left_out']):,})", _left_out),
    ]
    tabs = {key: (title, fill) for applies, key, title, fill in offered if applies}
    return tabbed_page(tab, {**tabs, **(more_tabs or {})}, template, context, cohort, filename)


def _overview(panel: Evaluable, tab: Tab) -> None:
    tab.offer(classes=True, sites=True)
    tab.stack(rater_tables.summary(tab.lens, panel.raters))
    with_probabilities = [each for each in rater_tables.named_scores(tab.lens) if each[1]["brier"]["value"] is not None]
    calibration = [charts.calibration(tab.lens, with_probabilities)] if with_probabilities else []
    tab.beside(charts.roc_by_rater(tab.lens), *calibration)


def _tests(tab: Tab) -> None:
    tab.offer(classes=tab.lens.view["positive"] is None)
    raters = tab.lens.evaluation["raters"]
    chosen = tab.select("with", "Pairs with", [("", "Any rater"), *pairs(raters if len(raters) > 2 else [])])
    tab.stack(*map(tab.page_of_table, tables.rater_tests(tab.lens, chosen)))


def _agreement(tab: Tab) -> None:
    tab.offer()
    if found := tables.agreement(tab.lens):
        tab.stack(*found[:-1], tab.page_of_table(found[-1]))
    else:
        tab.context["closing"] = "There is nothing to measure: add a truth column, or a second rater."


def _cases(panel: Evaluable, links: Links, tab: Tab) -> None:
    lens, raters = tab.lens, tab.lens.evaluation["raters"]
    tab.offer(sites=True)
    first = tab.select("first", "First", pairs(raters), raters[0])
    others = [name for name in raters if name != first]
    second = tab.select("second", "Second", pairs(others), others[0])
    everywhere = panel.pairs(lens.view["name"], first, second)
    both = [pair for pair in everywhere if lens.site in (None, pair.site)]
    keys = list(rater_tables.OUTCOMES if lens.evaluation["has_truth"] else rater_tables.WITHOUT_TRUTH)
    lists = {key: rater_tables.having(key, both) for key in keys}
    options = [(key, f"{rater_tables.OUTCOMES[key][0]} ({len(lists[key]):,})") for key in keys]
    outcome = tab.select("outcome", "Show", options, keys[0])
    found = tab.searched(lists[outcome], lambda pair: f"{pair.case_id}\n{pair.slide_id}")
    shown = tab.paged(found)
    link = links([] if tab.downloading else {pair.case_id for pair in shown})
    tab.stack(rater_tables.answers(lens, (first, second), outcome, shown, link))


def _statistics(tab: Tab) -> None:
    tab.offer(classes=True, sites=True)
    tab.stack(*rater_tables.statistics(tab.lens))


def _each_rater(tab: Tab) -> None:
    lens = tab.lens
    by_name = {rater["rater"]: rater for rater in lens.view["raters"]}
    rater = by_name[tab.select("rater", "Rater", pairs(by_name), next(iter(by_name)))]
    scores = lens.at_site(rater) or rater["pooled"]
    tab.offer(classes=True, sites=True)
    roc = [charts.roc_by_site(lens, rater)] if lens.of_class(rater["pooled"])["roc"] and len(places(rater)) > 1 else []
    tab.beside(*roc, charts.confusion(lens, rater, scores))
    tab.stack(*tables.all_statistics(lens, rater))
    tab.stack(*tables.spread(lens, rater, "folds"), *tables.spread(lens, rater, "repeats"))


def _left_out(tab: Tab) -> None:
    tab.offer()
    tab.stack(rater_tables.left_out(tab.paged(tab.searched(tab.lens.view["left_out"], lambda row: row["case_id"]))))
