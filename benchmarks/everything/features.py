"""What is timed. A line is one of:

ADDRESS                        a GET
ADDRESS JSON                   a POST
form ADDRESS NAME=VALUE...     the page's form, sent with these changes
upload COHORT FILE
coverslip ...
elsewhere HOME coverslip ...   in another home

`{names}` are rows of tests/populous.py, and `{new}` is a number that has not been used.
"""


def _under(prefix: str, endings: str) -> list[str]:
    return [prefix + ending.removeprefix(".") for ending in endings.split()]


def _api_lists(names: str) -> list[str]:
    return [f"/api/{name}/?cohort={{cohort}}" for name in names.split()]


_COHORT = "/cohorts/{cohort}/"
# No grid holds these, so no job has compared them. The other order is another comparison.
_BOTH, _REVERSED = "?experiment={weaker}&experiment={prognosis}", "?experiment={prognosis}&experiment={weaker}"
_RESULT_TABS = "overview confusion statistics calibration"
_RATER_TABS = "overview tests agreement cases statistics rater"

# These show a page of rows or a summary, so a larger cohort should cost little more.
LISTS_AND_RESULTS = {
    "Home and overview": ["/", _COHORT],
    "Cases": [
        *_under(_COHORT, "cases/ cases/?search=C0 cases/?page=999"),
        *_under("/cases/{case}/", ". edit/"),
    ],
    "Slides": _under(_COHORT, "slides/ slides/?search=C0"),
    "Scans": _under(_COHORT, "scans/"),
    "Tasks": [f"{_COHORT}tasks/", "/tasks/{task}/"],
    "Survival task": ["/tasks/{survival}/survival/"],
    "Imports, jobs and audit log": [*_under(_COHORT, "imports/ jobs/ audit/ audit/?search=C0"), "/imports/{import}/"],
    "Experiment results": [
        f"{_COHORT}experiments/",
        *_under("/experiments/{experiment}/?tab=", f"{_RESULT_TABS} audit folds training cases cohort settings"),
        "/experiments/{experiment}/report/",
        "/experiments/{prognosis}/?tab=survival",
    ],
    "Comparisons": _under(f"{_COHORT}compare/{_BOTH}&tab=", _RATER_TABS),
    "Grid and Table 1": ["/grids/{grid}/", "/grids/{table_one}/"],
    "Reader study": [
        f"{_COHORT}studies/",
        "/studies/{study}/",
        *_under("/studies/{study}/results/?tab=", f"{_RATER_TABS} effort"),
    ],
    "Second opinions": [f"{_COHORT}second-opinion/", "/models/{model}/", "/second-opinions/{consultation}/"],
    "Model on a cohort": _under("/model-runs/{run}/?tab=", f"{_RESULT_TABS} cases"),
    "API lists": _api_lists(
        "cohorts cases slides scans tasks jobs imports audit experiments grids studies models "
        "model-runs second-opinions"
    ),
    "API results": [
        *_under("/api/", "experiments/{experiment}/ grids/{grid}/results/ studies/{study}/results/"),
        f"/api/comparison/{_REVERSED}",
        "/api/models/{model}/performance/",
    ],
}

# These read or write every case, so they should grow no faster than the cohort.
WHOLE_COHORT = {
    "Launch forms": _under(_COHORT, "experiments/new/ grids/new/ grids/table-one/ studies/new/ tasks/survival/"),
    "Launch previews": [
        '/api/experiments/preview/ {{"task": {task}, "method": "clam"}}',
        '/api/grids/preview/ {{"task": {task}, "data_sets": [{{}}], "settings": {{"seed": {new}}}, '
        '"rows": [{{"encoder": "resnet18"}}, {{"encoder": "resnet50"}}]}}',
        '/api/grids/table-one/preview/ {{"task": {survival}, "columns": ["age", "sex"]}}',
    ],
    "Launching": [
        f"form {_COHORT}experiments/new/?task={{task}} seed={{new}}",
        '/api/experiments/ {{"task": {task}, "method": "clam", "settings": {{"seed": {new}}}}}',
    ],
    "Opening a study": [
        '/api/studies/ {{"task": {task}, "name": "{new}", "size": 30, '
        '"readers": [{{"name": "A", "experience": "senior", "invite": true}}]}}'
    ],
    "Tally of preprocessed scans": [f"{_COHORT}scans/?tally"],
    "Exports": [
        *_under(_COHORT, "cases.csv cases.xlsx"),
        *_under("/api/experiments/{experiment}/", "metrics.json ratings.csv splits.csv"),
        "/api/model-runs/{run}/results/",
        "/model-runs/{run}/?download=ratings.csv",
    ],
    "`status`": ["coverslip status Timed --json"],
    "`visits`": ["coverslip visits Timed"],
    "`survival`": ["coverslip survival Timed --time days --unit days --dry-run"],
    "`evaluate`": ["coverslip evaluate {home}/ratings.csv --positive PCNSL --json"],
    "`backup`": ["coverslip backup {scratch}/backup"],
    "`restore`": ["elsewhere {scratch}/home coverslip restore {home}-backup"],
    "`import`": ["coverslip import {new} {home}/cases.csv"],
}

_BRIEFLY = "--preset quick --set folds=2 --set epochs=1 --out {files}/out"
_RUN = f"coverslip run Drawn {_BRIEFLY} --task diagnosis --method"
_OPINION = "/api/slides/{first[slides]}/opinions/{first[experiments]}/"

# In order, on real files. `{first[LIST]}` and `{last[LIST]}` are ids from the API's lists.
WORKFLOWS = {
    "`import` of files": "coverslip import Drawn {files}/cases.csv --slides {files}/slides --scans {files}/scans",
    "`run`, CLAM with its features": f"{_RUN} clam",
    "Launch by form, CLAM again": "form /cohorts/{first[cohorts]}/experiments/new/?like={first[experiments]} seed=1",
    "Launch by API, attention MIL": '/api/experiments/ {{"method": "abmil", "task": {first[tasks]}, "preset": "quick", '
    '"settings": {{"folds": 2, "epochs": 1}}}}',
    "`grid` of two rows": "coverslip grid Drawn --task diagnosis --data-set combined=2 --preset quick --set epochs=1 "
    "--row encoder=resnet18 --row method=mean-pool,encoder=resnet18 --out {files}/out",
    "Case with its slide and scan": "/cases/{first[cases]}/",
    "Opinion of a slide": _OPINION,
    "Attention overlay": f"{_OPINION}attention.png",
    "Heatmap of a region": _OPINION + 'heatmaps/ {{"region": {{"x": 1100, "y": 850, "width": 32, "height": 32}}}}',
    "Tissue outline": "/api/slides/{first[slides]}/tissue/",
    "`run`, patch CNN": f"{_RUN} patch-cnn --set patch_labels=slide",
    "Grad-CAM of a patch": '/api/slides/{first[slides]}/opinions/{last[experiments]}/grad-cam/ {{"x": 1150, "y": 900}}',
    "`run`, subtask-guided MIL": f"{_RUN} subtask-mil --set patch_epochs=1",
    "`pretrain`": "coverslip pretrain Drawn --task diagnosis --preset quick --set epochs=1 --set patches_per_slide=16",
    "`features export`": "coverslip features export Drawn --encoder resnet18 --out {files}/features",
    "`features import`": "coverslip features import Drawn {files}/features/h5_files --name Imported",
    "Publishing": '/api/models/ {{"experiment": {first[experiments]}, "name": "Model", "intended_use": "Timing"}}',
    "`predict`": "coverslip predict Model {files}/new/C12.tif --json",
    "Uploading a slide": "upload {first[cohorts]} {files}/new/C13.tif",
    "Second opinion by API": '/api/second-opinions/ {{"model": {first[models]}, "slide": {last[slides]}}}',
    "Second opinion's report": "/second-opinions/{last[second-opinions]}/report/",
    "Model on the cohort": '/api/model-runs/ {{"model": {first[models]}, "cohort": {first[cohorts]}}}',
    "`bundle export`": "coverslip bundle export Model {files}/model.zip",
    "Preprocessing the scans": "/api/cohorts/{first[cohorts]}/preprocessing/ {{}}",
    "A scan for the viewer": "/api/cases/{first[cases]}/visits/0/T1Gd.nii.gz",
    "`survival`": "coverslip survival Drawn --time days --unit days --name Alive",
    "`run`, 3-D ResNet": f"coverslip run Drawn {_BRIEFLY} --task Alive --method resnet3d",
    "`radiomics`": "coverslip radiomics Drawn {files}/radiomics.csv --name Drawn",
    "`table1`: age, logistic and SVM": "coverslip table1 Drawn --task Alive --radiomics Drawn --folds 2 "
    "--repeats 1 --out {files}/out",
    "Evaluating ratings by form": "form /evaluate/ file=@{files}/out/ratings.csv",
    "`backup`": "coverslip backup {files}/backup",
    "`restore`": "elsewhere {files}/restored coverslip restore {files}/backup",
    "`import` of a table": "coverslip import Other {files}/cases.csv",
    "`bundle import`": "coverslip bundle import Other {files}/model.zip --name Copy",
}
