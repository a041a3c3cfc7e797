import csv
import json
import os

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile

from analytics.models import RatingsFile
from cases import store
from tests.experiments import simulated_experiment, simulated_task
from tests.frontend.exhibits import body, exhibits
from tests.processes import coverslip
from training import results
from training.exports import export

READERS = "case_id,rater,truth,predicted\n" + "".join(
    f"{case},{rater},{truth},{answer}\n"
    for rater, answers in (("[bold]Ada", "aabbbb"), ("Bo", "abaabb"))
    for case, (truth, answer) in enumerate(zip("aaabbb", answers, strict=True))
)


def evaluated(path, *options):
    return json.loads(coverslip("evaluate", path, "--json", *options).stdout)


def written(path, rows):
    with path.open("w", newline="") as file:
        csv.writer(file).writerows(rows)
    return path


def as_upload(text):
    return SimpleUploadedFile("readers.csv", text.encode())


def like(expected, *keys):
    return pytest.approx([expected[key] for key in keys], rel=1e-9)


@pytest.fixture
def reference(shared):
    folder = shared / "data/statistics"
    expected = json.loads((folder / "expected.json").read_text())
    return lambda name: (list(csv.DictReader((folder / f"{name}.csv").read_text().splitlines())), expected[name])


def test_holmquist_equals_r(reference, tmp_path):
    rows, expected = reference("holmquist")
    long = [("case_id", "rater", "predicted"), *((row["slide"], who, row[who]) for who in "ABCDEFG" for row in rows)]
    agreement = evaluated(written(tmp_path / "long.csv", long), "--order", "1,2,3,4,5")["task"]["agreement"]
    assert [agreement["fleiss"]["value"], agreement["fleiss_z"]] == like(expected["fleiss"], "kappa", "z")
    pairs = {f"{pair['first']}_vs_{pair['second']}": pair for pair in agreement["pairs"]}
    for name, cohen in expected["cohen"].items():
        for weights, key in (("unweighted", "kappa"), ("linear", "kappa_linear"), ("quadratic", "kappa_quadratic")):
            assert [pairs[name][key]["value"]] == like(cohen[weights], "kappa")


def test_asah_equals_r(reference, tmp_path):
    rows, expected = reference("asah")
    cut_offs = {"s100b": 0.2, "wfns": 3, "ndka": 11}
    long = [("case_id", "rater", "truth", "predicted", "p_1")] + [
        (row["id"], marker, row["poor_outcome"], int(float(row[marker]) > cut_off), row[marker])
        for marker, cut_off in cut_offs.items()
        for row in rows
    ]
    task = evaluated(written(tmp_path / "long.csv", long), "--positive", "1")["task"]
    for rater in task["raters"]:
        auc = rater["pooled"]["auc_delong"]
        assert [auc["value"], auc["low"], auc["high"]] == like(
            expected["auc"][rater["rater"]], "auc", "ci_low", "ci_high"
        )
    p_of = {frozenset((pair["first"], pair["second"])): pair["tests"][0]["p"] for pair in task["comparisons"]}
    for name, paired in expected["delong_paired"].items():
        assert [p_of[frozenset(name.split("_vs_"))]] == like(paired, "p")


def test_an_experiments_own_ratings_give_its_figures(cohort, tmp_path):
    task = simulated_task(cohort, 24, ("+", "=b"), slides=2, positive="=b")
    experiment = simulated_experiment(task, 1, unit="slide", repeats=2, folds=3)
    (path := tmp_path / "ratings.csv").write_bytes(b"".join(export(experiment, "ratings.csv")))
    assert evaluated(path, "--positive", "=b")["task"] == results.metrics_of(experiment)["task"]


def test_readable_without_a_home(tmp_path):
    (path := tmp_path / "readers.csv").write_text(READERS)
    printed = coverslip("evaluate", path, env=os.environ | {"COVERSLIP_HOME": str(tmp_path / "home")}).stdout
    assert ["[bold]Ada", "6", "n/a", "[1]", "0.833"] in [line.split()[:5] for line in printed.splitlines()]
    for phrase in ("[1] The rater gave no probabilities.", "Detecting a", "Detecting b", "Holm p", "Fleiss' kappa"):
        assert phrase in printed
    assert not (tmp_path / "home").exists()


def test_a_wide_table_is_told_what_to_do(tmp_path):
    done = coverslip("evaluate", written(tmp_path / "wide.csv", [("slide", "A", "B"), (1, 2, 2)]), check=False)
    assert done.returncode and done.stderr.count("\n") == 1 and "If each rater has a column" in done.stderr


def test_command_page_and_api_agree_and_uploads_are_private(member, signed_in, admin_client, tmp_path):
    (path := tmp_path / "readers.csv").write_text(READERS)
    expected, options = evaluated(path, "--positive", "B", "--order", "a,b"), {"positive": "B", "order": "a, b"}
    client = signed_in(member(None))
    assert client.post("/api/evaluate/", {"file": as_upload(READERS), **options}).json() == expected
    url = client.post("/evaluate/", {"file": as_upload(READERS.replace(",", ";")), **options}).url
    assert json.loads(body(client.get(url, {"download": "json"}))) == expected
    points = exhibits(client.get(url))["roc"].figure["data"]
    assert [(point["x"], point["y"]) for point in points] == [([1 - 2 / 3], [1]), ([1 - 2 / 3], [2 / 3])]

    for other in (signed_in(member("admin")), admin_client):
        assert other.get(url).status_code == other.post(f"{url}delete/").status_code == 404
        assert "readers.csv" not in other.get("/evaluate/").text
    client.post(f"{url}delete/")
    assert not RatingsFile.objects.exists() and not list(store.cache_root().rglob("*.json"))


@pytest.mark.parametrize(
    "text",
    [
        READERS,
        "case_id,rater,predicted\n1,Ada,a\n",
        "case_id,rater,predicted\n1,Ada,a\n1,Bo,b\n2,Ada,a\n2,Bo,a\n",
        "case_id,rater,truth,predicted\n1,Ada,a,a\n2,Bo,b,b\n3,Cy,,a\n",
        "case_id,site,rater,truth,predicted,p_a\n1,North,Ada,a,a,7\n2,South,Bo,a,a,\n2,South,Ada,a,a,3\n",
    ],
)
def test_every_tab_copes_with_thin_tables(member, signed_in, text):
    client = signed_in(member(None))
    url = client.post("/evaluate/", {"file": as_upload(text)}).url
    for tab, _ in client.get(url).context["tabs"]:
        assert client.get(url, {"tab": tab, "site": "North", "rater": "Bo"}).status_code == 200


@pytest.mark.parametrize(
    ("text", "options", "field", "message"),
    [
        (READERS, {"positive": "c"}, "positive", "'c' is not one of the classes: a, b"),
        (READERS, {"order": "a"}, "order", "leaves out b"),
        (READERS + "0,Bo,a,b\n", {}, "__all__", "Row 14: Bo already rated case 0"),
    ],
)
def test_bad_input_is_named_and_not_kept(member, signed_in, text, options, field, message):
    client = signed_in(member(None))
    assert message in client.post("/evaluate/", {"file": as_upload(text), **options}).context["form"].errors[field][0]
    refused = client.post("/api/evaluate/", {"file": as_upload(text), **options})
    assert refused.status_code == 400 and message in refused.text and not RatingsFile.objects.exists()
