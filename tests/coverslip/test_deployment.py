import os
import subprocess
import sys

import pytest
from django.db import OperationalError

from cases.errors import Refused
from coverslip import services
from jobs.models import Job


def test_one_setting_satisfies_djangos_deployment_checks():
    environment = {"COVERSLIP_URL": "https://coverslip.example.org", "DJANGO_SETTINGS_MODULE": "coverslip.settings"}
    check = [sys.executable, "-m", "django", "check", "--deploy", "--tag=security", "--fail-level=WARNING"]
    done = subprocess.run(check, env=os.environ | environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_a_database_url_is_read_as_libpq_reads_it():
    found = services.database("postgresql://ann:p%40ss@db.example.org:6543/slides?sslmode=require", None)
    assert [found[key] for key in ("USER", "PASSWORD", "HOST", "PORT", "NAME")] == [
        *("ann", "p@ss", "db.example.org", "6543", "slides")
    ]
    assert found["OPTIONS"]["sslmode"] == "require"


@pytest.mark.parametrize(
    ("read", "url"),
    [
        (lambda url: services.database(url, None), "mysql://ann:secret@host/slides"),
        (lambda url: services.database(url, None), "postgresql://ann:secret@host"),
        (services.channel_layers, "host:6379"),
        (services.public_origin, "http://coverslip.example.org"),
        (services.public_origin, "https://example.org/coverslip"),
    ],
)
def test_a_wrong_url_is_refused_without_being_quoted(read, url):
    with pytest.raises(Refused, match="must look like") as refusal:
        read(url)
    assert "secret" not in str(refusal.value)


def test_health_needs_no_sign_in_and_fails_with_the_database(db, client, monkeypatch):
    answer = client.get("/health")
    assert (answer.status_code, answer.json()) == (200, {"database": True, "storage": True, "worker": False})

    def down():
        raise OperationalError

    monkeypatch.setattr(Job.objects, "exists", down)
    assert client.get("/health").status_code == 503
