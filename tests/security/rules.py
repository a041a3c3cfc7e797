"""Who may use each route. A route without a rule fails the walk.

A rule gives the address's arguments, as rows of tests/security/world.py or as plain words with "|" between choices, and
the least visitor who is let in. A page has one for all methods, and an API route one for each method.
"""

from typing import NamedTuple

ANYONE, ACCOUNT, P, R, A, ROOT = LADDER = ("anonymous", "stranger", "pathologist", "researcher", "admin", "root")
# Nobody else is let in, not even an installation admin.
OWNER, READER = "only admin", "only reader"


class Rule(NamedTuple):
    arguments: str
    least: str | dict[str, str]


def pages(arguments, least, names):
    return dict.fromkeys(names.split(), Rule(arguments, least))


def api(arguments, names, **least):
    return {f"api:{name}": Rule(arguments, least) for name in names.split()}


PAGES = [
    pages("", ANYONE, "health sign-in sso sso-done"),
    pages("wrong", ANYONE, "first-admin invitation"),
    pages("MQ wrong", ANYONE, "password-reset"),
    pages("", ACCOUNT, "home account token-new session sign-out evaluate reading"),
    pages("", ROOT, "cohort-new demo users installation-audit storage"),
    pages("api_token", OWNER, "token-revoke"),
    pages("ratings", OWNER, "evaluation evaluation-delete"),
    pages("place", READER, "read"),
    pages("cohort", P, "cohort cases slides scans tasks jobs experiments compare models second-opinion-ask upload"),
    pages("cohort", R, "columns slides-retry survival-new experiment-new grid-new table-one studies study-new"),
    pages("cohort", R, "encoders features-export stain-preview pretrainings pretraining-new"),
    pages("cohort", R, "model-import model-run-new scans-preprocess scans-visits"),
    pages("cohort", A, "cohort-settings cohort-delete sites audit members invitation-new imports import-folders"),
    pages("cohort", A, "scans-upload radiomics encoder-new features-import"),
    pages("cohort csv|xlsx", R, "cases-export"),
    pages("site", R, "site-scale"),
    pages("empty_site", A, "site-rename site-delete"),
    pages("membership", A, "member-role member-remove"),
    pages("invitation", A, "invitation-revoke"),
    pages("case", P, "case case-edit"),
    pages("case", A, "case-delete"),
    pages("slide exclude|restore|scale", R, "slide-change"),
    pages("scan", R, "scan-correct"),
    pages("scan", A, "scan-delete"),
    pages("task", R, "task grouping task-counts"),
    pages("survival", R, "task-delete"),
    pages("survival", P, "survival-task"),
    pages("survival", R, "survival-edit"),
    pages("draft", A, "import import-decide import-report"),
    pages("radiomics", A, "radiomics-delete"),
    pages("failed_job", P, "job"),
    pages("job cancel|retry", R, "job-control"),
    pages("encoder", R, "encoder"),
    pages("encoder", A, "encoder-delete"),
    pages("export_job", R, "features-download"),
    pages("pretraining", R, "pretraining pretraining-delete"),
    pages("preview_job", R, "augmentation-preview"),
    pages("experiment", P, "experiment experiment-report"),
    pages("rival", R, "experiment-delete model-publish"),
    pages("experiment scan", P, "grad-cam-slice"),
    pages("grid", P, "grid"),
    pages("grid cancel|resume|delete", R, "grid-control"),
    pages("model", P, "model"),
    pages("model", R, "model-export model-withdraw model-delete"),
    pages("bundle_job", R, "model-import-job"),
    pages("consultation", P, "second-opinion second-opinion-report"),
    pages("run", P, "model-run"),
    pages("run", R, "model-run-delete"),
    pages("study", R, "study study-results study-close study-delete"),
]

API = [
    {name: Rule("", {"get": ACCOUNT}) for name in ("schema", "api-docs")},
    api("", "methods storedencoder-presets pretraining-declared-settings", get=ACCOUNT),
    api("", "evaluate", post=ACCOUNT),
    api("", "cohort-list", get=P, post=ROOT),
    api("cohort", "cohort-detail", get=P, patch=A, delete=A),
    api("", "site-list", get=P, post=A),
    api("empty_site", "site-detail", get=P, patch=A, delete=A),
    api("site", "site-scale", post=R),
    api("", "case-list task-list job-list slide-list scan-list comparison", get=P),
    api("case", "case-detail", get=P, delete=A),
    api("case", "case-history scan-opinions", get=P),
    api("case rival", "scan-grad-cam", get=P),
    api("case", "case-labels", post=P),
    api("survival", "task-detail", get=P, patch=R, delete=R),
    api("", "survival-task-list survival-task-preview import-promote slide-retry feature-export-list", post=R),
    api("survival", "survival-task-detail", get=P, put=R),
    api("", "import-list membership-list invitation-list", get=A, post=A),
    api("draft", "import-detail", get=A, patch=A, delete=A),
    api("draft", "import-entries", get=A),
    api("draft", "import-confirm", post=A),
    api("membership", "membership-detail", get=A, patch=A, delete=A),
    api("invitation", "invitation-detail", get=A, delete=A),
    api("", "auditevent-list", get=A),
    api("event", "auditevent-detail", get=A),
    api("failed_job", "job-detail", get=P),
    api("job", "job-cancel", post=R),
    api("stopped_job", "job-retry", post=R),
    api("", "upload-list", get=P, post=P),
    api("", "upload-finish", post=OWNER),
    api("upload", "upload-detail", get=OWNER, patch=OWNER, delete=OWNER),
    api("slide", "slide-detail slide-tissue slide-regions-export opinions", get=P),
    api("slide", "slide-exclude slide-scale", post=R),
    api("excluded", "slide-restore", post=R),
    api("slide", "slide-regions", get=P, post=P),
    api("slide", "slide-regions-import", post=P),
    api("scan", "scan-detail", get=P, patch=R, delete=A),
    api("", "scan-visits", post=R),
    api("scan", "scan-head", get=A),
    api("case 0", "visit", get=P, post=P),
    api("case 0 T1", "visit-volume", get=P),
    api("cohort", "cohort-preprocessing", get=P, post=R),
    api("slide experiment", "opinion", get=P),
    api("slide experiment attention", "opinion-layer", get=P),
    api("slide experiment", "opinion-heatmaps opinion-grad-cam", post=P),
    api("slide experiment 0 0", "opinion-grad-cam-picture", get=P),
    api("", "study-list pretraining-list", get=R, post=R),
    api("", "study-preview experiment-preview grid-preview grid-table-one grid-table-one-preview", post=R),
    api("", "pretraining-preview model-bundle-list", post=R),
    api("study", "study-detail", get=R, delete=R),
    api("study", "study-results study-ratings", get=R),
    api("study", "study-add-reader study-close", post=R),
    api("study invited", "study-remove-reader", delete=R),
    api("study invited", "study-invite-again", post=R),
    api("", "reading-list", get=ACCOUNT),
    api("place", "reading-detail reading-state", get=READER),
    api("place", "reading-answers reading-time", post=READER),
    api("token 1", "reading-opinion", get=READER),
    api("token 1 attention", "reading-layer", get=READER),
    api("", "storedencoder-list radiomicstable-list", get=R, post=A),
    api("", "storedencoder-import-features", post=A),
    api("encoder", "storedencoder-detail", get=R, delete=A),
    api("encoder", "storedencoder-files", get=R),
    api("export_job", "feature-export-detail", get=R),
    api("radiomics", "radiomicstable-detail", get=R, delete=A),
    api("pretraining", "pretraining-detail", get=R, delete=R),
    api("", "experiment-list grid-list model-list model-run-list", get=P, post=R),
    api("rival", "experiment-detail", get=P, delete=R),
    api("experiment metrics.json|ratings.csv|patches.csv|splits.csv", "experiment-file", get=P),
    api("grid", "grid-detail", get=P, delete=R),
    api("grid", "grid-results", get=P),
    api("grid", "grid-cancel grid-resume", post=R),
    api("model", "model-detail", get=P, delete=R),
    api("model", "model-performance", get=P),
    api("model", "model-withdraw", post=R),
    api("model", "model-bundle-detail", get=R),
    api("", "second-opinion-list", get=P, post=P),
    api("consultation", "second-opinion-detail", get=P),
    api("consultation", "second-opinion-diagnosis", put=P),
    api("run", "model-run-detail", get=P, delete=R),
    api("run", "model-run-results", get=P),
]

RULES = {name: rule for group in (*PAGES, *API) for name, rule in group.items()}

TILES = {
    **dict.fromkeys(("slide.json", "thumbnail.jpg", "10/1_1.jpg", "region.jpg?x=0&y=0&width=64&height=64"), P),
    **dict.fromkeys(("label.jpg", "macro.jpg"), A),
}
SOCKETS = {"ws/jobs/<int:pk>/": P}

# Writes that need no audit entry: a sign-in's bookkeeping, and work that is recorded once it is handed in.
UNAUDITED_TABLES = {"django_session", "cases_signinattempt", "slides_upload"}
# The log itself, a reader's stopwatch, and the choices of a previewed import.
UNAUDITED_ROUTES = {"audit", "installation-audit", "api:auditevent-list", "api:auditevent-detail", "api:reading-time"}
UNAUDITED_ROUTES |= {"api:import-detail"}
# Ending the study for everyone is the one way out of a blind.
OPEN_TO_THE_BLINDED = {"study-close", "api:study-close"}
# They speak of the caller's own file, or to a reader who has answered.
MAY_PREDICT = {"api:evaluate", "api:reading-opinion"}
# These may give nothing to those who are let in, for want of a provider, a secret, a trained network or a study.
NOTHING_THERE = {"sso", "sso-done", "first-admin", "invitation", "api:opinion-grad-cam-picture"}
NOTHING_THERE |= {"api:reading-list"}


def admits(least, visitor):
    if least.startswith("only "):
        return least == f"only {visitor}"
    return LADDER.index({"reader": ACCOUNT, "blinded": ROOT}.get(visitor, visitor)) >= LADDER.index(least)
