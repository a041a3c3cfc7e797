"""A slip of the pen makes no second site, class, rater or case."""

import pytest

from analytics.ratings_files import read_ratings
from cases.errors import Refused
from tests.cases.importing.helpers import imported, labels, sites


def test_a_full_stop_makes_no_other_site_or_class(cohort):
    imported(cohort, "case,site,label\nA,North.,benign.\nB,North,benign\nC,North,benign\nD,St. Anna,tumour")
    assert sites(cohort) == {"A": "North", "B": "North", "C": "North", "D": "St. Anna"}
    assert labels(cohort, "label") == {"A": "benign", "B": "benign", "C": "benign", "D": "tumour"}


def test_ratings_keep_their_rater_and_case_and_an_unknown_truth_is_no_class():
    table = b"case_id,rater,truth,predicted\nP1,Ann,a,a\np1,Bo,a,b\nP2,Ann.,b,b\nP3,Ann,Unknown,a\n"
    ratings, scheme = read_ratings(table, "r.csv")
    assert [(r.case_id, r.rater, r.truth) for r in ratings] == [
        *[("P1", "Ann", "a"), ("P1", "Bo", "a"), ("P2", "Ann", "b"), ("P3", "Ann", None)]
    ]
    assert scheme.classes == ("a", "b")
    assert len(read_ratings(table + b"P3,Bo,,unknown", "r.csv")[1].classes) == 3
    with pytest.raises(Refused, match="#REF!"):
        read_ratings(table + b"P3,Bo,,#REF!", "r.csv")
