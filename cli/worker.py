"""`outrider worker`."""

import sys
from typing import Annotated

from typer import Argument, Option

from outrider.cli.banner import print_banner
from outrider.engines.wire.errors import SetupError
from outrider.engines.wire.logs import configure_logs
from outrider.engines.wire.options import LocalModel, Speculate, Weights

_DEFAULT = LocalModel(path="")


def worker(
    model: Annotated[str, Argument(help="A hub name or a folder.")],
    draft: Annotated[str | None, Option(help="A small model with the same tokenizer.")] = None,
    weights: Annotated[Weights | None, Option(show_default="int8 on a CPU, bf16 on a GPU")] = None,
    speculate: Annotated[
        Speculate, Option(help="lookup and draft force that proposer.")
    ] = _DEFAULT.speculate,
    kv_memory: Annotated[str, Option(help="The size of the KV pool.")] = str(_DEFAULT.kv_memory),
    device: Annotated[str, Option(help="auto, cpu, cuda or cuda:N.")] = _DEFAULT.device,
    threads: Annotated[int | None, Option(min=1, max=256, show_default="the physical cores")] = None,
    max_running: Annotated[int, Option(min=1, help="Requests in one batch.")] = _DEFAULT.max_running,
    max_queue: Annotated[
        int, Option(min=0, help="Requests beyond those, before a 503.")
    ] = _DEFAULT.max_queue,
    host: Annotated[str, Option(help="Where to listen.")] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535, help="0 takes any.")] = 8000,
    api_key: Annotated[
        str | None, Option(envvar="OUTRIDER_WORKER_KEY", help="The key that clients send.")
    ] = None,
) -> None:
    """Run one local model, with the same HTTP API as the gateway."""
    from outrider.engines.local.worker import Worker, exit_now
    from outrider.engines.wire.server import listen, url_of

    if api_key == "":
        raise SetupError("--api-key is empty. Give a key, or leave the option out.")
    try:
        options = LocalModel(
            path=model,
            draft=draft,
            weights=weights,
            speculate=speculate,
            kv_memory=kv_memory,
            device=device,
            threads=threads,
            max_running=max_running,
            max_queue=max_queue,
        )
    except ValueError as error:
        raise SetupError(
            "--" + str(error).replace("kv_memory", "kv-memory").replace("is named", "is named by --draft")
        ) from None
    configure_logs()
    listener = listen(host, port)
    url = url_of(listener)
    try:
        Worker({model: options}, api_key).run(
            listener,
            lambda loaded: print_banner(url, {"model": loaded[0].describe()}, model, needs_key=bool(api_key)),
        )
    except SetupError as error:
        print(f"outrider: {error}", file=sys.stderr)
        exit_now(2)
    exit_now(0)
