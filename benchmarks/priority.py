"""An interactive tenant's first token, on an idle local model and while another floods it with batch work."""

import argparse
import asyncio
import random
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import aiohttp

WORDS = (
    "harbour",
    "winter",
    "council",
    "repair",
    "ferry",
    "budget",
    "storm",
    "vote",
    "the",
    "and",
    "of",
    "a",
)
CONFIG = """
[server]
log_level = "error"
[models.local]
path = "{model}"
{draft}
[tenants.flood]
keys = ["flood"]
priority = "batch"
[tenants.person]
keys = ["person"]
"""


async def ask(session: aiohttp.ClientSession, key: str, words: int, max_tokens: int) -> float:
    """Seconds to the first token of a prompt that no cache has seen."""
    text = "Write a story with: " + " ".join(random.choices(WORDS, k=words))
    body = {"model": "local", "messages": [{"role": "user", "content": text}], "max_tokens": max_tokens}
    started, more = time.perf_counter(), {"stream": True, "cache_salt": str(random.random())}
    async with session.post("/v1/chat/completions", json=body | more, headers={"x-api-key": key}) as reply:
        reply.raise_for_status()
        await reply.content.readany()
        seconds = time.perf_counter() - started
        await reply.read()
    return seconds


async def probe(session: aiohttp.ClientSession, count: int) -> list[float]:
    times = []
    for _ in range(count):
        await asyncio.sleep(random.uniform(0.2, 0.5))
        times.append(await ask(session, "person", 8, 2))
    return times


async def flood(session: aiohttp.ClientSession) -> None:
    while True:
        await ask(session, "flood", random.choice((10, 100, 600)), 128)


async def measure(url: str, streams: int) -> None:
    idle, busy = [], []
    unlimited = aiohttp.TCPConnector(limit=0)
    async with aiohttp.ClientSession(url, connector=unlimited) as session:
        for _ in range(3):
            idle += await probe(session, 6)
            floods = [asyncio.create_task(flood(session)) for _ in range(streams)]
            await asyncio.sleep(3)
            busy += await probe(session, 10)
            for task in floods:
                task.cancel()
            await asyncio.sleep(1)
    usual = statistics.median(idle)
    print(f"idle: {usual * 1000:.0f} ms. Under {streams} batch streams: ", end="")
    print(f"median {statistics.median(busy) / usual:.2f}×, worst of {len(busy)} {max(busy) / usual:.2f}×")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-1.7B-Instruct")
    parser.add_argument("--draft", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="empty for none")
    parser.add_argument("--streams", type=int, default=100)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        draft = options.draft and f'draft = "{options.draft}"'
        (file := Path(folder, "outrider.toml")).write_text(CONFIG.format(model=options.model, draft=draft))
        command = [Path(sys.executable).with_name("outrider"), "serve", "-c", file, "--port", "0"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
            try:
                url = next(found[1] for line in server.stdout if (found := re.search(r"at (\S+)/v1", line)))
                asyncio.run(measure(url, options.streams))
            finally:
                server.terminate()


if __name__ == "__main__":
    main()
