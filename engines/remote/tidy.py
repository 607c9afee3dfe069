"""Evens out how servers stream, where an SDK would add the pieces up wrongly.

It concatenates every string, so a role, an id or a name that comes twice would be doubled.
"""

from collections import defaultdict

import msgspec

from outrider.engines.wire.chat import TEXT_FIELDS, Chunk, Json

_KNOWN = {"role", "tool_calls", *TEXT_FIELDS}


class Tidy:
    def __init__(self) -> None:
        self.finished: set[int] = set()  # choices
        self._roles: set[int] = set()
        self._calls: defaultdict[int, _Calls] = defaultdict(_Calls)

    def __call__(self, chunk: Chunk) -> None:
        """Also marks the chunk substantive or opaque."""
        for choice in chunk.choices:
            delta, number = choice.get("delta"), choice.get("index", 0)
            if delta is None:
                delta = choice["delta"] = {}
            if choice.get("finish_reason"):
                self.finished.add(number)
                chunk.substantive = True
            for field, value in list(delta.items()):
                if not value:
                    continue
                if field == "role":
                    if number in self._roles:
                        del delta["role"]
                        chunk.native = None
                    self._roles.add(number)
                    continue
                chunk.substantive = True
                if field == "tool_calls":
                    if any(list(map(self._calls[number].tidy, value))):
                        chunk.native = None
                elif field not in _KNOWN or not isinstance(value, str):
                    chunk.opaque = True
        chunk.substantive |= chunk.opaque


class _Calls:
    """One choice's tool calls. Some servers give them no index, and some give them all the same one."""

    def __init__(self) -> None:
        self._names: dict[int, str] = {}
        self._by_id: dict[str, int] = {}
        self._by_given_index: dict[int | None, int] = {}

    def tidy(self, call: Json) -> bool:
        """True if it had to be edited."""
        before, function, given = dict(call), call.get("function") or {}, call.get("index")
        if call.get("id") in self._by_id and (given is None or given in self._by_given_index):
            self._by_given_index[given] = self._by_id[call.pop("id")]
        elif given not in self._by_given_index or (call.get("id") and function.get("name")):
            self._by_given_index[given] = self._by_id[call.get("id") or "?"] = len(self._names)
        elif call.get("id"):
            del call["id"]
        index = call["index"] = self._by_given_index[given]
        name = self._names.setdefault(index, "")
        if name and function.get("name") == name:
            function = call["function"] = {key: value for key, value in function.items() if key != "name"}
        if isinstance(function.get("arguments"), dict | list):
            call["function"] = function | {"arguments": msgspec.json.encode(function["arguments"]).decode()}
        self._names[index] += function.get("name") or ""
        return call != before
