"""The gateway's own cost, on one core, beside a bare proxy and any peers. It needs Linux.

It starts the mock upstream at http://127.0.0.1:9100/v1, the bare proxy, and Outrider with a key, all
quotas, the ledger, routing, metrics and logs on. Start each peer yourself, under `taskset -c 0`, with that
upstream behind the model name "auto". The mock and the load share core 1.
"""

import argparse
import asyncio
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

import psutil
import uvloop
from load import Target, drive, hold_streams
from upstream import EVENTS

HERE = Path(__file__).parent
MOCK, BARE, OUTRIDER, VARIANTS = 9100, 9101, 9102, 9110
UPSTREAM = f"http://127.0.0.1:{MOCK}/v1"


def start(stack: ExitStack, core: int, port: int, *command: object) -> tuple[psutil.Process, float]:
    """The process, and the seconds until it answered a request."""
    log, began = stack.enter_context(tempfile.TemporaryFile()), time.perf_counter()  # noqa: SIM115
    process = subprocess.Popen(["taskset", "-c", str(core), *map(str, command)], stdout=log, stderr=log)
    stack.callback(process.wait)
    stack.callback(process.terminate)
    while process.poll() is None:
        try:
            uvloop.run(drive(Target(f"http://127.0.0.1:{port}/v1", tenants=1), "Answer", 1000, 1, 0.001))
            return psutil.Process(process.pid), time.perf_counter() - began
        except OSError:
            time.sleep(0.01)
    sys.exit(f"{command} did not start")


def start_outrider(
    stack: ExitStack, port: int, state: str = "state.db", tenants: int = 1
) -> tuple[psutil.Process, float]:
    file = Path(stack.enter_context(tempfile.TemporaryDirectory()), "outrider.toml")
    model = f'url = "{UPSTREAM}"\nprice = {{ input = 0.1, output = 0.4 }}\nmax_output = 1000'
    quota = "rpm = 10_000_000\ntpm = 10_000_000_000\nconcurrency = 10_000\nbudget = { amount = 1e6 }"
    tables = [f'[server]\nstate = "{state}"', f"[models.small]\n{model}", f"[models.large]\n{model}"]
    tables += ['[routes.auto]\nmodels = ["small", "large"]']
    file.write_text(
        "\n".join(tables + [f'[tenants.t{n}]\nkeys = ["key-{n}"]\n{quota}' for n in range(tenants)])
    )
    return start(
        stack, 0, port, Path(sys.executable).with_name("outrider"), "serve", "-c", file, "--port", port
    )


def measure(
    target: Target, load: tuple[str, int, int], seconds: float, figure: Callable[..., float]
) -> float:
    try:
        return figure(*uvloop.run(drive(target, *load, seconds)))
    except RuntimeError as error:
        print(f"{target.url} failed: {str(error)[-100:]}", file=sys.stderr)
        return float("nan")


def compare(targets: dict[str, Target], seconds: float, repeats: int) -> None:
    measures: dict[str, tuple[tuple[str, int, int], Callable[[float, list[float]], float]]] = {
        "1 kB, requests/s": (("Answer", 1000, 32), lambda rate, _: rate),
        "1 kB, median ms at one connection": (
            ("Answer", 1000, 1),
            lambda _, times: 1000 * statistics.median(times),
        ),
        "100 kB, requests/s": (("Answer", 100_000, 32), lambda rate, _: rate),
        "streamed events/s": (("Stream", 1000, 32), lambda rate, _: rate * EVENTS),
    }
    print(f"| | {' | '.join(targets)} |\n|---|{'---|' * len(targets)}")
    for title, (load, figure) in measures.items():
        rounds = [[measure(t, load, seconds, figure) for t in targets.values()] for _ in range(repeats + 1)]
        rounds = rounds[1:]  # the first warms up
        figures = [statistics.median(r[n] for r in rounds) for n in range(len(targets))]
        ratios = [statistics.median(r[0] / r[n] for r in rounds) for n in range(len(targets))]
        cells = [f"{figure:.6g} ({ratio:.2f}×)" for figure, ratio in zip(figures, ratios, strict=True)]
        print(f"| {title} | {' | '.join(cells)} |", flush=True)
    print("\nIn brackets: Outrider's figure over that one.")


async def churn(target: Target, gateway: psutil.Process, streams: int) -> None:
    """Opens many streams at once and abandons them, five times over."""
    for wave in range(1, 6):
        writers = await hold_streams(target, streams)
        await asyncio.sleep(2)
        during = f"{gateway.memory_info().rss / 1e6:.0f} MB and {gateway.num_fds()} files with {streams} open"
        for writer in writers:
            writer.transport.abort()
        began = time.perf_counter()
        while gateway.num_fds() > 100:
            await asyncio.sleep(0.01)
        print(f"wave {wave}: {during}; all closed {time.perf_counter() - began:.2f} s after the clients left")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peers", nargs="*", metavar="NAME=URL[,HEADER:VALUE…]")
    parser.add_argument("--seconds", type=float, default=3)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--streams", type=int, default=2000)
    parser.add_argument("--redis", metavar="URL", help="also run Outrider with its state there")
    parser.add_argument("--tenants", type=int, help="also run Outrider with this many")
    options = parser.parse_args()
    targets = {
        "Outrider": Target(f"http://127.0.0.1:{OUTRIDER}/v1", tenants=1),
        "bare": Target(f"http://127.0.0.1:{BARE}/v1"),
    }
    variants = {"on Redis": (options.redis, 1, 1)} if options.redis else {}
    if many := options.tenants:
        variants |= {
            f"{many} tenants, one calls": ("state.db", many, 1),
            "all call": ("state.db", many, many),
        }
    for peer in options.peers:
        name, (url, *headers) = peer.split("=")[0], peer.split("=", 1)[1].split(",")
        targets[name] = Target(url, dict(header.split(":", 1) for header in headers))
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    os.sched_setaffinity(0, {1})
    with ExitStack() as stack:
        start(stack, 1, MOCK, sys.executable, HERE / "upstream.py", MOCK)
        start(stack, 0, BARE, sys.executable, HERE / "bare.py", BARE, UPSTREAM)
        gateway, seconds = start_outrider(stack, OUTRIDER)
        print(f"Outrider answered {seconds:.2f} s after it was started\n")
        for port, (name, (state, tenants, active)) in enumerate(variants.items(), VARIANTS):
            targets[name] = Target(f"http://127.0.0.1:{port}/v1", tenants=active)
            start_outrider(stack, port, state, tenants)
        compare(targets, options.seconds, options.repeats)
        uvloop.run(churn(targets["Outrider"], gateway, options.streams))


if __name__ == "__main__":
    main()
