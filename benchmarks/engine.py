"""One stream's speed through HTTP, for any OpenAI-compatible servers side by side.

    python benchmarks/engine.py outrider=http://127.0.0.1:8001/v1 llama.cpp=http://127.0.0.1:8002/v1

The servers take turns prompt by prompt, so that a noisy minute hits all alike. Ratios are the first
server's speed over each other's, as the median of the repeats. Tokens are counted here, from the text,
since not every server reports usage on a stream.
"""

import argparse
import json
import random
import statistics
import time
import urllib.request
from collections import defaultdict
from dataclasses import dataclass
from itertools import zip_longest
from pathlib import Path

from outrider.engines.local.models.checkpoint import Checkpoint
from outrider.engines.local.text.template import ChatTemplate
from outrider.engines.local.text.tokenizer import Tokenizer

SETTLE_SECONDS = 0.3  # lets the last server's spinning threads go to sleep


@dataclass
class Timing:
    prompt_tokens: int
    first_token: float  # seconds
    later_tokens: int
    later_seconds: float


class Client:
    def __init__(self, model: str) -> None:
        checkpoint = Checkpoint(model)
        self.model, self.tokenizer, self.template = model, Tokenizer(checkpoint), ChatTemplate(checkpoint)

    def time(self, url: str, system: str, prompt: str, max_tokens: int) -> Timing:
        messages = [{"role": "system", "content": system}, {"role": "user", "content": prompt}]
        body = {"model": self.model, "messages": messages, "temperature": 0, "max_tokens": max_tokens}
        data, headers = json.dumps(body | {"stream": True}).encode(), {"content-type": "application/json"}
        time.sleep(SETTLE_SECONDS)
        started, times, texts = time.perf_counter(), [], []
        with urllib.request.urlopen(
            urllib.request.Request(f"{url}/chat/completions", data, headers)
        ) as reply:
            for chunk in (json.loads(line[6:]) for line in reply if line.startswith(b"data: {")):
                if text := chunk["choices"][0]["delta"].get("content"):
                    times.append(time.perf_counter())
                    texts.append(text)
        later = self.count("".join(texts)) - self.count(texts[0])
        return Timing(
            self.count(self.template.render(messages)), times[0] - started, later, times[-1] - times[0]
        )

    def count(self, text: str) -> int:
        return len(self.tokenizer.encode(text))


def cold_system_prompt() -> str:
    """It differs within its first few tokens, so that no server's prefix cache helps."""
    return f"Ticket {random.randrange(10**5):05}. You are a helpful assistant."


def read_prompts(path: Path, count: int) -> list[dict[str, str]]:
    """The first rows of each category in turn."""
    categories = defaultdict(list)
    for line in path.read_bytes().splitlines():
        row = json.loads(line)
        categories[row["category"]].append(row)
    return [row for turn in zip_longest(*categories.values()) for row in turn if row][:count]


def decode_speed(timings: list[Timing]) -> float:
    return sum(t.later_tokens for t in timings) / sum(t.later_seconds for t in timings)


def prefill_speed(timings: list[Timing]) -> float:
    return sum(t.prompt_tokens for t in timings) / sum(t.first_token for t in timings)


def report(title: str, speeds: dict[str, list[float]]) -> None:
    print(f"\n| {title} | tokens/s | first server's ratio | its range |\n|---|---|---|---|")
    ours = next(iter(speeds.values()))
    for name, theirs in speeds.items():
        ratios = [a / b for a, b in zip(ours, theirs, strict=True)]
        spread = f"{min(ratios):.2f} to {max(ratios):.2f}"
        print(f"| {name} | {statistics.median(theirs):.1f} | {statistics.median(ratios):.2f}× | {spread} |")


def report_cached_prefix(client: Client, url: str, text: str, repeats: int) -> None:
    prefix = client.tokenizer.decode((client.tokenizer.encode(text) * 1000)[:1000])
    pairs = []
    for _ in range(repeats):
        system = f"{cold_system_prompt()} {prefix}"
        questions = ("What is this text about?", "Name one thing that it mentions.")
        pairs.append([client.time(url, system, question, 2).first_token for question in questions])
    cold, warm = (statistics.median(times) for times in zip(*pairs, strict=True))
    ratio = statistics.median(cold / warm for cold, warm in pairs)
    print(f"\nFirst token after a 1,000-token prefix: {cold:.2f} s cold, {warm:.3f} s cached, {ratio:.1f}×")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("servers", nargs="+", metavar="NAME=URL")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-1.7B-Instruct", help="its tokenizer counts")
    parser.add_argument("--prompts", type=Path, default=Path(__file__).with_name("prompts.jsonl"))
    parser.add_argument("--count", type=int, default=12)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--max-tokens", type=int, default=96)
    options = parser.parse_args()
    servers = dict(server.split("=", 1) for server in options.servers)
    client, rows = Client(options.model), read_prompts(options.prompts, options.count)

    for url in servers.values():
        client.time(url, cold_system_prompt(), "Count to ten.", 8)  # to warm up
    runs = {name: [[] for _ in range(options.repeats)] for name in servers}
    for repeat in range(options.repeats):
        for row in rows:
            system = cold_system_prompt()
            for name in random.sample(list(servers), len(servers)):
                runs[name][repeat].append(
                    client.time(servers[name], system, row["prompt"], options.max_tokens)
                )

    report("Decode", {name: list(map(decode_speed, repeats)) for name, repeats in runs.items()})
    report("Prefill", {name: list(map(prefill_speed, repeats)) for name, repeats in runs.items()})
    print(f"\n| Decode by category | {' | '.join(servers)} |\n|---|{'---|' * len(servers)}")
    for category in dict.fromkeys(row["category"] for row in rows):
        chosen = [n for n, row in enumerate(rows) if row["category"] == category]
        speeds = [decode_speed([run[n] for run in repeats for n in chosen]) for repeats in runs.values()]
        print(f"| {category} | {' | '.join(f'{speed:.1f}' for speed in speeds)} |")
    text = " ".join(row["prompt"] for row in rows)
    report_cached_prefix(client, next(iter(servers.values())), text, options.repeats)


if __name__ == "__main__":
    main()
