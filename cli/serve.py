"""`outrider serve`."""

from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Option

from outrider.cli.banner import print_banner
from outrider.engines.wire.errors import SetupError
from outrider.engines.wire.logs import configure_logs
from outrider.router.config.defaults import DRAFT, LARGE, SMALL, local_config, upstream_config
from outrider.router.config.file import read_config
from outrider.router.config.schema import Config


def serve(
    file: Annotated[Path | None, Option("--config", "-c", help="The TOML configuration file.")] = None,
    host: Annotated[str | None, Option(help="Where to listen.", show_default="127.0.0.1")] = None,
    port: Annotated[int | None, Option(min=0, max=65535, help="0 takes any.", show_default="8000")] = None,
    processes: Annotated[
        int | None, Option(min=1, max=256, help="That serve HTTP.", show_default="1")
    ] = None,
    allow_anonymous: Annotated[
        bool, Option("--allow-anonymous", help="Listen beyond loopback with no tenants.")
    ] = False,
    small: Annotated[str | None, Option(help="The model for simple requests.", show_default=SMALL)] = None,
    large: Annotated[str | None, Option(help="The model for hard requests.", show_default=LARGE)] = None,
    draft: Annotated[str | None, Option(help="The large model's draft.", show_default=DRAFT)] = None,
    upstream: Annotated[
        str | None, Option(help="A base URL that has --small and --large. Its key is $OUTRIDER_UPSTREAM_KEY.")
    ] = None,
) -> None:
    """Run the gateway."""
    from outrider.engines.wire.server import listen, url_of
    from outrider.router.serve import run_gateway

    if file and (small or large or draft or upstream):
        raise SetupError("--small, --large, --draft and --upstream are for running with no file.")
    config = read_config(file) if file else _without_file(small, large, draft, upstream)
    server = config.server
    configure_logs(server.log_level)
    listener = listen(host or server.host, server.port if port is None else port)
    url = url_of(listener, "https" if server.tls_cert else "http")
    banner = partial(
        print_banner,
        url,
        model_to_try=next(iter(config.routes or config.models)),
        needs_key=bool(config.tenants),
    )
    run_gateway(
        config, listener, banner, processes=processes or server.processes, allow_anonymous=allow_anonymous
    )


def _without_file(small: str | None, large: str | None, draft: str | None, upstream: str | None) -> Config:
    if upstream is None:
        return local_config(small, large, draft)
    if not (small and large) or draft:
        raise SetupError(
            "--upstream needs --small and --large, as the models are named there, and takes no --draft."
        )
    return upstream_config(upstream, small, large)
