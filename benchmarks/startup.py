"""How soon `outrider serve` is ready, and its resident memory. Arguments are passed on to it."""

import json
import re
import subprocess
import sys
import time
import urllib.request
from pathlib import Path

import psutil


def resident(process: psutil.Process) -> str:
    return f"{sum(each.memory_info().rss for each in [process, *process.children(True)]) / 1e9:.2f} GB"


def main() -> None:
    command = [Path(sys.executable).with_name("outrider"), "serve", "--port", "0", *sys.argv[1:]]
    started = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            urls = (found[1] for line in server.stdout if (found := re.search(r"ready at (\S+)", line)))
            url = next(urls, None) or sys.exit(__doc__)
            process = psutil.Process(server.pid)
            print(f"ready in {time.perf_counter() - started:.1f} s, with {resident(process)} resident")
            for model in ("small", "large"):
                body = {"model": model, "messages": [{"role": "user", "content": "Hello!"}], "max_tokens": 32}
                urllib.request.urlopen(f"{url}/chat/completions", json.dumps(body).encode()).close()
            print(f"after an answer from each model: {resident(process)}, the KV blocks in use included")
        finally:
            server.terminate()


if __name__ == "__main__":
    main()
