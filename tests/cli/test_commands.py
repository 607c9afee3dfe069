import json

import pytest

from tests.support.processes import run

CONFIG = """
[models.small]
path = "owner/small"
[models.large]
path = "owner/large"
[routes.auto]
models = ["small", "large"]
policy = "router.py"
"""


@pytest.fixture
def with_policy(tmp_path):
    def write(source):
        (tmp_path / "outrider.toml").write_text(CONFIG)
        (tmp_path / "router.py").write_text(source)
        return tmp_path / "outrider.toml"

    return write


def test_check_accepts_a_good_file(with_policy):
    done = run("check", "-c", with_policy("def route(request): return 'small'"))
    assert (done.returncode, "is valid" in done.stdout) == (0, True)


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("\ndef route(:", "router.py, line 2: SyntaxError"),
        ("import nothing_like_this", "line 1: ModuleNotFoundError"),
        ("def route(): pass", "must define a function route(request)"),
    ],
)
def test_check_exits_with_2_on_a_broken_policy(with_policy, source, cause):
    done = run("check", "-c", with_policy(source))
    assert (done.returncode, "routes.auto.policy" in done.stderr, cause in done.stderr) == (2, True, True)


def test_route_explains_one_prompt():
    assert run("route", "Prove that 7 is prime.").stdout.split()[:3] == ["model:", "large", "difficulty:"]


def test_route_prints_a_line_for_each_row_and_nothing_else(with_policy, tmp_path):
    file = with_policy("def route(r):\n    print('noise')\n    return 'large' if 'b' in r.text else 'small'")
    rows = '\ufeff{"prompt": "a\u2028"}\r\n\r\n{"id": 2, "messages": [{"role": "user", "content": "b"}]}'
    (tmp_path / "rows.jsonl").write_text(rows, newline="")
    decisions = map(
        json.loads, run("route", "-c", file, "--jsonl", tmp_path / "rows.jsonl").stdout.splitlines()
    )
    assert [(d["model"], *d) for d in decisions] == [
        (m, "model", "difficulty", "reason") for m in ("small", "large")
    ]


@pytest.mark.parametrize(
    "row", ["{", "[]", '{"text": "a"}', '{"prompt": 1}', '{"messages": [{"role": "User", "content": "a"}]}']
)
def test_route_names_the_line_of_a_bad_row(tmp_path, row):
    (tmp_path / "rows.jsonl").write_text(f'{{"prompt": "a"}}\n{row}\n')
    done = run("route", "--jsonl", tmp_path / "rows.jsonl")
    assert (done.returncode, "rows.jsonl, line 2" in done.stderr, done.stdout) == (2, True, "")
