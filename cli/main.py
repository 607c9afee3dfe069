"""The `outrider` command."""

import sys
from importlib.metadata import version
from typing import Annotated

import typer

from outrider.cli.check import check
from outrider.cli.key import key
from outrider.cli.report import report
from outrider.cli.route import route
from outrider.cli.serve import serve
from outrider.cli.worker import worker
from outrider.engines.wire.errors import SetupError

app = typer.Typer(
    no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None
)
for command in (serve, worker, check, route, key, report):
    app.command()(command)


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"outrider {version('outrider')}")
        raise typer.Exit


@app.callback()
def outrider(
    _: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    """An LLM gateway that sends simple requests to a small model, and hard ones to a large one."""


def main() -> None:
    try:
        app()
    except SetupError as error:
        print(f"outrider: {error}", file=sys.stderr)
        sys.exit(2)
