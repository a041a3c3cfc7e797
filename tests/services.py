"""Debian's PostgreSQL and Redis, on loopback and in temporary folders."""

import os
import shutil
import signal
import socket
import subprocess
import tempfile
import uuid
from pathlib import Path

import pytest

from tests.processes import eventually


def reserved_port():
    """A socket that keeps Linux from giving its port to anyone else, while a server that asks for it can listen."""
    reservation = socket.socket()
    reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    reservation.bind(("127.0.0.1", 0))
    return reservation, reservation.getsockname()[1]


class Service:
    """A context manager. `stop` and `start` keep its port and its files."""

    user = None
    through = ()  # a SmallDisk's
    stop_signal = signal.SIGKILL

    def __enter__(self):
        self.folder = Path(tempfile.mkdtemp(prefix="coverslip-service-"))
        self._reservation, self.port = reserved_port()
        if self.user:
            shutil.chown(self.folder, self.user)
        self.install()
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()
        self._reservation.close()
        shutil.rmtree(self.folder, ignore_errors=True)

    def install(self):
        pass

    def start(self):
        line, user = self.command(), self.user
        if self.through:
            line, user = [*self.through, f"--setuid={self.folder.stat().st_uid}", "env", "-C", self.folder, *line], None
        with (self.folder / "log").open("ab") as log:
            self.process = subprocess.Popen(line, cwd=self.folder, user=user, stdout=log, stderr=log)
        eventually(lambda: self.process.poll() is not None or self.answers())
        assert self.process.poll() is None, (self.folder / "log").read_text()

    def stop(self):
        self.process.send_signal(self.stop_signal)
        self.process.wait()


class Postgres(Service):
    user = "nobody" if os.geteuid() == 0 else None  # it refuses to run as root
    stop_signal = signal.SIGQUIT  # at once, as in a crash
    programs = max(Path("/usr/lib/postgresql").glob("*/bin"), default=None)

    def install(self):
        options = ["--username=coverslip", "--auth=trust", "--encoding=UTF8", "--locale=C.UTF-8", "--no-sync"]
        initdb = [self.programs / "initdb", *options, "data"]
        subprocess.run(initdb, cwd=self.folder, user=self.user, check=True, capture_output=True)

    def command(self):
        return [self.programs / "postgres", "-D", "data", "-h", "127.0.0.1", "-p", str(self.port), "-k", "", "-F"]

    def answers(self):
        import psycopg

        try:
            psycopg.connect(self.url("postgres")).close()
        except psycopg.OperationalError:
            return False
        return True

    def url(self, database):
        return f"postgresql://coverslip@127.0.0.1:{self.port}/{database}"

    def new_database(self):
        """The URL of an empty database, for COVERSLIP_DATABASE_URL."""
        import psycopg

        name = f"coverslip_{uuid.uuid4().hex}"
        with psycopg.connect(self.url("postgres"), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return self.url(name)


class Redis(Service):
    """It saves nothing, so a restart loses every message."""

    @property
    def url(self):
        return f"redis://127.0.0.1:{self.port}/0"

    def command(self):
        return ["redis-server", "--bind", "127.0.0.1", "--port", str(self.port), "--save", ""]

    def answers(self):
        with socket.socket() as client:
            return client.connect_ex(("127.0.0.1", self.port)) == 0


@pytest.fixture(scope="session")
def postgres():
    if not Postgres.programs:
        pytest.skip("PostgreSQL is not installed")
    with Postgres() as service:
        yield service


@pytest.fixture
def redis():
    if not shutil.which("redis-server"):
        pytest.skip("Redis is not installed")
    with Redis() as service:
        yield service
