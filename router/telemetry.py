"""The gateway's metrics, and its one log line a request. Neither holds a prompt's text."""

import asyncio
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from time import perf_counter

import structlog
from aiohttp import web
from prometheus_client import (
    CONTENT_TYPE_LATEST,
    CollectorRegistry,
    Counter,
    Histogram,
    disable_created_metrics,
    generate_latest,
)
from prometheus_client.core import Metric, Sample
from prometheus_client.parser import text_string_to_metric_families
from prometheus_client.registry import Collector

from outrider.engines.remote.failure import Failure
from outrider.engines.remote.http.endpoint import WORKER, Endpoint
from outrider.engines.wire.errors import ApiError
from outrider.engines.wire.exchange import Exchange
from outrider.router.dispatch.job import Job

log = structlog.get_logger()

_SECONDS = (0.005, 0.025, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 180, 600)
_SCRAPE_SECONDS = 3.0


class Telemetry:
    def __init__(self) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self._peers: list[Endpoint] = []
        self._registry = registry = CollectorRegistry()

        def counter(name: str, meaning: str, *labels: str) -> Counter:
            return Counter(f"outrider_{name}", meaning, ["model", *labels], registry=registry)

        seconds = Histogram(
            "outrider_request_seconds",
            "Time to the last byte.",
            ["model"],
            buckets=_SECONDS,
            registry=registry,
        )
        self._seconds = cache(seconds.labels)
        self._requests = cache(counter("requests", "Requests.", "status").labels)
        self._tokens = cache(counter("tokens", "Tokens that clients got answers for.", "kind").labels)
        self._failures = counter("failed_attempts", "Attempts that failed.", "kind").labels
        self._rescues = counter("rescues", "Streams that broke and were completed.").labels

    def add_up(self, sockets: Sequence[str]) -> None:
        """Those of the workers and of the gateway's other processes."""
        self._peers = [Endpoint("http://peer", WORKER, socket=socket) for socket in sockets]

    def record_stranger(self, exchange: Exchange, error: ApiError) -> None:
        self._requests("", error.status).inc()
        log.info(
            "request", id=exchange.id, status=error.status, error=error.code, caller=exchange.request.remote
        )

    def record(self, job: Job) -> None:
        seconds, exchange = perf_counter() - job.exchange.started, job.exchange
        self._requests(job.model, job.status).inc()
        self._seconds(job.model).observe(seconds)
        for model, kind in job.failures:
            self._failures(model, kind).inc()
        if job.rescued:
            self._rescues(job.model).inc()
        more: dict[str, object] = {"error": job.error} if job.status >= 400 else {}
        if usage := job.usage:
            for kind, count in (("input", usage.input), ("cached", usage.cached), ("output", usage.output)):
                more[f"{kind}_tokens"] = count
                if count > 0:
                    self._tokens(job.model, kind).inc(count)
        where = {
            "path": exchange.request.path[:100],
            "tenant": job.tenant.name,
            "model": job.model,
            "reason": exchange.headers.get("x-outrider-reason"),
        }
        log.info("request", id=exchange.id, status=job.status, **where, seconds=round(seconds, 4), **more)

    async def own_metrics(self, exchange: Exchange) -> web.Response:
        return exchange.reply(generate_latest(self._registry), content_type=CONTENT_TYPE_LATEST)

    async def everyones_metrics(self, exchange: Exchange) -> web.Response:
        pages = await asyncio.gather(*map(_scrape, self._peers))
        summed = _Summed([generate_latest(self._registry).decode(), *pages])
        return exchange.reply(generate_latest(summed), content_type=CONTENT_TYPE_LATEST)


async def _scrape(peer: Endpoint) -> str:
    """A peer that does not answer is starting, and has counted nothing yet."""
    try:
        async with asyncio.timeout(_SCRAPE_SECONDS):
            status, page = await peer.fetch("metrics")
    except (Failure, TimeoutError):
        return ""
    return page.decode() if status == 200 else ""


class _Summed(Collector):
    def __init__(self, pages: Iterable[str]) -> None:
        self._pages = pages

    def collect(self) -> Iterator[Metric]:
        families: dict[str, tuple[Metric, dict[object, Sample]]] = {}
        for page in self._pages:
            for family in text_string_to_metric_families(page):
                _, samples = families.setdefault(family.name, (family, {}))
                for sample in family.samples:
                    earlier = samples.get(key := (sample.name, *sample.labels.items()))
                    samples[key] = sample._replace(value=sample.value + (earlier.value if earlier else 0))
        for family, samples in families.values():
            family.samples = list(samples.values())
            yield family
