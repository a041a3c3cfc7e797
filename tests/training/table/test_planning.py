import pytest

from cases.errors import Refused
from cases.models import Task
from tests.training.table.cohorts import STAGE, planned, table_task
from training.families.table.columns import read_column
from training.planning import Proposal, plan
from training.radiomics.tables import import_table
from training.selection import Inclusion


@pytest.fixture
def task(cohort):
    return table_task(cohort)


@pytest.mark.parametrize("typed", [f'age, "{STAGE}"', f"{STAGE},Age", [STAGE, "AGE", "Age"]])
def test_column_names_may_hold_commas_and_keep_their_case(task, typed):
    assert planned(task, columns=typed).settings.columns == ["Age", STAGE]


def test_inputs_that_cannot_work_are_refused(task):
    import_table(task.cohort, b"id,volume,outcome\nP000,3,0\nP001,4,1", "joined.csv", None)
    for settings, message in [
        ({}, "Choose the clinical columns"),
        ({"columns": "outcome"}, "were made from Outcome"),
        ({"radiomics": "joined"}, "were made from outcome, which is a column of joined"),
        ({"columns": "Weight"}, "no column called 'Weight'"),
        ({"columns": "x" * 200_000}, "no column called 'xxx"),
        ({"columns": "Note"}, "60 different values"),
        ({"radiomics": "mirp:T1"}, "scans with a tumour mask"),
        ({"columns": "Age", "unit": "slide"}, "reads no slides"),
    ]:
        with pytest.raises(Refused, match=message):
            planned(task, **settings)
    with pytest.raises(Refused, match="stains cannot be chosen"):
        plan(Proposal(task, "svm", settings={"columns": "Age"}, inclusion=Inclusion(stains=["IHC"])), None)
    task.level = Task.Level.SLIDE
    with pytest.raises(Refused, match="labelled per slide"):
        planned(task, columns="Age")


def test_leaks_are_pointed_out_and_honest_inputs_are_not(task):
    honest = planned(task, columns=["Age", STAGE], radiomics="core")
    assert honest.warnings == []
    assert honest.left_out_counts == [("It has no row in the radiomics table Core.", 1)]

    rows = [f"P{index:03},{index % 2 + index / 1000}" for index in range(60)]
    import_table(task.cohort, "\n".join(["id,scanner", *rows]).encode(), "late.csv", None)
    warnings = "\n".join(planned(task, columns="Days,Salvage dose", radiomics="late").warnings)
    assert "Days alone predicts the label suspiciously well (AUC 1.00)" in warnings
    assert "late: scanner alone predicts" in warnings
    assert "Merely having Salvage dose predicts the label: 100% of the 20 cases that have it are “good”" in warnings

    copy = Task.objects.create(cohort=task.cohort, name="copy", classes=task.classes)
    task.labels.update(task=copy)
    assert "Outcome alone predicts" in planned(copy, columns="Outcome").warnings[0]


def test_cells_become_numbers_or_categories():
    def read(*cells):
        return list(read_column("x", {str(case): cell for case, cell in enumerate(cells)}).values())

    assert read("52,5", "Not Available", ">89", "61 years", "none") == [52.5, 89, 61]
    assert read("1", "2", "4a", "NA") == ["1", "2", "4a"]
    assert read("<40", "40-60", ">60") == ["<40", "40-60", ">60"]
    assert read("GTR", "STR", "0", "GTR") == ["GTR", "STR", "0", "GTR"]
    for stray in ("pending", "8O", "70-80", "80?", "80a"):
        with pytest.raises(Refused, match="case 3 has"):
            read("60", "80", "60", stray)
    with pytest.raises(Refused, match="case 4 has 'yes'"):
        read("0", "1", "0", "1", "yes", "no", "y")
    assert read("None", "Surgery", "surgery", "Surgery") == ["None", "Surgery", "Surgery", "Surgery"]
    with pytest.raises(Refused, match="case 20 has '8 months'"):
        read(*(f"{age} years" for age in range(20)), "8 months")
