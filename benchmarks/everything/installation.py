"""A home of its own, and the server and commands that work on it."""

import base64
import json
import os
import shlex
import subprocess
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from multiprocessing import get_context
from pathlib import Path
from typing import Any, NamedTuple
from unittest.mock import patch

import httpx
from bs4 import BeautifulSoup

from benchmarks.tile_load import Server, serving

WARM_UP_CASES = 45
_CSRF = "x" * 32
_FILLED = "input[name]:not([type=checkbox], [type=radio], [type=file], [type=submit]), input[name][checked]"


class Cost(NamedTuple):
    wall: float
    cpu: float


def furnish(home: Path, cases: int) -> None:
    """An admin and, unless `cases` is 0, the cohort to time with a small one beside it to warm processes on."""
    os.environ["COVERSLIP_HOME"] = str(home)
    from coverslip.startup import start

    start()
    from django.contrib.auth.models import User
    from django.test import Client

    from cases.models import Cohort
    from tests.populous import populate, slide_table
    from training.exports import export

    user, client = User.objects.create(username="admin", is_superuser=not cases), Client()
    rows: dict[str, Any] = {}
    for name, size, mark in (("Warm-up", WARM_UP_CASES, "w"), ("Timed", cases, "")) if cases else ():
        cohort = Cohort.objects.create(name=name)
        cohort.memberships.create(user=user, role="admin")
        rows[name] = populate(cohort, user, size, mark)
    if cases:
        (home / "cases.csv").write_bytes(slide_table(cases))
        experiment = cohort.experiments.get(pk=rows["Timed"]["experiment"])
        (home / "ratings.csv").write_bytes(b"".join(export(experiment, "ratings.csv")))
    client.force_login(user)
    (home / "rows.json").write_text(json.dumps(rows | {"session": client.cookies["sessionid"].value}))


def furnish_all(homes: dict[int, Path]) -> None:
    """Each in a process of its own, since Django keeps the home that it started with."""
    with _long_sessions(), ProcessPoolExecutor(2, get_context("spawn"), max_tasks_per_child=1) as pool:
        largest_first = sorted(homes, reverse=True)
        list(pool.map(furnish, map(homes.get, largest_first), largest_first))


def _long_sessions(**more: str) -> Any:
    """So that a kept home can be used another day."""
    return patch.dict(os.environ, COVERSLIP_IDLE_MINUTES=str(60 * 24 * 365), **more)


def run_command(home: Path, *arguments: str) -> Cost:
    line, before, started = [sys.executable, "-P", "-m", *arguments], os.times(), time.perf_counter()
    done = subprocess.run(line, env={**os.environ, "COVERSLIP_HOME": str(home)}, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"{shlex.join(arguments)} failed: {done.stderr}")
    return Cost(time.perf_counter() - started, sum(os.times()[2:4]) - sum(before[2:4]))


@dataclass(frozen=True)
class Installation:
    home: Path
    server: Server
    client: httpx.Client
    rows: dict[str, Any]
    start_up: Cost

    def cost_of(self, line: str) -> Cost:
        """`benchmarks.everything.features` says what a line may be."""
        match line.split(" ", 1):
            case ["coverslip", _]:
                return run_command(self.home, *shlex.split(line))
            case ["elsewhere", rest]:
                home, *command = shlex.split(rest)
                return run_command(Path(home), *command)
            case ["form", rest]:
                address, *changes = shlex.split(rest)
                data, files = self._filled(address, dict(change.split("=", 1) for change in changes))
                with self._timing() as costs:
                    self._send("POST", address, 302, data=data, files=files)
            case ["upload", rest]:
                with self._timing() as costs:
                    self._upload(*shlex.split(rest))
            case [address, body]:
                with self._timing() as costs:
                    self._send("POST", address, json=json.loads(body))
            case _:
                with self._timing() as costs:
                    while self._send("GET", line).status_code == 202:  # the page says that the work goes on
                        pass
        return costs[0]

    def listed(self, name: str) -> list[dict[str, Any]]:
        return self._send("GET", f"/api/{name}/?page_size=1000").json()["results"]

    @contextmanager
    def _timing(self) -> Iterator[list[Cost]]:
        costs: list[Cost] = []
        started, cpu_started = time.perf_counter(), self.server.cpu_seconds
        yield costs
        costs.append(Cost(time.perf_counter() - started, self.server.cpu_seconds - cpu_started))

    def _send(self, method: str, address: str, expected: int | None = None, **content: Any) -> httpx.Response:
        response = self.client.request(method, address, **content)
        if not (response.status_code == expected if expected else response.is_success):
            page = BeautifulSoup(response.text, "html.parser")
            said = " ".join(each.get_text() for each in page.select(".errorlist, .error")) or response.text[:300]
            raise RuntimeError(f"{address} answered {response.status_code}: {said}")
        return response

    def _filled(self, address: str, changes: dict[str, str]) -> tuple[dict[str, Any], dict[str, Any]]:
        """The page's form as a browser would send it. A value like `@PATH` is a file."""
        page = BeautifulSoup(self._send("GET", address).text, "html.parser")
        data: dict[str, Any] = {}
        for field in page.select(f"main form :is({_FILLED})"):
            data.setdefault(str(field["name"]), []).append(field.get("value", "on" * field.has_attr("checked")))
        for field in page.select("main form select[name]"):
            if option := field.select_one("[selected]") or field.option:
                data[str(field["name"])] = option["value"]
        paths = {name: Path(value[1:]) for name, value in changes.items() if value.startswith("@")}
        data |= {name: value for name, value in changes.items() if name not in paths}
        return data, {name: (path.name, path.read_bytes()) for name, path in paths.items()}

    def _upload(self, cohort: str, path: str) -> None:
        content, about = Path(path).read_bytes(), {"cohort": cohort, "filename": Path(path).name}
        metadata = ",".join(f"{key} {base64.b64encode(value.encode()).decode()}" for key, value in about.items())
        tus = {"Tus-Resumable": "1.0.0", "Upload-Length": str(len(content)), "Upload-Metadata": metadata}
        upload = self._send("POST", "/api/uploads/", headers=tus).json()["id"]
        piece = tus | {"Upload-Offset": "0", "Content-Type": "application/offset+octet-stream"}
        self._send("PATCH", f"/api/uploads/{upload}/", headers=piece, content=content)
        self._send("POST", "/api/uploads/finish/", json={"uploads": [upload]})


@contextmanager
def running(home: Path, *options: str) -> Iterator[Installation]:
    rows, started = json.loads((home / "rows.json").read_text()), time.perf_counter()
    signed_in = {"Cookie": f"sessionid={rows['session']}; csrftoken={_CSRF}", "X-CSRFToken": _CSRF}
    # Without keep-alive, since the server closes an idle connection just when a slow step may end.
    limits = httpx.Limits(max_keepalive_connections=0)
    with _long_sessions(COVERSLIP_HOME=str(home)), serving("coverslip", "serve", "--port", 0, *options) as server:
        server.visit({"": ["/sign-in/"]})
        start_up = Cost(time.perf_counter() - started, server.cpu_seconds)
        address = f"http://127.0.0.1:{server.port}"
        with httpx.Client(base_url=address, headers=signed_in, limits=limits, timeout=None, trust_env=False) as client:
            yield Installation(home, server, client, rows, start_up)
