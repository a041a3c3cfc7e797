"""The project's routes, and a sound request for each, so that only the rule stands between a visitor and the change."""

import json
from itertools import product
from typing import NamedTuple

from django.core.files.uploadedfile import SimpleUploadedFile
from django.test.client import BOUNDARY, MULTIPART_CONTENT, encode_multipart
from django.urls import URLResolver, get_resolver, reverse

from tests.security.rules import RULES
from tests.security.world import RATINGS
from tests.slides.uploads.sending import PIECE, TUS, creation_headers

METHODS = ("get", "post", "put", "patch", "delete", "head", "options")
SQUARE = [[[0, 0], [90, 0], [90, 90], [0, 90], [0, 0]]]


def routes(patterns=None, namespace=""):
    """Each route's name and view."""
    for each in get_resolver().url_patterns if patterns is None else patterns:
        if isinstance(each, URLResolver):
            yield from routes(each.url_patterns, f"{each.namespace}:" if each.namespace else namespace)
        else:
            yield f"{namespace}{each.name or each.pattern}", each.callback


def api_methods(view):
    if not hasattr(view, "cls"):
        return None
    return set(getattr(view, "actions", None) or filter(lambda method: hasattr(view.cls, method), METHODS)) - {
        "head",
        "options",
    }


class Call(NamedTuple):
    name: str
    method: str
    address: str
    least: str
    rows: list
    payload: dict

    def __str__(self):
        return f"{self.method.upper()} {self.address.partition('?')[0]} ({self.name})"

    def send(self, client):
        return client.generic(self.method.upper(), self.address, **self.payload)


def calls(world, page_methods=("get", "post"), **other_ids):
    ids, bodies = world.ids | other_ids, _bodies(world, world.ids | other_ids)
    query = "?cohort={cohort}&task={task}&model={model}&experiment={experiment}&experiment={rival}".format(**ids)
    for name, (arguments, least) in RULES.items():
        for words in product(*(word.split("|") for word in arguments.split())):
            address = reverse(name, args=[ids.get(word, word) for word in words])
            address += "?confirm=Lung" if name == "api:cohort-detail" else f"{query}&stain_normalisation=none"
            rows = [world.rows[word] for word in words if word in world.rows]
            for method, who in (least if isinstance(least, dict) else dict.fromkeys(page_methods, least)).items():
                body = bodies.get(f"{method} {name}", bodies.get(name, {})) if method not in ("get", "head") else None
                yield Call(name, method, address, who, rows, _encoded(name, body))


def _encoded(name, body):
    if body is None or "headers" in body:
        return body or {}
    if name.startswith("api:") and not any(isinstance(value, SimpleUploadedFile) for value in body.values()):
        return {"data": json.dumps(body), "content_type": "application/json"}
    return {"data": encode_multipart(BOUNDARY, body), "content_type": MULTIPART_CONTENT}


def _bodies(world, ids):
    """By route, or by method and route."""
    cohort, task = {"cohort": ids["cohort"]}, {"task": ids["task"]}
    survival = {"time": ["days"], "unit": "days", "horizon": 200, "horizon_unit": "days"}
    region = {"type": "Feature", "geometry": {"type": "Polygon", "coordinates": SQUARE}, "properties": {}}
    seat, due = {"name": "stranger", "experience": "resident"}, {"token": ids["token"], "assisted": True}
    experiment = task | {"method": "clam", "settings": {"folds": 2, "seed": 7}}
    table = "table", "t.csv", b"case_id,site,size\nPatient-1,Karolinska,1.5\nPatient-2,Karolinska,2.5\n"

    def file(field, name, content):
        return {field: SimpleUploadedFile(name, content)}

    shared = {
        "cohort-new cohort-settings api:cohort-list api:cohort-detail token-new": {"name": "New"},
        "sites site-rename api:site-list api:site-detail api:task-detail": cohort | {"name": "New"},
        "site-scale slide-change api:site-scale api:slide-scale api:slide-exclude": {"mpp": 0.25, "reason": "Folded"},
        "case-edit api:case-labels": task | {"value": "PCNSL"},
        "cohort-delete": {"confirm": "Lung"},
        "columns api:import-promote": cohort | {"column": "sex"},
        "members api:membership-list": cohort | {"username": "peer", "role": "researcher"},
        "member-role api:membership-detail": {"role": "researcher"},
        "invitation-new api:invitation-list": cohort | {"role": "researcher", "days": 7},
        "scan-correct api:scan-detail": {"kind": "T2", "timepoint": 0},
        "api:survival-task-list api:survival-task-preview api:survival-task-detail": cohort | survival,
        "api:scan-visits scans-visits": cohort | {"scans": [ids["scan"]], "timepoint": 1},
        "api:import-detail": {"overwrite": True},
        "api:slide-retry api:feature-export-list features-export": cohort | {"encoder": "resnet18", "mpp": 0.5},
        "api:slide-regions": {"put": [{"id": "1" * 32, "polygons": [SQUARE], "class_name": "tumour"}]},
        "api:opinion-grad-cam": {"x": 200, "y": 200},
        "api:study-list api:study-preview": task | {"name": "New", "readers": [seat]},
        "api:study-add-reader": seat,
        "api:reading-answers api:reading-time": due | {"value": "GBM", "confidence": 3, "seconds": 1},
        "api:experiment-list api:experiment-preview": experiment,
        "api:grid-list api:grid-preview": task | {"rows": [{"method": "clam"}], "data_sets": [{"folds": 2}]},
        "api:grid-table-one api:grid-table-one-preview": task | {"columns": ["sex"], "folds": 2},
        "api:pretraining-list api:pretraining-preview": task | {"settings": {"slides_per_class": 1}},
        "api:storedencoder-list encoder-new": cohort | {"name": "New", "model_id": "resnet18"},
        "api:storedencoder-import-features features-import": cohort | {"name": "New", "folder": str(world.folder)},
        "api:model-list model-publish": {"experiment": ids["rival"], "name": "New", "intended_use": "Research"},
        "api:model-run-list model-run-new": cohort | {"model": ids["model"]},
        "api:second-opinion-list second-opinion-ask": {"model": ids["model"], "slide": ids["slide"]},
        "api:second-opinion-diagnosis second-opinion": {"value": "GBM"},
        "users": {"account": world.users["stranger"].pk, "action": "deactivate"},
        "api:upload-finish": {"uploads": [str(ids["upload"])]},
    }
    return {name: body for names, body in shared.items() for name in names.split()} | {
        "evaluate": file("file", "r.csv", RATINGS),
        "api:evaluate": file("file", "r.csv", RATINGS),
        "imports": file(*table),
        "radiomics": file(*table),
        "api:import-list": cohort | file(*table),
        "api:radiomicstable-list": cohort | file(*table),
        "api:slide-regions-import": file("file", "r.geojson", json.dumps(region).encode()),
        "api:model-bundle-list": cohort | file("file", "m.coverslip", b"PK"),
        "api:upload-list": {"headers": creation_headers(world.rows["cohort"], "new.svs", 10)},
        "patch api:upload-detail": {
            "headers": TUS | {"Upload-Offset": "0"},
            "data": b"1234567890",
            "content_type": PIECE,
        },
    }
