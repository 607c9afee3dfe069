"""The worker that a gateway starts. wire/worker.py describes what they say to each other."""

import os
import socket
import sys
from contextlib import suppress
from pathlib import Path
from threading import Thread

import msgspec

from outrider.engines.local.worker import Worker, exit_now
from outrider.engines.wire.errors import SetupError
from outrider.engines.wire.logs import configure_logs
from outrider.engines.wire.worker import Brief, Report


def main() -> None:
    brief = msgspec.json.decode(sys.stdin.buffer.readline(), type=Brief)
    reports = os.dup(1)
    os.dup2(2, 1)  # so that no library's print lands in a report

    def report(message: Report) -> None:
        os.write(reports, msgspec.json.encode(message) + b"\n")

    Thread(target=_exit_with_gateway, args=[Path(brief.socket)], daemon=True).start()
    configure_logs(brief.log_level)
    Path(brief.socket).unlink(missing_ok=True)
    listener = socket.create_server(brief.socket, family=socket.AF_UNIX, backlog=4096)
    try:
        Worker(brief.models).run(listener, lambda models: report(Report(models)))
    except SetupError as error:
        report(Report(error=str(error)))
        exit_now(2)
    exit_now(0)


def _exit_with_gateway(address: Path) -> None:
    while os.read(0, 1):
        pass
    with suppress(OSError):
        address.unlink()
        address.parent.rmdir()
    os._exit(0)


if __name__ == "__main__":
    main()
