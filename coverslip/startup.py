"""Brings Django and the database up for a command."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path

import django
from filelock import FileLock

from cases.errors import Refused
from coverslip import APPS


def start() -> None:
    """Call this before importing any model."""
    with set_up():
        from django.core.management import call_command
        from django.db import connection
        from django.db.migrations.exceptions import MigrationSchemaMissing
        from django.db.migrations.executor import MigrationExecutor

        executor = MigrationExecutor(connection)
        if executor.migration_plan(executor.loader.graph.leaf_nodes()):
            try:
                call_command("migrate", verbosity=0, skip_checks=True)
            except MigrationSchemaMissing as error:
                cause = str(error.__context__).splitlines()[0]
                raise Refused(f"Cannot create tables: {cause}. Does Coverslip's user own the database?") from error


@contextmanager
def set_up() -> Iterator[None]:
    """Django without its tables. No other command starts meanwhile."""
    _refuse_shadowed_apps()
    os.environ["DJANGO_SETTINGS_MODULE"] = "coverslip.settings"
    django.setup()

    from django.conf import settings
    from django.db import OperationalError, connection

    settings.IMPORT_ROOTS[0].mkdir(exist_ok=True)
    try:
        connection.ensure_connection()
    except OperationalError as error:
        raise Refused(f"The database cannot be reached: {error}") from error
    with FileLock(settings.HOME / "migrate.lock"):
        yield


def _refuse_shadowed_apps() -> None:
    installed = Path(__file__).resolve().parent.parent
    for app in APPS:
        spec = find_spec(app)
        origin = spec.origin if spec else None
        if not origin or Path(origin).resolve().parent.parent != installed:
            raise Refused(
                f"Another '{app}' ({origin}) hides Coverslip's. Install Coverslip in an environment of its own."
            )
