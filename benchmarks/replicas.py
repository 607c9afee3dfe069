"""Replays a trace over simulated replicas: prefix hits and load spread, for each way of picking one.

A trace has a JSON line for each request, with `timestamp` in milliseconds, `output_length`, and
`hash_ids`, one for each block of 512 tokens. Mooncake publishes such traces.
"""

import argparse
import heapq
import json
import statistics
from collections import OrderedDict
from collections.abc import Callable
from itertools import cycle, takewhile
from pathlib import Path

from outrider.router.models.affinity import Affinity

BLOCK_BYTES = 2048  # 512 tokens of text
SECONDS_A_BLOCK = 0.05
SECONDS_A_TOKEN = 0.03


def replay(
    trace: list[dict], names: list[str], blocks: int, pick: Callable[[bytes, dict[str, int]], str]
) -> str:
    caches = {name: OrderedDict() for name in names}
    loads, served, endings, spreads, hits = dict.fromkeys(names, 0), dict.fromkeys(names, 0), [], [], 0
    for request in trace:
        now, ids = request["timestamp"] / 1000, request["hash_ids"]
        while endings and endings[0][0] <= now:
            loads[heapq.heappop(endings)[1]] -= 1
        name = pick(b"".join(b"%15d," % block * (BLOCK_BYTES // 16) for block in ids), loads)
        cache = caches[name]
        hits += (hit := len(list(takewhile(cache.__contains__, ids))))
        for block in reversed(ids):
            cache[block] = None
            cache.move_to_end(block)
        while len(cache) > blocks:
            cache.popitem(last=False)
        seconds = (len(ids) - hit) * SECONDS_A_BLOCK + request["output_length"] * SECONDS_A_TOKEN
        heapq.heappush(endings, (now + seconds, name))
        loads[name] += 1
        served[name] += 1
        spreads.append(max(loads.values()) / statistics.mean(loads.values()))
    rate, busiest = (
        hits / sum(len(each["hash_ids"]) for each in trace),
        max(served.values()) / statistics.mean(served.values()),
    )
    return f"{rate:.1%} | {busiest:.2f}× | {statistics.mean(spreads):.2f}×"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trace", type=Path)
    parser.add_argument("--replicas", type=int, default=4)
    parser.add_argument("--blocks", type=int, default=10**9, help="that each replica's cache holds")
    options = parser.parse_args()
    trace = [json.loads(line) for line in options.trace.read_bytes().splitlines()]
    names = [f"replica-{n}" for n in range(options.replicas)]
    turns = cycle(names)
    print("| | Prefix hits | Most requests, over the mean | Most open at once, over the mean |")
    print("|---|---|---|---|")
    print(f"| Outrider | {replay(trace, names, options.blocks, Affinity().pick)} |")
    print(f"| Round-robin | {replay(trace, names, options.blocks, lambda *_: next(turns))} |")
    print(f"| One cache | {replay(trace, ['all'], options.blocks * len(names), lambda *_: 'all')} |")


if __name__ == "__main__":
    main()
