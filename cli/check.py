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
    print(
        f"{file} is valid. Models: {', '.join(config.models)}. Routes: {', '.join(config.routes) or 'none'}."
    )
