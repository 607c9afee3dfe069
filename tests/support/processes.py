"""The real `outrider` command, as a process."""

import http.client
import json
import re
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from types import SimpleNamespace

import anthropic
import openai
import psutil
from openai.lib.streaming.chat import ChatCompletionStreamState
from prometheus_client.parser import text_string_to_metric_families

CHAT = "/v1/chat/completions"
OUTRIDER = str(Path(sys.executable).with_name("outrider"))


def run(*arguments, **options):
    command = [OUTRIDER, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=120, **options)


def eventually(condition, seconds=90):
    """Waits for something that must happen. The limit is only there to end a test that has failed."""
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)
    return result


class Reply:
    def __init__(self, response):
        self.status, self.headers, self.data = response.status, response.headers, response.read()

    @property
    def json(self):
        return json.loads(self.data)


class Server:
    def __init__(self, *arguments, **options):
        self._folder = tempfile.TemporaryDirectory()
        self._output = Path(self._folder.name, "output")
        with self._output.open("w") as output:
            command = [OUTRIDER, *map(str, arguments), "--port", "0"]
            self.process = subprocess.Popen(command, stdout=output, stderr=output, **options)

    def __enter__(self):
        def ready():
            assert self.process.poll() is None, self.output
            return re.search(r"ready at (https?://[\d.]+:(\d+))", self.output)

        try:
            found = eventually(ready)
        except BaseException:
            self.__exit__()
            raise
        self.url, self.port = found[1], int(found[2])
        self.openai = openai.OpenAI(base_url=f"{self.url}/v1", api_key="the-client's-key", max_retries=0)
        self.anthropic = anthropic.Anthropic(base_url=self.url, api_key="the-client's-key", max_retries=0)
        return self

    def __exit__(self, *error):
        self.process.kill()
        self.process.wait()
        self._folder.cleanup()

    @property
    def output(self):
        return self._output.read_text()

    @property
    def children(self):
        return psutil.Process(self.process.pid).children(recursive=True)

    def open(self, path, body=None, headers=None):
        """Sends a request, and returns the connection with the reply unread."""
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=120)
        data = json.dumps(body).encode() if isinstance(body, dict) else body
        kind = {} if body is None else {"content-type": "application/json"}
        connection.request("GET" if body is None else "POST", path, data, kind | (headers or {}))
        return connection

    def call(self, *request, **options):
        connection = self.open(*request, **options)
        try:
            return Reply(connection.getresponse())
        finally:
            connection.close()

    def streamed(self, model="a", **options):
        """A streamed chat completion as the SDK adds it up, with `chunks` and `text` added."""
        state, chunks = ChatCompletionStreamState(), []
        for chunk in self.openai.chat.completions.create(**chat(model=model, **options), stream=True):
            state.handle_chunk(chunk)
            chunks.append(chunk)
        whole = state.current_completion_snapshot
        message = whole.choices[0].message
        return SimpleNamespace(chunks=chunks, message=message, text=message.content, usage=whole.usage)

    def ledger(self):
        """The report's rows, by tenant and model."""
        return {
            (row["tenant"], row["model"]): row
            for row in json.loads(run("report", "-c", self.file, "--json").stdout)
        }

    def metric(self, name, **labels):
        families = text_string_to_metric_families(self.call("/metrics", None, bearer("admin")).data.decode())
        samples = [sample for family in families for sample in family.samples if sample.name == name]
        return sum(sample.value for sample in samples if labels.items() <= sample.labels.items())


class RedisServer:
    def __init__(self, folder):
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        program = shutil.which("redis-server") or shutil.which("valkey-server")
        assert program, "these tests need redis-server, which `make test` installs"
        flags = ["--port", str(self.port), "--bind", "127.0.0.1", "--save", "", "--dir", str(folder)]
        self.process = subprocess.Popen([program, *flags], stdout=subprocess.DEVNULL)
        self.url = f"redis://127.0.0.1:{self.port}"

    def __enter__(self):
        eventually(lambda: is_listening(self.port))
        return self

    def __exit__(self, *error):
        self.process.kill()
        self.process.wait()


def is_listening(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


def bearer(key):
    return {"authorization": f"Bearer {key}"}


def chat(text="Hello", model="any", **options):
    return {"model": model, "messages": [{"role": "user", "content": text}], **options}
