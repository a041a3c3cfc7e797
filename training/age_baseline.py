"""Age alone: the baseline that a model of whole cases must beat, on its own folds and cases."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from analytics import charts, tables
from analytics.exhibits import Exhibit, decimal, spoken
from analytics.lens import Lens
from analytics.stats.evaluation import evaluate
from analytics.stats.ratings import Rating
from analytics.stats.scheme import Scheme
from analytics.targets import Target
from training.ages import ages_in
from training.learning.methods import METHODS
from training.learning.splits import Fold
from training.models import TAKING_PART, Experiment

AGE = "Age alone"
SIGNIFICANT = 0.05


def against_age(
    experiment: Experiment, ratings: Sequence[Rating], folds: Sequence[Fold], scheme: Scheme
) -> dict[str, Any]:
    """For metrics.json: the model and age as two raters of one evaluation, or the reason why there is none."""
    rows = list(experiment.enrolments.filter(TAKING_PART).values_list("case_name", "label", "case__columns"))
    cells_of = {name: cells or {} for name, _, cells in rows}
    column, ages = ages_in(cells_of, experiment.task, experiment.settings.get("age_column", ""))
    if not column:
        reason = "the cohort has no column of ages to learn from. Choose one as Age column, and run again."
        return {"column": None, "reason": f"Age alone is the baseline to beat, but {reason}"}
    target = Target(**experiment.target)
    labels = {name: target.classes.index(target.class_of[label]) for name, label, _ in rows}
    models = {(fold.repeat, fold.fold): _fit(experiment, sorted(fold.train), ages, labels) for fold in folds}

    def by_age(rating: Rating) -> Rating:
        values = models[rating.repeat, rating.fold or 0].probabilities(np.array([[ages.get(rating.case_id, np.nan)]]))
        probabilities = dict(zip(target.classes, values[0].tolist(), strict=True))
        return replace(rating, rater=AGE, probabilities=probabilities, predicted=target.classes[values.argmax()])

    both = [*(replace(rating, rater=experiment.method_title) for rating in ratings), *map(by_age, ratings)]
    sizes = {(fold.repeat, fold.fold): (len(fold.train) + len(fold.validation), len(fold.test)) for fold in folds}
    evaluation = evaluate(both, scheme, seed=experiment.settings["seed"], fold_sizes=sizes)
    return {"column": column, "reason": None, "without_age": len(rows) - len(ages), "evaluation": evaluation}


def _fit(experiment: Experiment, names: Sequence[str], ages: Mapping[str, float], labels: Mapping[str, int]) -> Any:
    from training.learning.tabular.fitting import fit_table  # scikit-learn is slow to import, and only jobs get here
    from training.learning.tabular.inputs import Inputs

    method = METHODS["logistic"]
    settings = method.resolve(None, {key: experiment.settings[key] for key in ("seed", "class_weighting")})
    inputs = Inputs([AGE], np.array([[ages.get(name, np.nan)] for name in names]), np.array([False]))
    return fit_table(method, settings, inputs, np.array([labels[name] for name in names]))


def verdict(metrics: Mapping[str, Any]) -> str:
    """Empty for a method that reads slides."""
    baseline = metrics.get("age_baseline")
    if not baseline or baseline["reason"]:
        return baseline["reason"] if baseline else ""
    view = baseline["evaluation"]["task"]
    lead = (
        f"Age alone, the baseline to beat, has an AUC of {spoken(view['raters'][1]['pooled']['auc'])} on these folds."
    )
    test = next(test for test in view["comparisons"][0]["tests"] if test["metric"] == "auc")
    if (gain := test["difference"]["value"]) == 0:
        return f"{lead} This model's is the same."
    if gain is None or test["p"] is None:
        return f"{lead} The two cannot be compared by a test. {test['difference']['reason'] or ''}".strip()
    finding = "is not shown to beat it" if test["p"] >= SIGNIFICANT else "beats it" if gain > 0 else "is worse"
    p = "p < 0.001" if test["p"] < 0.001 else f"p = {decimal(test['p'])}"
    return f"{lead} This model {finding}: the difference is {spoken(test['difference'])}, {p} by DeLong's paired test."


def exhibits(metrics: Mapping[str, Any], lens: Lens) -> list[Exhibit]:
    """In the grouping and for the class that `lens` has in view."""
    if not (evaluation := metrics.get("age_baseline", {}).get("evaluation")):
        return []
    both = Lens.of(evaluation, lens.view["name"] or "", lens.focus)
    if not (raters := both.view["raters"]):
        return []
    named = [(rater["rater"], rater["pooled"]) for rater in raters]
    figures = tables.overall(both, "Model", named, both.decision(raters[0]))
    return [replace(figures, title="The model and age alone"), charts.roc_by_rater(both), *tables.rater_tests(both)]


def sentences(metrics: Mapping[str, Any]) -> Iterator[str]:
    """For the methods section."""
    baseline = metrics.get("age_baseline", {})
    if baseline.get("column"):
        yield f"As a baseline, a logistic regression on age alone ({baseline['column']}) was fitted and tested on the"
        yield "same folds, and its AUC was compared with the model's by a two-sided, paired DeLong test."
        if baseline["without_age"]:
            yield f"Cases without an age ({baseline['without_age']:,}) were given the training cases' median."
