"""A further process of the gateway, as `--processes` starts it. Like a worker, it ends with its parent."""

import asyncio
import pickle
import socket

import uvloop

from outrider.engines.wire.errors import SetupError
from outrider.engines.wire.logs import configure_logs
from outrider.engines.wire.server import until_signalled
from outrider.engines.wire.worker import Parent, Report
from outrider.router.process import Post, serving
from outrider.router.routing import Routing


async def serve(post: Post, listener: socket.socket, parent: Parent, draining: asyncio.Event) -> None:
    async with serving(post, Routing(post.config), listener) as process:
        parent.report(Report())
        await draining.wait()
        await process.server.drain(post.config.server.drain)


def main() -> None:
    parent, draining = Parent(), asyncio.Event()
    post, listener = pickle.loads(parent.brief())  # from the parent, through a pipe of its own
    parent.exit_with_it(post.processes[post.number])
    configure_logs(post.config.server.log_level)
    try:
        uvloop.run(until_signalled(serve(post, socket.socket(fileno=listener), parent, draining), draining))
    except SetupError as error:
        parent.report(Report(error=str(error)))


if __name__ == "__main__":
    main()
