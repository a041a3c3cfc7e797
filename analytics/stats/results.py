"""The shape of what `evaluate` returns: dicts and lists that are valid JSON as they are."""

import math
from typing import NotRequired, TypedDict


class Figure(TypedDict):
    """An estimate with its 95% interval, from `n` cases. `reason` explains what is None, or warns of what is not."""

    value: float | None
    low: float | None
    high: float | None
    n: int
    reason: str | None


class Spread(TypedDict):
    """A figure over folds or repeats. `defined` of the `total` values are not None; mean and SD are of those."""

    mean: float | None
    sd: float | None
    values: list[float | None]
    defined: int
    total: int
    reason: str | None


class ClassSpread(TypedDict):
    name: str
    accuracy: Spread


class Part(TypedDict):
    repeat: int
    fold: int | None
    cases: int


class SpreadTable(TypedDict):
    """`parts` names the fold or repeat behind each place in a spread's `values`."""

    parts: list[Part]
    auc: Spread
    accuracy: Spread
    balanced_accuracy: Spread
    kappa: Spread
    per_class: list[ClassSpread]


class Roc(TypedDict):
    fpr: list[float]
    tpr: list[float]
    thresholds: list[float | None]


class CalibrationBin(TypedDict):
    predicted: float
    observed: Figure


class Rates(TypedDict):
    sensitivity: Figure
    specificity: Figure
    ppv: Figure
    npv: Figure
    f1: Figure


class ClassScores(Rates):
    """One class against the rest. Its recall is `sensitivity` and its precision `ppv`."""

    name: str
    is_positive: bool
    auc: Figure
    auc_delong: NotRequired[Figure]
    roc: Roc | None
    calibration: list[CalibrationBin] | None


class Cell(TypedDict):
    predicted: str
    count: int
    share: float | None


class ConfusionRow(TypedDict):
    truth: str
    total: int
    cells: list[Cell]


class Kappas(TypedDict):
    """The weighted ones are None unless the classes are ordered."""

    kappa: Figure
    kappa_linear: Figure | None
    kappa_quadratic: Figure | None


class Scores(Rates, Kappas):
    """One rater at one site, or pooled (`site` is None). The rates and `auc` are the positive class's.

    With no positive class, `auc` is `macro_auc` and the rates are found under `per_class`.
    """

    site: str | None
    cases: int
    ratings: int
    accuracy: Figure
    balanced_accuracy: Figure
    weighted_precision: Figure
    weighted_recall: Figure
    weighted_f1: Figure
    auc: Figure
    auc_delong: NotRequired[Figure]  # absent where `auc` was stored with DeLong's own interval
    macro_auc: Figure
    brier: Figure
    per_class: list[ClassScores]
    confusion: list[ConfusionRow]
    folds: SpreadTable | None
    repeats: SpreadTable | None


class Difference(TypedDict):
    """A test of `first` minus `second`. `positive` is the class that the metric is about, if any.

    `p_holm` allows for all `family_size` tests beside it, and `p_holm_figure` only for those of the same figure.
    """

    metric: str
    positive: str | None
    method: str
    first: float | None
    second: float | None
    difference: Figure
    statistic: float | None
    p: float | None
    p_holm: float | None
    p_holm_figure: float | None
    family_size: int
    details: dict[str, float | None]


class Comparison(TypedDict):
    """Two raters on the cases that both rated, or one rater at two sites."""

    first: str
    second: str
    cases: int
    tests: list[Difference]
    reason: str | None


class RaterResult(TypedDict):
    rater: str
    rule: str
    threshold: float | None
    pooled: Scores
    sites: list[Scores]
    site_comparisons: list[Comparison]


class PairAgreement(Kappas):
    first: str
    second: str
    observed: Figure
    large_sample: Kappas


class JointAgreement(TypedDict):
    fleiss: Figure
    fleiss_z: float | None
    mean_kappa: float | None


class PeerAgreement(JointAgreement):
    name: str
    raters: list[str]


class Agreement(JointAgreement):
    """Of all raters, and `among` each set of peers, such as a study's readers without the models."""

    among: list[PeerAgreement]
    pairs: list[PairAgreement]


class LeftOut(TypedDict):
    case_id: str
    reason: str


class View(TypedDict):
    """The task (`name` is None) or one grouping. Without truth, `raters` and `comparisons` are empty."""

    name: str | None
    classes: list[str]
    positive: str | None
    ordered: bool
    raters: list[RaterResult]
    comparisons: list[Comparison]
    agreement: Agreement | None
    left_out: list[LeftOut]


class Evaluation(TypedDict):
    has_truth: bool
    cases: int
    raters: list[str]
    sites: list[str]
    common_cases: bool
    seed: int
    resamples: int
    holm_family: str
    task: View
    groupings: list[View]


class SiteRates(Rates):
    site: str | None
    cases: int


class FoldThreshold(TypedDict):
    repeat: int
    fold: int
    threshold: float | None


class OperatingPoint(TypedDict):
    positive: str
    thresholds: list[FoldThreshold]
    pooled: SiteRates
    sites: list[SiteRates]
    left_out: list[LeftOut]


def finite(number: float | None) -> float | None:
    return float(number) if number is not None and math.isfinite(number) else None


def figure(value: float, low: float, high: float, n: int, reason: str | None = None) -> Figure:
    return {"value": finite(value), "low": finite(low), "high": finite(high), "n": int(n), "reason": reason}


def without_interval(value: float, n: int, reason: str) -> Figure:
    return figure(value, math.nan, math.nan, n, reason)


def undefined(n: int, reason: str) -> Figure:
    return without_interval(math.nan, n, reason)
