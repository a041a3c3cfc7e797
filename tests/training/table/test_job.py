import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from cases.errors import Refused
from cases.importing.operations import run_import, table_from
from cases.importing.options import Options
from cases.models import Label, Task
from tests.training.scan_cohorts import scan_task, start
from tests.training.table.cohorts import STAGE, finished, table_task
from training import age_baseline, results
from training.ages import age_choices
from training.learning.splits import folds_to_rows
from training.methods_text import methods_text
from training.radiomics.tables import import_table


@pytest.mark.parametrize("method", ["logistic", "svm"])
def test_a_folds_predictions_owe_nothing_to_its_test_cases(cohort, work_off, method):
    task, inputs = table_task(cohort), {"columns": ["Age", STAGE], "radiomics": ["Core"]}
    first = finished(work_off, task, method, **inputs)
    splits = folds_to_rows(results.splits_of(first), "k-fold")
    *tested, outlier = first.folds.get(number=1).test
    for label in task.labels.filter(case__name__in=tested[::2]):
        label.value = "bad" if label.value == "good" else "good"
        label.save()
    cohort.cases.filter(name=outlier).update(columns={"Age": "900"})
    second = finished(work_off, task, method, splits, **inputs)

    def predictions(experiment, fold):
        ratings = results.ratings_of(experiment)
        return {r.case_id: r.probabilities for r in ratings if r.fold == fold and r.case_id != outlier}

    assert predictions(first, 1) == predictions(second, 1)
    assert predictions(first, 2) != predictions(second, 2)
    assert first.headline["auc"]["value"] > 0.7


def test_age_alone_is_the_same_as_choosing_only_age(cohort, work_off):
    task = table_task(cohort)
    alone = finished(work_off, task, columns="Age")
    other = finished(work_off, task, "svm", columns=["Days"])
    metrics = results.metrics_of(other)
    _, age = metrics["age_baseline"]["evaluation"]["task"]["raters"]
    assert age["pooled"]["auc"] == alone.headline["auc"]
    assert "This model beats it" in age_baseline.verdict(metrics)


def test_a_model_of_scans_also_meets_age_alone(cohort, work_off):
    task = scan_task(cohort)
    for number, case in enumerate(cohort.cases.all()):
        case.columns = {"PatientAge": f"{40 + 30 * (number % 2) + number} years"}
        case.save()
    experiment = start(task)
    work_off()
    model, age = results.metrics_of(experiment)["age_baseline"]["evaluation"]["task"]["raters"]
    assert (model["pooled"]["cases"], age["pooled"]["cases"], age["pooled"]["auc"]["value"]) == (8, 8, 1)


def test_without_an_age_the_results_say_so_and_fine_tuning_refits(cohort, work_off):
    task = table_task(cohort)
    for case in cohort.cases.all():
        case.columns = {"Age at death": case.columns["Age"], "Stage": "1"}
        case.save()
    experiment = finished(work_off, task, radiomics="Core", design="fine-tune")
    metrics, text = results.metrics_of(experiment), " ".join(methods_text(experiment))
    assert "no column of ages" in age_baseline.verdict(metrics)
    assert metrics["fine_tuning"]
    assert metrics["table_inputs"]["features"][0]["name"] == "Core: signal"
    assert metrics["table_inputs"]["features"][0]["weights"]["good"] > 0
    assert text.startswith("We used 59 cases from 2 sites")
    assert not any(word in text for word in ("slide", "epoch", "PyTorch"))


def test_the_column_of_ages_can_be_chosen_and_is_found_in_other_languages(cohort, work_off):
    task = table_task(cohort)
    for case in cohort.cases.all():
        case.columns = dict.fromkeys(("LJ bei OP", "Âge au décès", "Alter (Jahre)"), case.columns["Age"]) | {"Ort": "x"}
        case.save()
    assert list(age_choices(task, None).values())[:2] == ["Alter (Jahre) (found by its name)", "Alter (Jahre)"]
    with pytest.raises(Refused, match="Ort needs numbers"):
        finished(work_off, task, radiomics="Core", age_column="ort")
    experiment = finished(work_off, task, radiomics="Core", age_column="lj bei op")
    assert results.metrics_of(experiment)["age_baseline"]["column"] == "LJ bei OP"


def test_the_real_upenn_tables(cohort, work_off, shared):
    folder = shared / "data/mri/clinical"
    run_import(cohort, [table_from(folder / "upenn_gbm_clinical.csv")], Options())
    table = import_table(cohort, (folder / "upenn_gbm_radiomics_T1_NC.csv").read_bytes(), "T1_NC.csv", None)
    assert (table.rows.count(), len(table.features), table.notes) == (602, 144, [])

    task = Task.objects.create(cohort=cohort, name="year", classes=["died", "survived"], positive="survived")
    days = {case: case.columns.get("Survival_from_surgery_days_UPDATED", "") for case in cohort.cases.all()}
    labels = {case: "survived" if int(time) >= 365 else "died" for case, time in days.items() if time.isdecimal()}
    Label.objects.bulk_create(Label(task=task, case=case, value=value) for case, value in labels.items())
    experiment = finished(work_off, task, radiomics="T1_NC", most_features=2, folds=5)

    tested = {r.case_id for r in results.ratings_of(experiment)}
    died, ages = np.array(
        [(v == "died", float(case.columns["Age_at_scan_years"])) for case, v in labels.items() if case.name in tested]
    ).T
    baseline = results.metrics_of(experiment)["age_baseline"]
    auc = baseline["evaluation"]["task"]["raters"][1]["pooled"]["auc"]["value"]
    assert baseline["column"] == "Age_at_scan_years"
    assert auc == pytest.approx(roc_auc_score(died, ages), abs=0.01)
    assert auc == pytest.approx(0.69, abs=0.015)
