import codecs
import threading

import pytest

from tests.support.config import write_config
from tests.support.processes import CHAT, bearer, chat, eventually
from tests.support.upstream import completion, stream


def change(gateway, **sections):
    write_config(gateway.file, gateway.document | sections)


class Traffic(threading.Thread):
    def __init__(self, gateway, request, headers=None):
        super().__init__()
        self.call, self.statuses, self.running = lambda: gateway.call(CHAT, request, headers), set(), True

    def run(self):
        while self.running:
            self.statuses.add(self.call().status)

    def __enter__(self):
        self.start()

    def __exit__(self, *error):
        self.running = False
        self.join()
        assert self.statuses == {200}


@pytest.mark.parametrize("processes", [1, 2])
def test_a_change_takes_effect_and_drops_no_request(upstream, serve, processes):
    old, new = upstream(stream("One", 1.5, " two"), completion()), upstream(completion())
    gateway = serve(server={"processes": processes}, tenants={"acme": {"keys": ["stays", "goes"]}}, a=old)
    running = gateway.openai.with_options(api_key="goes").chat.completions.create(
        **chat(model="a"), stream=True
    )
    with Traffic(gateway, chat(model="a"), bearer("stays")):
        change(gateway, tenants={"acme": {"keys": ["stays"]}}, models={"a": {"url": new}})
        eventually(
            lambda: all(gateway.call("/v1/models", None, bearer("goes")).status == 401 for _ in range(20))
        )
        eventually(lambda: new.calls)
    assert "".join(each.choices[0].delta.content or "" for each in running) == "One two"
    eventually(lambda: gateway.output.count('"outcome":"applied"') == 1)
    change(gateway, tenants={})
    eventually(lambda: "lost all its tenants" in gateway.output)
    assert gateway.call("/v1/models").status == 401


def test_a_policy_file_is_reloaded_and_a_bad_change_leaves_the_old_one_serving(upstream, serve, tmp_path):
    (policy := tmp_path / "p.py").write_text("def route(r): return 'a'")
    server = upstream(completion())
    gateway = serve(routes={"auto": {"models": ["a", "b"], "policy": "p.py"}}, a=server, b=server)

    def chosen():
        return gateway.call(CHAT, chat(model="auto")).headers["x-outrider-model"]

    spoilers = {
        "SyntaxError": lambda: policy.write_text("def route(:"),
        "not valid TOML": lambda: gateway.file.write_text("[oops"),
        "takes a restart": lambda: change(gateway, server={"port": 1}),
    }
    for cause, spoil in spoilers.items():
        spoil()
        eventually(lambda cause=cause: cause in gateway.output)
        assert (chosen(), gateway.call("/admin/reload", b"").status) == ("a", 422)
    change(gateway)
    policy.write_text("def route(r): return 'b'")
    eventually(lambda: chosen() == "b")

    version = gateway.call("/admin/reload", b"").json["version"]
    for file in (policy, gateway.file):
        file.write_bytes(codecs.BOM_UTF8 + file.read_bytes().replace(b"\n", b"\r\n"))
    assert gateway.call("/admin/reload", b"").json["version"] == version


def test_a_local_model_is_replaced_once_the_new_one_has_loaded(serve, tiny, endless):
    gateway = serve(a={"path": tiny})
    (first,) = gateway.children
    with Traffic(gateway, chat(model="a", max_tokens=2)):
        change(gateway, models={"a": {"path": tiny, "device": "cuda:9"}})
        eventually(lambda: "cuda:9 is not available" in gateway.output)
        change(gateway, models={"a": {"path": endless}})
        eventually(lambda: gateway.call("/v1/models/a").json["context"] > 512)
        eventually(lambda: not first.is_running())
    assert len(gateway.children) == 1
