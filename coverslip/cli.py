"""The `coverslip` command. Each subcommand is a module of `coverslip.commands` with a `command` in it."""

import pkgutil
import sys
from importlib import import_module

import click

from cases.errors import Refused
from coverslip import commands


class Subcommands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        # A module may not be called `import`, hence the trailing underscore.
        return sorted(module.name.rstrip("_") for module in pkgutil.iter_modules(commands.__path__))

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        for module in pkgutil.iter_modules(commands.__path__):
            if module.name.rstrip("_") == cmd_name:
                return import_module(f"{commands.__name__}.{module.name}").command
        return None


@click.group(cls=Subcommands)
@click.version_option(package_name="coverslip")
def coverslip() -> None:
    """Train, check and use tumour classifiers on whole-slide images and MRI. For research use only."""


def main() -> None:
    try:
        coverslip.main(prog_name="coverslip", standalone_mode=False)
    except click.exceptions.NoArgsIsHelpError as error:
        click.echo(error.format_message())
    except click.ClickException as error:
        _fail(error.format_message())
    except click.Abort:
        _fail("Interrupted.")
    except (Refused, OSError) as error:
        _fail(str(error))
    except Exception as error:
        from django.db import OperationalError

        if not isinstance(error, OperationalError):
            raise
        _fail(f"The database cannot be used: {error}")


def _fail(cause: str) -> None:
    sys.exit(f"Error: {' '.join(cause.split())}")
