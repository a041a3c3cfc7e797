import shutil
import tempfile
from pathlib import Path

import pytest
from django.conf import settings
from django.contrib.auth.models import User
from django.test import Client

from cases import store
from cases.models import Cohort, Membership
from jobs import heartbeats
from jobs.models import Job
from jobs.running import claim, perform
from tests.processes import address_in, running
from tests.services import postgres, redis  # noqa: F401

SHARED = Path(__file__).resolve().parents[2] / "shared"


@pytest.fixture(scope="session")
def shared():
    """The folder of real data beside the checkout."""
    if not (SHARED / "data").is_dir():
        pytest.skip("../shared is not present")
    return SHARED


@pytest.fixture(scope="session")
def django_db_modify_db_settings_parallel_suffix():
    """Each test process has a home of its own, whose database must keep the name that its servers look for."""


@pytest.fixture(autouse=True)
def empty_store():
    yield
    for folder in (store.cache_root(), store.kept_root(), heartbeats.folder(), settings.HOME / "logs"):
        shutil.rmtree(folder, ignore_errors=True)


@pytest.fixture
def folder():
    """An empty folder inside an import root."""
    return Path(tempfile.mkdtemp(dir=settings.IMPORT_ROOTS[-1]))


@pytest.fixture
def cohort(db):
    return Cohort.objects.create(name="Lung")


@pytest.fixture
def member(cohort):
    """member("researcher") makes a user with that role; member(None) makes an outsider."""

    def make(role, name=None, of=cohort):
        user = User.objects.create(username=name or f"{role}{User.objects.count()}")
        if role:
            Membership.objects.create(cohort=of, user=user, role=role)
        return user

    return make


@pytest.fixture
def signed_in():
    def sign_in(user):
        client = Client()
        client.force_login(user)
        return client

    return sign_in


@pytest.fixture
def work_off(db):
    """Runs the queued jobs in this process, and insists that they succeed unless told otherwise."""

    def run(check=True):
        while job := Job.objects.filter(state=Job.State.QUEUED).order_by("pk").first():
            perform(job.pk, claim(job.pk, "test"))
            job.refresh_from_db()
            assert not check or job.state == Job.State.DONE, job.error

    return run


@pytest.fixture
def server(transactional_db, request):
    """The address of a real `coverslip serve` on the test's own database. The mark `no_worker` saves seconds."""
    options = ["--no-worker"] if request.node.get_closest_marker("no_worker") else []
    with running("serve", "--port", 0, *options) as process:
        yield address_in(process.stdout.readline())


@pytest.fixture
def browser():
    """One per test: while Playwright's event loop runs, Django's own test client cannot."""
    from playwright.sync_api import sync_playwright

    executable = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if not executable:
        pytest.skip("Chromium is not on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable)


@pytest.fixture
def open_page(browser, server, signed_in):
    """open_page(user) gives a signed-in browser page. A script error or a request to another host fails the test."""
    contexts, faults = [], []

    def open_as(user=None):
        context = browser.new_context(base_url=server, viewport={"width": 1440, "height": 900})
        context.set_default_timeout(60_000)
        contexts.append(context)
        if user:
            session = signed_in(user).cookies[settings.SESSION_COOKIE_NAME].value
            context.add_cookies([{"name": settings.SESSION_COOKIE_NAME, "value": session, "url": server}])
        page = context.new_page()
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda message: "Content Security Policy" not in message.text or faults.append(message.text))
        page.on("response", lambda response: response.status < 500 or faults.append(response))
        page.on("request", lambda request: request.url.startswith((server, "blob:", "data:")) or faults.append(request))
        return page

    yield open_as
    for context in contexts:
        context.close()
    assert not faults
