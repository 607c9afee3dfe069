"""One model at its upstream: which dialect a call goes in, and with what body."""

import re
from enum import Flag, auto
from urllib.parse import quote

import msgspec

from outrider.engines.remote.dialects import anthropic, openai
from outrider.engines.remote.dialects.interface import Dialect, Prefill
from outrider.engines.remote.failure import Failure, Kind
from outrider.engines.remote.http.endpoint import WORKER, Endpoint
from outrider.engines.remote.http.response import Response
from outrider.engines.remote.reply import ModelReply, Reply
from outrider.engines.wire.apis.interface import Call
from outrider.engines.wire.chat import Json, present
from outrider.engines.wire.options import RemoteModel

_FEATURE_NAMES = {"json": "a JSON response format"}
_ANTHROPIC_MAX_TOKENS = 4096  # it insists on a limit
_SHORTEST_SECRET = 8
_PLAIN_KEYS = re.compile(r"version|beta|organization|project|content-type|user-agent|host", re.IGNORECASE)


class _Quirk(Flag):
    """What some servers refuse, though the client did not ask for it or the translation chose it."""

    NO_STREAM_OPTIONS = auto()
    NO_MAX_TOKENS = auto()
    NO_COMPLETIONS = auto()  # this one is not remembered, since a 404 may pass


class Provider:
    def __init__(self, name: str, options: RemoteModel, max_output: int | None, reply_limit: int) -> None:
        self.name = options.name or name
        self.features = options.abilities
        self._max_output = max_output
        self._reply_limit = reply_limit
        self._secrets = _secrets(options)
        self._quirks = _Quirk(0)
        if options.api == "anthropic":
            spoken = [anthropic.MESSAGES, anthropic.COUNT_TOKENS]
        else:
            spoken = (
                [openai.CHAT] if options is WORKER else [openai.CHAT, openai.COMPLETIONS, openai.EMBEDDINGS]
            )
            if "responses" in self.features:
                spoken.append(openai.RESPONSES)
        self._usual = spoken[0]
        self._spoken = {dialect.path: dialect for dialect in spoken}

    def speaks(self, call: Call) -> bool:
        return call.api.path in self._spoken

    def lacks(self, call: Call) -> list[str]:
        """What the call asks for that this model cannot take."""
        lacks = [_FEATURE_NAMES.get(feature, feature) for feature in sorted(call.needs - self.features)]
        return lacks if self.speaks(call) else lacks + call.lost + self._usual.cannot(call)

    def continues(self, call: Call) -> bool:
        return "prefill" in self.features and self._dialect(call).continues

    def wrap(self, response: Response) -> Reply:
        return Reply(response, self._reply_limit, self._redact)

    def _redact(self, data: bytes) -> bytes:
        for secret in self._secrets:
            data = data.replace(secret, b"[redacted]")
        return data

    async def open(
        self, endpoint: Endpoint, call: Call, extras: Json, prefill: Prefill | None = None
    ) -> ModelReply:
        """A reply that has a status of success. `extras` replace the request's fields, and None removes one.

        A refusal that shows a quirk is asked again at once. The quirk is remembered if that helps.
        """
        quirks = self._quirks
        while True:
            dialect = self._usual if _Quirk.NO_COMPLETIONS in quirks else self._dialect(call)
            fields = self._fields(dialect, call, extras, prefill, quirks)
            beta = "anthropic-beta" if dialect.anthropic else "openai-beta"
            headers = {"content-type": "application/json"} | present({beta: call.headers.get(beta)})
            response = await endpoint.send("POST", dialect.path, msgspec.json.encode(fields), headers)
            reply = ModelReply(response, self._reply_limit, self._redact, call, dialect)
            if response.status < 300:
                self._quirks |= quirks & ~_Quirk.NO_COMPLETIONS
                return reply
            with reply:
                failure = reply.failure(await reply.data())
            if (quirk := _quirk_shown(failure, dialect, call)) in quirks:
                raise failure
            quirks |= quirk

    def _dialect(self, call: Call) -> Dialect:
        return self._spoken.get(call.api.path, self._usual)

    def _fields(
        self, dialect: Dialect, call: Call, extras: Json, prefill: Prefill | None, quirks: _Quirk
    ) -> Json:
        fields, translated = dialect.request(call, prefill), call.api.path != dialect.path
        fields["model"] = self.name
        for key, value in extras.items():
            if value is None:
                fields.pop(key, None)
            else:
                fields[dialect.limit_key if key == "max_tokens" else key] = value
        if dialect is openai.CHAT and (
            prefill or (translated and "prefill" in self.features and call.ends_in_prefill)
        ):
            fields |= openai.CONTINUE
        if dialect is anthropic.MESSAGES and translated:
            thinking = call.chat.get("thinking", Json, {}).get("budget_tokens")
            roomy = _ANTHROPIC_MAX_TOKENS + (thinking if isinstance(thinking, int) else 0)
            fields.setdefault("max_tokens", self._max_output or roomy)
        if quirks and _Quirk.NO_STREAM_OPTIONS in quirks:
            fields.pop("stream_options", None)
        if (
            quirks
            and _Quirk.NO_MAX_TOKENS in quirks
            and "max_tokens" in fields
            and _limit_is_ours(dialect, call)
        ):
            fields["max_completion_tokens"] = fields.pop("max_tokens")
        return fields


def _quirk_shown(failure: Failure, dialect: Dialect, call: Call) -> _Quirk:
    if failure.status in (404, 405) and dialect is openai.COMPLETIONS and not call.lost:
        return _Quirk.NO_COMPLETIONS
    if failure.kind is not Kind.REFUSED:
        return _Quirk(0)
    if "'max_completion_tokens' instead" in failure.message and _limit_is_ours(dialect, call):
        return _Quirk.NO_MAX_TOKENS
    ours = call.stream and "stream_options" not in call.body.fields
    return _Quirk.NO_STREAM_OPTIONS if ours and "stream_options" in failure.message else _Quirk(0)


def _limit_is_ours(dialect: Dialect, call: Call) -> bool:
    return dialect is openai.CHAT and not (call.api.path == dialect.path and "max_tokens" in call.body.fields)


def _secrets(options: RemoteModel) -> list[bytes]:
    """Each as it is, and as an error might quote it in JSON or in a URL."""
    extras = [
        value for key, value in (options.headers | options.query).items() if not _PLAIN_KEYS.search(key)
    ]
    words = [word for value in [options.api_key or "", *extras] for word in value.split()]
    secrets = [word for word in words if len(word) >= _SHORTEST_SECRET]
    forms = {form for s in secrets for form in (s, quote(s, safe=""), s.replace("/", "\\/"))}
    return sorted((form.encode() for form in forms), key=len, reverse=True)
