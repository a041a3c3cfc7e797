import os
import subprocess
import sys

import httpx
import psycopg
import pytest
from django.contrib.sessions.models import Session
from django.db import OperationalError

from cases.access import GuardedQuerySet
from cases.errors import Refused
from coverslip import services
from jobs.models import Job
from tests.processes import address_in, coverslip, running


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
        (services.time_zone, "Berlin"),
        (services.public_origin, "http://coverslip.example.org"),
        (services.public_origin, "https://example.org/coverslip"),
    ],
)
def test_a_wrong_url_is_refused_without_being_quoted(read, url):
    with pytest.raises(Refused, match="must look like") as refusal:
        read(url)
    assert "secret" not in str(refusal.value)


@pytest.mark.parametrize("given", ["30m", "0", "nan", "inf"])
def test_a_duration_must_be_a_plain_number(given):
    assert services.positive_number({"MINUTES": ""}, "MINUTES", 30) == 30
    with pytest.raises(Refused, match="MINUTES must be a number"):
        services.positive_number({"MINUTES": given}, "MINUTES", 30)


def test_health_needs_no_sign_in_and_fails_with_the_database(db, client, monkeypatch):
    answer = client.get("/health")
    assert (answer.status_code, answer.json()) == (200, {"database": True, "storage": True, "worker": False})

    def down():
        raise OperationalError

    monkeypatch.setattr(Job.objects, "exists", down)
    assert client.get("/health").status_code == 503


@pytest.mark.parametrize(("address", "kind"), [("/api/cohorts/", "application/json"), ("/", "text/html")])
def test_a_full_disk_is_named_on_pages_and_in_the_api(member, signed_in, monkeypatch, address, kind):
    def full(*arguments, **options):
        raise OperationalError("database or disk is full")

    client = signed_in(member("admin"))
    client.raise_request_exception = False
    monkeypatch.setattr(Session, "save", full)
    assert client.get(address, headers={"Accept": "text/html" if address == "/" else "*/*"}).status_code < 400
    monkeypatch.setattr(GuardedQuerySet, "visible_to", full)
    answer = client.get(address)
    assert answer.status_code == 507 and answer["Content-Type"].startswith(kind) and "disk is full" in answer.text


def test_an_unknown_host_name_is_told_which_variables_to_set(client):
    answer = client.get("/health", headers={"Host": "pathology.example.org"})
    assert answer.status_code == 400 and "COVERSLIP_HOSTS" in answer.text


@pytest.mark.parametrize("host", ["0.0.0.0", "127.0.0.2"])
@pytest.mark.thorough
def test_the_printed_link_opens_whatever_the_server_listens_on(transactional_db, host):
    with running("serve", "--no-worker", "--host", host, "--port", 0) as server:
        _, link = (address_in(server.stdout.readline()) for _ in range(2))
        assert "0.0.0.0" not in link and httpx.get(link, trust_env=False, timeout=60).status_code == 200


@pytest.mark.thorough
def test_a_database_that_belongs_to_another_user_is_named(postgres):
    url = postgres.new_database()
    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute("CREATE USER guest")
    environment = os.environ | {"COVERSLIP_DATABASE_URL": url.replace("coverslip@", "guest@")}
    (line,) = coverslip("status", "Lung", check=False, env=environment).stderr.splitlines()
    assert "permission denied" in line and "own the database" in line
