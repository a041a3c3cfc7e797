"""An evaluation's tables. Where rows are `named` scores, they may be one rater's sites or one site's raters."""

from collections.abc import Callable, Sequence
from typing import Any

from analytics.exhibits import COUNT, FIGURE, NUMBER, P_VALUE, RATE, SPREAD, TEXT, Column, Shown, Table, decimal
from analytics.lens import POOLED, Lens, places
from analytics.stats.answers import Pair
from analytics.stats.ratings import Rating
from analytics.stats.results import Comparison, Difference, Figure, RaterResult, Scores
from analytics.stats.roc import on_logit_scale

Named = Sequence[tuple[str | Shown, Any]]
Link = Callable[[str, str], str]  # from a case id and a slide id (or "") to the viewer's address (or "")

INTERVALS = "Intervals are 95%."
LOGIT = "Near an AUC of 1, DeLong's interval is too narrow: quote the logit interval."
MAX_CLASS_COLUMNS = 6
TITLES = {
    "auc": "AUC",
    "auc_logit": "AUC, logit interval",
    "macro_auc": "Macro AUC",
    "accuracy": "Accuracy",
    "balanced_accuracy": "Balanced accuracy",
    "sensitivity": "Sensitivity",
    "specificity": "Specificity",
    "ppv": "PPV",
    "npv": "NPV",
    "f1": "F1",
    "weighted_precision": "Weighted precision",
    "weighted_recall": "Weighted recall",
    "weighted_f1": "Weighted F1",
    "kappa": "Kappa",
    "kappa_linear": "Linear kappa",
    "kappa_quadratic": "Quadratic kappa",
    "brier": "Brier score",
    "fold_auc": "AUC over folds",
    "fold_accuracy": "Accuracy over folds",
}
_RATES = ("sensitivity", "specificity", "ppv", "npv", "f1")
_OF_CLASS = ("auc", "auc_logit", *_RATES)


def headline(lens: Lens, rater: RaterResult, scores: Scores) -> Table:
    of_class = lens.of_class(scores)
    figures = {"AUC": of_class["auc"], "Accuracy": scores["accuracy"], "Balanced accuracy": scores["balanced_accuracy"]}
    if lens.view["positive"] is None and len(lens.view["classes"]) > 2:
        figures = {"Macro AUC": scores["macro_auc"], **figures, "Kappa": scores["kappa"]}
        del figures["AUC"]
        positive = "Each class is positive in turn."
    else:
        figures |= {"Sensitivity": of_class["sensitivity"], "Specificity": of_class["specificity"]}
        positive = lens.positive
    unit = "cases" if scores["ratings"] == scores["cases"] else "slides; n counts cases"
    if repeats := scores["repeats"]:
        unit += f". Probabilities are averaged over {len(repeats['parts'])} repeats"
    caption = f"{scores['site'] or POOLED}, held-out {unit}. {positive} {lens.decision(rater)} {INTERVALS}"
    return Table("headline", "Headline", caption, [(title, RATE) for title in figures], [list(figures.values())])


def all_statistics(lens: Lens, rater: RaterResult) -> list[Table]:
    named, decision = places(rater), lens.decision(rater)
    return [
        overall(lens, "Site", named, decision),
        rates(lens, "Site", named, decision),
        per_class(lens, rater, lens.at_site(rater) or rater["pooled"]),
        averages("Site", named, decision),
        *site_tests(rater),
    ]


def overall(lens: Lens, noun: str, named: Named, decision: str) -> Table:
    keys = _given(["auc", "auc_logit", "accuracy", "balanced_accuracy", *_kappas(lens)], named)
    caption = f"{lens.auc_meaning} {LOGIT if 'auc_logit' in keys else ''} {decision}"
    return _figures("overall", "Overall", " ".join(caption.split()), noun, named, keys)


def averages(noun: str, named: Named, decision: str) -> Table:
    keys = ["macro_auc", "weighted_precision", "weighted_recall", "weighted_f1", "brier"]
    caption = f"Each class is positive in turn; weights are the classes' sizes. {decision}"
    return _figures("averages", "Averages over the classes", caption, noun, named, keys)


def brier(noun: str, named: Named) -> Table:
    caption = "The mean squared error of the probabilities, so lower is better; no threshold applies."
    return _figures("brier", "Brier score", caption, noun, named, ["brier"])


def rates(lens: Lens, noun: str, named: Named, decision: str) -> Table:
    of_class = [(name, lens.of_class(scores)) for name, scores in named]
    return _rates("rates", f"Detecting {lens.focus}", f"{lens.positive} {decision}", noun, of_class, _OF_CLASS)


def per_class(lens: Lens, rater: RaterResult, scores: Scores) -> Table:
    caption = f"{scores['site'] or POOLED}. Each class is positive in turn, against the rest. {lens.decision(rater)}"
    named = [(each["name"], each) for each in scores["per_class"]]
    return _rates("classes", "By class", caption, "Class", named, _OF_CLASS)


def spread(lens: Lens, rater: RaterResult, over: str) -> list[Table]:
    """Mean ± SD over "folds" or "repeats", if there are any. Many classes get a table of their own."""
    named: Named = places(rater)
    named = [(place, scores) for place, scores in named if scores[over]]
    if not named:
        return []
    classes = lens.view["classes"] if len(lens.view["classes"]) <= MAX_CLASS_COLUMNS else []
    columns = [("Site", TEXT), ("Cases", COUNT), ("AUC", SPREAD), ("Accuracy", SPREAD)]
    columns += [(f"{name} accuracy", SPREAD) for name in classes]
    rows = [
        [place, scores["cases"], table["auc"], table["accuracy"]]
        + [each["accuracy"] for each in table["per_class"][: len(classes)]]
        for place, scores in named
        for table in [scores[over]]
    ]
    how = f"Mean ± SD over {len(named[0][1][over]['parts'])} {over}."
    tables = [Table(over, f"Results over {over}", f"{how} {lens.auc_meaning} {lens.decision(rater)}", columns, rows)]
    if not classes:
        place, scores = next((each for each in named if each[0] == lens.site), named[0])
        rows = [[each["name"], each["accuracy"]] for each in scores[over]["per_class"]]
        caption, columns = f"{place}. {how} {lens.decision(rater)}", [("Class", TEXT), ("Accuracy", SPREAD)]
        tables.append(Table(f"{over}-by-class", f"Accuracy per class over {over}", caption, columns, rows))
    return tables


def each_fold(lens: Lens, rater: RaterResult, scores: Scores) -> list[Table]:
    table: Any = scores["folds"]
    if not table:
        return []
    keys = ("auc", "accuracy", "balanced_accuracy", "kappa")
    columns = [("Repeat", TEXT), ("Fold", TEXT), ("Cases", COUNT), *((TITLES[key], NUMBER) for key in keys)]
    rows = [
        [part["repeat"], part["fold"], part["cases"], *(table[key]["values"][index] for key in keys)]
        for index, part in enumerate(table["parts"])
    ]
    reasons = " ".join(f"{TITLES[key]}: {table[key]['reason']}" for key in keys if table[key]["reason"])
    caption = f"{scores['site'] or POOLED}. {lens.auc_meaning} {lens.decision(rater)} {reasons}"
    return [Table("each-fold", "Each fold", caption, columns, rows)]


def site_tests(rater: RaterResult) -> list[Table]:
    caption = "Sites have different patients, so the test is unpaired."
    return _tests("site-tests", "Differences between sites", caption, rater["site_comparisons"], lambda test: True)


def rater_tests(lens: Lens, rater: str = "", every_class: bool = False) -> list[Table]:
    """Tests that concern one class are given for the class in focus. `rater` keeps only their pairs."""

    def wanted(test: Difference) -> bool:
        return every_class or test["positive"] in (None, lens.focus, lens.view["positive"])

    caption = "All sites. Each pair is compared on the cases that both rated."
    pairs = [pair for pair in lens.view["comparisons"] if rater in ("", pair["first"], pair["second"])]
    return _tests("tests", "Differences between raters", caption, pairs, wanted)


def agreement(lens: Lens) -> list[Table]:
    found: Any = lens.view["agreement"]
    if not found:
        return []
    caption = f"Agreement ignores the truth, and pools the sites. {INTERVALS}"
    columns = [("Among", TEXT), ("Raters", COUNT), ("Fleiss' kappa", RATE), ("z", NUMBER)]
    columns.append(("Mean of the pairs' kappas", NUMBER))
    rows = [
        [each["name"], len(each["raters"]), each["fleiss"], each["fleiss_z"], each["mean_kappa"]]
        for each in found["among"]
    ]
    joint = Table("fleiss", "Overall agreement", f"On the cases that all rated. {caption}", columns, rows)
    keys = _kappas(lens)
    columns = [("First", TEXT), ("Second", TEXT), ("Same answer", RATE), *((TITLES[key], FIGURE) for key in keys)]
    rows = [[pair[key] for key in ("first", "second", "observed", *keys)] for pair in found["pairs"]]
    paired = Table("agreement", "Agreement of each pair", f"Cohen's kappa. {caption}", columns, rows)
    return [joint, paired] if joint.rows else [paired]


def operating_point(point: dict[str, Any]) -> list[Table]:
    how = (
        f"Positive class: {point['positive']}. Each fold chose the highest threshold that reached "
        f"{point['target_sensitivity']:.0%} sensitivity on its own validation cases."
    )
    chosen = [each["threshold"] for each in point["thresholds"] if each["threshold"] is not None]
    span = f" They run from {decimal(min(chosen))} to {decimal(max(chosen))}." if chosen else ""
    missing = "had no positive validation case, and so no threshold"
    lost = f" {len(point['left_out']):,} cases are left out: their fold {missing}." if point["left_out"] else ""
    sites = point["sites"] if len(point["sites"]) > 1 else []
    named = [(each["site"] or POOLED, each) for each in (point["pooled"], *sites)]
    caption = f"{how}{span} These are the rates on held-out cases.{lost}"
    columns = [("Repeat", TEXT), ("Fold", TEXT), ("Threshold", NUMBER)]
    rows = [[each["repeat"], each["fold"], each["threshold"]] for each in point["thresholds"]]
    undefined = f" A fold with n/a {missing}." if len(chosen) < len(rows) else ""
    return [
        _rates("operating-point", "Operating point", caption, "Site", named, _RATES),
        Table("thresholds", "Thresholds", how + undefined, columns, rows),
    ]


def cases(lens: Lens, ratings: Sequence[Rating], link: Link, per_slide: bool) -> Table:
    classes = lens.view["classes"] if len(lens.view["classes"]) <= MAX_CLASS_COLUMNS else [lens.focus]
    columns = [*case_columns(per_slide), ("Truth", TEXT), ("Predicted", TEXT), ("Result", TEXT), ("Fold", TEXT)]
    columns += [(f"p({name})", NUMBER) for name in classes]
    rows = [
        [*case_cells(r, link, per_slide), r.truth, r.predicted]
        + [Shown("Right", state="good") if r.predicted == r.truth else Shown("Wrong", state="bad"), r.fold or "Several"]
        + [(r.probabilities or {}).get(name) for name in classes]
        for r in ratings
    ]
    caption = "Held-out predictions, with wrong and unsure ones first. Over repeats, probabilities are averaged."
    return Table("cases", "Cases", caption, columns, rows)


def case_columns(per_slide: bool) -> list[Column]:
    return [("Case", TEXT), *[("Slide", TEXT)] * per_slide, ("Site", TEXT)]


def case_cells(rating: Rating | Pair, link: Link, per_slide: bool) -> list[Any]:
    return [
        Shown(rating.case_id, url=link(rating.case_id, rating.slide_id)),
        *[rating.slide_id] * per_slide,
        rating.site,
    ]


def _tested(test: Difference) -> str:
    about = test["positive"] or ("mean over the classes" if test["metric"].endswith("auc") else "")
    return TITLES[test["metric"]] + (f" ({about})" if about else "")


def _kappas(lens: Lens) -> list[str]:
    return ["kappa", "kappa_linear", "kappa_quadratic"] if lens.view["ordered"] else ["kappa"]


def _given(keys: Sequence[str], named: Named) -> list[str]:
    """Only results that were stored with DeLong's own interval need the logit one beside it."""
    return [key for key in keys if key != "auc_logit" or not all("auc_delong" in scores for _, scores in named)]


def _figure(scores: Any, key: str) -> Figure:
    return on_logit_scale(scores.get("auc_delong", scores["auc"])) if key == "auc_logit" else scores[key]


def _figures(key: str, title: str, caption: str, noun: str, named: Named, keys: Sequence[str]) -> Table:
    columns = [(noun, TEXT), ("Cases", COUNT), *((TITLES[each], FIGURE) for each in keys)]
    rows = [[name, scores["cases"], *(_figure(scores, each) for each in keys)] for name, scores in named]
    return Table(key, title, f"{caption} {INTERVALS}", columns, rows)


def _rates(key: str, title: str, caption: str, noun: str, named: Named, keys: Sequence[str]) -> Table:
    keys = _given(keys, named)
    columns = [(noun, TEXT), *((TITLES[each], FIGURE if each == "auc_logit" else RATE) for each in keys)]
    rows = [[name, *(_figure(scores, each) for each in keys)] for name, scores in named]
    return Table(key, title, f"{caption} {INTERVALS}", columns, rows)


def _tests(
    key: str, title: str, caption: str, comparisons: Sequence[Comparison], wanted: Callable[[Difference], bool]
) -> list[Table]:
    columns = [("First", TEXT), ("Second", TEXT), ("Figure", TEXT), ("Test", TEXT)]
    columns += [("First's value", NUMBER), ("Second's value", NUMBER), ("Difference", RATE)]
    tested = [test for pair in comparisons for test in pair["tests"] if test["p"] is not None]
    by_figure = len(comparisons) > 1 and len({test["metric"] for test in tested}) > 1
    columns += [("p", P_VALUE), ("Holm p", P_VALUE), *[("Holm p, one figure", P_VALUE)] * by_figure]
    rows = [
        [
            pair["first"],
            pair["second"],
            _tested(test),
            test["method"],
            test["first"],
            test["second"],
            test["difference"],
            test["p"],
            test["p_holm"],
            *([test["p_holm_figure"]] if by_figure else []),
        ]
        for pair in comparisons
        for test in filter(wanted, pair["tests"])
    ]
    untested = "".join(
        f" {each['first']} and {each['second']}: {each['reason']}" for each in comparisons if each["reason"]
    )
    caption += " Tests are two-sided."
    if (family := max((test["family_size"] for test in tested), default=0)) > 1:
        caption += f" Holm p allows for all {family:,} tests, shown here or not."
    if by_figure:
        caption += " The last column allows only for that figure's tests: quote it for a figure named in advance."
    caption += f" {INTERVALS}{untested}"
    return [Table(key, title, caption, columns, rows, paired=True)] if comparisons else []
