"""An installed Coverslip must not lean on the checkout."""

import hashlib
import json
import os
import re
import subprocess
import sys
import sysconfig
import venv
import zipfile
from pathlib import Path

import httpx
import pytest

from coverslip import APPS
from tests.processes import address_in, eventually

ROOT = Path(__file__).resolve().parents[2]
PASSWORD = "haematoxylin-and-eosin"


def test_vendored_files_are_the_listed_ones():
    vendor = ROOT / "frontend" / "static" / "vendor"
    manifest = vendor / "manifest.json"
    listed = {name: digest for files in json.loads(manifest.read_text()).values() for name, digest in files.items()}
    files = [path for path in vendor.rglob("*") if path.is_file() and path != manifest]
    assert {str(path.relative_to(vendor)): hashlib.sha256(path.read_bytes()).hexdigest() for path in files} == listed


@pytest.fixture
def wheel(tmp_path):
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], cwd=ROOT, check=True)
    return next(tmp_path.glob("*.whl"))


def test_the_wheel_holds_every_file_of_every_app(wheel):
    sources = {path for app in (*APPS, "coverslip") for path in (ROOT / app).rglob("*") if path.is_file()}
    with zipfile.ZipFile(wheel) as archive:
        assert {str(path.relative_to(ROOT)) for path in sources if path.suffix != ".pyc"} <= set(archive.namelist())


def install(source, folder):
    """Into a new environment that borrows this one's libraries, but not its link to the checkout."""
    venv.create(folder, symlinks=True)
    (next(folder.glob("lib/python*/site-packages")) / "libraries.pth").write_text(sysconfig.get_path("purelib"))
    pip = [folder / "bin" / "python", "-m", "pip", "install", "-q", "--no-deps", "--no-build-isolation", "-I"]
    subprocess.run([*pip, source], check=True, cwd=folder)
    return folder / "bin" / "coverslip"


def serve_the_demo(command, home):
    environment = {**os.environ, "COVERSLIP_HOME": str(home), "COVERSLIP_DATABASE_URL": "", "PYTHONPATH": ""}
    arguments = [command, "serve", "--demo", "--port", "0"]
    with subprocess.Popen(arguments, cwd=home.parent, env=environment, stdout=subprocess.PIPE, text=True) as server:
        try:
            address, link = address_in(server.stdout.readline()), address_in(server.stdout.readline())
            with httpx.Client(base_url=address, follow_redirects=True, timeout=60, trust_env=False) as client:
                check_the_demo(client, link)
        finally:
            server.kill()


def test_a_wheel_runs_the_demo(wheel, tmp_path):
    serve_the_demo(install(wheel, tmp_path / "installed"), tmp_path / "home")


@pytest.mark.thorough
@pytest.mark.skipif(not (ROOT / ".git").exists(), reason="This is no git checkout")
def test_a_git_url_runs_the_demo(tmp_path):
    serve_the_demo(install(f"git+{ROOT.as_uri()}", tmp_path / "installed"), tmp_path / "home")


def check_the_demo(client, link):
    client.get(link)
    account = {"username": "ada", "password1": PASSWORD, "password2": PASSWORD}
    home = client.post(link, data={**account, "csrfmiddlewaretoken": client.cookies["csrftoken"]})
    assert "Synthetic demo" in home.text

    def published():
        assert not [job for job in client.get("/api/jobs/").json()["results"] if job["error"]]
        return client.get("/api/models/").json()["results"]

    [model] = eventually(published, seconds=900, every=2)
    experiment = client.get(f"/api/experiments/{model['experiment']}/").json()
    assert experiment["headline"]["auc"]["value"] > 0.9
    raters = client.get("/api/studies/1/results/").json()["evaluation"]["raters"]
    assert raters == [experiment["name"], "Simulated resident", "Simulated attending", "Simulated senior"]
    opinion = client.get(client.get("/api/slides/1/opinions/").json()[0]["url"]).json()
    assert client.get(opinion["layers"][0]["url"]).content.startswith(b"\x89PNG")
    for page in (f"/experiments/{experiment['id']}/", "/cases/1/"):
        for asset in re.findall(r'"(/static/[^"]+)"', client.get(page).raise_for_status().text):
            client.get(asset).raise_for_status()
