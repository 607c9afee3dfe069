"""The engines' counters as Prometheus metrics, read when they are scraped."""

from collections.abc import Callable, Iterator, Mapping

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from outrider.engines.local.engine import Engine
from outrider.engines.local.loading import Served

_METRICS: dict[str, tuple[str, Callable[[Engine], int]]] = {
    "draft_tokens_total": ("Guesses checked, from any proposer.", lambda e: e.counters.guessed_tokens),
    "draft_accepted_tokens_total": ("Guesses that were right.", lambda e: e.counters.accepted_tokens),
    "engine_prompt_tokens_total": ("Prompt tokens, cached ones too.", lambda e: e.counters.prompt_tokens),
    "engine_cached_tokens_total": (
        "Prompt tokens from the prefix cache.",
        lambda e: e.counters.cached_tokens,
    ),
    "engine_generated_tokens_total": ("Tokens generated.", lambda e: e.counters.generated_tokens),
    "engine_preemptions_total": ("Requests put back for lack of blocks.", lambda e: e.scheduler.preemptions),
    "engine_requests_running": ("Requests in the running batch.", lambda e: len(e.scheduler.running)),
    "engine_requests_waiting": ("Requests in the queue.", lambda e: len(e.scheduler.waiting)),
    "kv_blocks_used": ("KV blocks held by running requests.", lambda e: e.cache.pool.used),
    "kv_blocks_capacity": ("The most KV blocks that the model may hold.", lambda e: e.cache.pool.capacity),
}


class EngineMetrics(Collector):
    def __init__(self, models: Mapping[str, Served]) -> None:
        self._models = models

    def collect(self) -> Iterator[Metric]:
        for name, (meaning, read) in _METRICS.items():
            kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
            family = kind(f"outrider_{name}", meaning, labels=["model"])
            for model, served in self._models.items():
                family.add_metric([model], read(served.engine))
            yield family
