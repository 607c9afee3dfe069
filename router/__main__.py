"""A further process of the gateway, as `--processes` starts it. Like a worker, it ends with its parent."""

import asyncio
import pickle
import socket

import uvloop

from outrider.engines.wire.errors import SetupError
from outrider.engines.wire.logs import configure_logs
from outrider.engines.wire.server import until_signalled
from outrider.engines.wire.worker import Parent, Report
from outrider.router.process import Setup, serving


async def serve(setup: Setup, listener: socket.socket, parent: Parent, draining: asyncio.Event) -> None:
    async with serving(setup, listener) as process:
        parent.report(Report())
        await draining.wait()
        await process.server.drain(process.setup.config.server.drain)


def main() -> None:
    parent, draining = Parent(), asyncio.Event()
    setup, listener = pickle.loads(parent.brief())  # from the parent, through a pipe of its own
    parent.exit_with_it(setup.socket_of(setup.number))
    configure_logs(setup.config.server.log_level)
    try:
        uvloop.run(until_signalled(serve(setup, socket.socket(fileno=listener), parent, draining), draining))
    except SetupError as error:
        parent.report(Report(error=str(error)))


if __name__ == "__main__":
    main()
