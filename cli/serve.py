"""`outrider serve`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from outrider.cli.banner import print_banner
from outrider.engines.wire.errors import SetupError
from outrider.engines.wire.logs import configure_logs
from outrider.router.config.defaults import DRAFT, LARGE, SMALL, default_config
from outrider.router.config.file import read_config


def serve(
    file: Annotated[Path | None, Option("--config", "-c", help="The TOML configuration file.")] = None,
    host: Annotated[str | None, Option(help="Where to listen.", show_default="127.0.0.1")] = None,
    port: Annotated[int | None, Option(min=0, max=65535, help="0 takes any.", show_default="8000")] = None,
    small: Annotated[str | None, Option(help="The model for simple requests.", show_default=SMALL)] = None,
    large: Annotated[str | None, Option(help="The model for hard requests.", show_default=LARGE)] = None,
    draft: Annotated[str | None, Option(help="The large model's draft.", show_default=DRAFT)] = None,
) -> None:
    """Run the gateway."""
    from outrider.engines.wire.server import listen, url_of
    from outrider.router.serve import run_gateway

    if file and (small or large or draft):
        raise SetupError(
            "--small, --large and --draft are for running with no file. Name the models in the file."
        )
    config = read_config(file) if file else default_config(small, large, draft)
    configure_logs(config.server.log_level)
    listener = listen(host or config.server.host, config.server.port if port is None else port)
    url, model_to_try = url_of(listener), next(iter(config.routes or config.models))
    run_gateway(config, listener, lambda models: print_banner(url, models, model_to_try))
