"""Configuration files, from Python data."""

import json

from tests.support.upstream import Upstream


def toml(value):
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{json.dumps(key)} = {toml(item)}" for key, item in value.items()) + " }"
    if isinstance(value, list):
        return "[" + ", ".join(map(toml, value)) + "]"
    return json.dumps(value.url if isinstance(value, Upstream) else value)


def write_config(file, document):
    file.write_text("\n".join(f"{key} = {toml(value)}" for key, value in document.items()))
