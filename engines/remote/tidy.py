"""Evens out how servers stream, where an SDK would add the pieces up wrongly.

It concatenates every string, so a role, an id or a name that comes twice would be doubled.
"""

from outrider.engines.wire.chat import TEXT_FIELDS, Chunk, Json

_KNOWN = {"role", "tool_calls", *TEXT_FIELDS}


class Tidy:
    def __init__(self) -> None:
        self.finished: set[int] = set()  # choices
        self._roles: set[int] = set()
        self._calls: dict[int, dict[int, Json]] = {}  # the id and name of each choice's calls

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
                    if any([self._tidy_call(self._calls.setdefault(number, {}), call) for call in value]):  # noqa: C419
                        chunk.native = None
                elif field not in _KNOWN or not isinstance(value, str):
                    chunk.opaque = True
        chunk.substantive |= chunk.opaque

    def _tidy_call(self, calls: dict[int, Json], call: Json) -> bool:
        """True if it had to be edited."""
        function, edited = call.get("function") or {}, False
        if call.get("index") is None:  # then a new id begins a call, and anything else goes on with one
            same = (index for index, known in calls.items() if known["id"] == call.get("id"))
            call["index"] = next(same, len(calls)) if call.get("id") else max(0, len(calls) - 1)
            edited = True
        known = calls.setdefault(call["index"], {"id": "", "name": ""})
        if known["id"] and call.get("id"):
            del call["id"]
            edited = True
        if known["name"] and function.get("name") == known["name"]:
            del function["name"]
            edited = True
        known["id"] += call.get("id") or ""
        known["name"] += function.get("name") or ""
        return edited
