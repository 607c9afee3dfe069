"""`outrider check`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from outrider.router.config.file import read_config
from outrider.router.routing import Routing


def check(file: Annotated[Path, Option("--config", "-c", help="The TOML configuration file.")]) -> None:
    """Validate a configuration file and load its policies. Exits with 2 if something is wrong."""
    config = read_config(file)
    Routing(config)
    counts = f"{len(config.models)} models, {len(config.routes)} routes and {len(config.tenants)} tenants"
    print(f"{file} is valid, with {counts}.")
