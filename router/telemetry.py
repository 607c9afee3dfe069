"""The gateway's metrics, and its one log line a request. Neither holds a prompt's text."""

from collections.abc import Iterable, Iterator
from time import perf_counter

import structlog
from prometheus_client import CollectorRegistry, Counter, Histogram, generate_latest
from prometheus_client.core import Metric
from prometheus_client.parser import text_string_to_metric_families
from prometheus_client.registry import Collector

from outrider.engines.wire.server import Exchange

log = structlog.get_logger()

_SECONDS = (0.005, 0.025, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 180, 600)


class Telemetry:
    def __init__(self) -> None:
        self._registry = registry = CollectorRegistry()
        self._requests = Counter("outrider_requests", "Requests.", ["model", "status"], registry=registry)
        self._seconds = Histogram(
            "outrider_request_seconds",
            "Time to the last byte.",
            ["model"],
            buckets=_SECONDS,
            registry=registry,
        )

    def record(self, exchange: Exchange, status: int) -> None:
        seconds = perf_counter() - exchange.started
        model, reason = (exchange.headers.get(f"x-outrider-{key}", "") for key in ("model", "reason"))
        self._requests.labels(model, status).inc()
        self._seconds.labels(model).observe(seconds)
        log.info(
            "request", id=exchange.id, model=model, reason=reason, status=status, seconds=round(seconds, 4)
        )

    def exposition(self, from_workers: Iterable[str]) -> bytes:
        return generate_latest(self._registry) + generate_latest(_Merged(from_workers))


class _Merged(Collector):
    """Several workers' metrics, with each family named once."""

    def __init__(self, pages: Iterable[str]) -> None:
        self._pages = pages

    def collect(self) -> Iterator[Metric]:
        families: dict[str, Metric] = {}
        for page in self._pages:
            for family in text_string_to_metric_families(page):
                if families.setdefault(family.name, family) is not family:
                    families[family.name].samples += family.samples
        yield from families.values()
