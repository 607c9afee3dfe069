"""The worker that a gateway starts. wire/worker.py describes what they say to each other."""

import msgspec

from outrider.engines.local.worker import Worker, exit_now
from outrider.engines.wire.errors import SetupError
from outrider.engines.wire.logs import configure_logs
from outrider.engines.wire.server import listen_privately
from outrider.engines.wire.worker import Brief, Parent, Report


def main() -> None:
    parent = Parent()
    brief = msgspec.json.decode(parent.brief(), type=Brief)
    parent.exit_with_it(brief.socket)
    configure_logs(brief.log_level)
    try:
        Worker(brief.models).run(listen_privately(brief.socket), lambda models: parent.report(Report(models)))
    except SetupError as error:
        parent.report(Report(error=str(error)))
        exit_now(2)
    exit_now(0)


if __name__ == "__main__":
    main()
