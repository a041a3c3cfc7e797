import random
import zlib
from collections import Counter
from contextlib import suppress
from dataclasses import replace

import pytest

from training.learning.settings import CommonSettings
from training.learning.splits import CaseInfo, SplitError, folds_from_rows, folds_to_rows, make_folds

SETTINGS = CommonSettings()


def cohort(**sizes):
    labels = [label for label, size in sizes.items() for _ in range(size)]
    return [CaseInfo(f"{i:03}", label, "NSE"[i % 3]) for i, label in enumerate(labels)]


def plain_rows(folds):
    return [{"case_id": case_id, "fold": fold.fold} for fold in folds for case_id in fold.test]


@pytest.mark.parametrize("seed", range(30))
def test_random_cohorts_are_partitioned_evenly_whatever_their_order(seed):
    rng = random.Random(seed)
    cases = cohort(a=rng.randint(2, 40), b=rng.randint(2, 9), c=rng.randint(4, 20))
    settings = CommonSettings(folds=rng.randint(2, 7), repeats=2, seed=seed)
    by_id = {case.case_id: case for case in cases}
    folds = make_folds(cases, settings)

    assert folds == make_folds(rng.sample(cases, len(cases)), settings)
    assert folds == folds_from_rows(folds_to_rows(folds), cases, settings)
    for fold in folds:
        assert fold.test
        assert sorted(fold.train + fold.validation + fold.test) == sorted(by_id)
        assert {by_id[case_id].label for case_id in fold.train} == {"a", "b", "c"}
    for repeat in (1, 2):
        tests = [[by_id[case_id] for case_id in fold.test] for fold in folds if fold.repeat == repeat]
        assert sorted(case.case_id for test in tests for case in test) == sorted(by_id)
        for stratum in (lambda case: case.label, lambda case: (case.label, case.site)):
            counts = [Counter(map(stratum, test)) for test in tests]
            for key in set(map(stratum, cases)):
                assert max(count[key] for count in counts) - min(count[key] for count in counts) <= 1


def test_repeats_and_seeds_differ_and_validation_has_its_share_of_each_class():
    cases = cohort(a=50, b=25)
    folds = make_folds(cases, CommonSettings(repeats=2))
    assert folds[0].test != folds[5].test
    assert folds[0].test != make_folds(cases, CommonSettings(seed=1))[0].test
    assert Counter(cases[int(case_id)].label for case_id in folds[0].validation) == {"a": 8, "b": 4}


def test_two_rare_cases_stay_in_training_when_not_tested():
    for fold in make_folds(cohort(common=18, rare=2), SETTINGS):
        assert {"018", "019"} - set(fold.test) <= set(fold.train)
        assert fold.validation


def test_groups_stay_together_and_always_train_covers_its_group():
    cases = [replace(case, group=f"g{i % 14}") for i, case in enumerate(cohort(a=20, b=20))]
    for fold in make_folds(cases, SETTINGS, frozenset({"000"})):
        sides = [{cases[int(case_id)].group for case_id in side} for side in (fold.train, fold.validation, fold.test)]
        assert sum(map(len, sides)) == 14
        assert {"000", "014", "028"} <= set(fold.train)


@pytest.mark.parametrize(
    ("cases", "message"),
    [
        (cohort(a=10, rare=1), "no 'rare' case to train on"),
        (cohort(a=10), "two classes"),
        (cohort(a=2, b=2), "5 folds need 5"),
        (cohort(a=5, b=5) * 2, "listed twice"),
    ],
)
def test_impossible_splits_say_why(cases, message):
    with pytest.raises(SplitError, match=message):
        make_folds(cases, SETTINGS)


def test_a_plain_table_as_people_save_it_gives_the_same_folds():
    cases = cohort(a=15, b=15)
    folds = make_folds(cases, SETTINGS)
    messy = [{"Case ID": f" {row['case_id']}", "FOLD ": f"{row['fold'] - 1}.0"} for row in plain_rows(folds)]
    assert folds_from_rows([*messy, {"Case ID": "", "FOLD ": None}], cases, SETTINGS) == folds


def test_derived_validation_ignores_the_test_folds_labels():
    cases = cohort(a=15, b=20, c=10)
    folds = make_folds(cases, SETTINGS)
    changed = [replace(case, label="c") if case.case_id in folds[2].test else case for case in cases]
    assert folds_from_rows(plain_rows(folds), changed, SETTINGS)[2] == folds[2]


def test_faulty_tables_are_refused_by_name():
    cases = cohort(a=15, b=15)
    folds = make_folds(cases, SETTINGS)
    full, plain, first, second = folds_to_rows(folds), plain_rows(folds), folds[0].test[0], folds[1].test[0]
    faults = [
        ([*full, {"case_id": first, "fold": 1, "role": "Train"}], f"'{first}' is in both test and train"),
        ([*plain, {"case_id": first, "fold": 2}], f"two folds .*'{first}'"),
        ([*plain, {"case_id": "7", "fold": 2}], "not in this experiment .*'7'"),
        (plain[1:], f"never tests .*'{first}'"),
        (full[1:], f"omits .*'{full[0]['case_id']}'"),
        ([{"case_id": first, "fold": "one"}], "whole number"),
        ([{"case_id": first, "fold": 1, "role": "holdout"}], "'holdout'"),
        ([{"patient": first, "fold": 1}], "columns case_id and fold"),
        ([], "no rows"),
    ]
    for rows, message in faults:
        with pytest.raises(SplitError, match=message):
            folds_from_rows(rows, cases, SETTINGS)
    with pytest.raises(SplitError, match=f"training-only .*'{first}'"):
        folds_from_rows(plain, cases, SETTINGS, frozenset({first}))
    twins = [replace(case, group="twins") if case.case_id in (first, second) else case for case in cases]
    with pytest.raises(SplitError, match=f"share a slide .*'{second}'"):
        folds_from_rows(plain, twins, SETTINGS)


@pytest.mark.parametrize("seed", range(8))
def test_a_class_that_shares_its_cases_with_others_is_spread_over_the_folds(seed):
    labels = {"a": ("necrotic", "normal"), "b": ("necrotic", "viable", "normal"), "c": ("viable", "normal")}
    cases = [CaseInfo(name, first, other_labels=tuple(others)) for name, (first, *others) in labels.items()]
    folds = make_folds([*cases, CaseInfo("d", "normal")], CommonSettings(folds=2, seed=seed))
    assert [fold.test for fold in folds if "b" in fold.test] == [("b", "d")]


def test_a_seed_gives_the_splits_that_it_always_has():
    rng, found = random.Random(0), []
    for seed, design in enumerate(["k-fold", "k-fold", "per-site-k-fold", "fine-tune", "fixed-split"] * 8):
        cases = [
            replace(
                case, group=rng.choice(["", "", f"g{rng.randrange(9)}"]), other_labels=("d",) * (rng.random() < 0.1)
            )
            for case in cohort(a=30, b=12, c=rng.randint(2, 9))
        ]
        with suppress(SplitError):
            found += make_folds(cases, CommonSettings(design=design, folds=3, repeats=2, seed=seed), {"000", "031"})
    assert (len(found), zlib.crc32(repr(found).encode())) == (190, 4281678439)
