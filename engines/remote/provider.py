"""One model at its upstream: which dialect a call goes in, and with what body."""

import re
from urllib.parse import quote

import msgspec

from outrider.engines.remote.dialects import anthropic, openai
from outrider.engines.remote.dialects.interface import Dialect, Prefill
from outrider.engines.remote.failure import Failure, Kind
from outrider.engines.remote.http.endpoint import Endpoint
from outrider.engines.remote.http.response import Response
from outrider.engines.remote.reply import ModelReply, Reply
from outrider.engines.wire.apis.interface import Call
from outrider.engines.wire.chat import Json
from outrider.engines.wire.options import RemoteModel

_FEATURE_NAMES = {"json": "a JSON response format"}
_ANTHROPIC_MAX_TOKENS = 4096  # it insists on a limit
_SHORTEST_SECRET = 8
_PLAIN_KEYS = re.compile(r"version|beta|organization|project|content-type|user-agent|host", re.IGNORECASE)

# What some servers refuse, though the client did not ask for it or the translation chose it. The first
# refusal teaches the provider, which asks again at once.
_NO_STREAM_OPTIONS = "stream_options"
_NO_MAX_TOKENS = "max_completion_tokens"
_NO_COMPLETIONS = "completions"


class Provider:
    def __init__(self, name: str, options: RemoteModel, max_output: int | None, reply_limit: int) -> None:
        self.name = options.name or name
        self.features = options.abilities
        self._max_output = max_output
        self._reply_limit = reply_limit
        self._secrets = _secrets(options)
        self._quirks: set[str] = set()
        if options.api == "anthropic":
            spoken = [anthropic.MESSAGES, anthropic.COUNT_TOKENS]
        else:
            spoken = [openai.CHAT, openai.COMPLETIONS, openai.EMBEDDINGS]
            spoken += [openai.RESPONSES] * ("responses" in self.features)
        self._usual = spoken[0]
        self._spoken = {dialect.path: dialect for dialect in spoken}

    def speaks(self, call: Call) -> bool:
        return call.api.path in self._spoken

    def lacks(self, call: Call) -> list[str]:
        """What the call asks for that this model cannot take."""
        if call.api.path == anthropic.COUNT_TOKENS.path:  # the gateway can always estimate
            return []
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
        """A reply that has a status of success. `extras` are added where the request has no such field."""
        while True:
            dialect = self._dialect(call)
            fields = self._fields(dialect, call, extras, prefill)
            headers = {"content-type": "application/json"}
            if (
                beta := "anthropic-beta" if dialect.path.startswith("messages") else "openai-beta"
            ) in call.headers:
                headers[beta] = call.headers[beta]
            response = await endpoint.send("POST", dialect.path, msgspec.json.encode(fields), headers)
            reply = ModelReply(response, self._reply_limit, self._redact, call, dialect)
            if response.status < 300:
                return reply
            with reply:
                failure = reply.failure(await reply.data())
            if not self._learn(failure, dialect, call, fields):
                raise failure

    def _dialect(self, call: Call) -> Dialect:
        if call.api.path == "completions" and _NO_COMPLETIONS in self._quirks and not call.lost:
            return self._usual
        return self._spoken.get(call.api.path, self._usual)

    def _fields(self, dialect: Dialect, call: Call, extras: Json, prefill: Prefill | None) -> Json:
        fields = dialect.request(call, prefill)
        fields["model"] = self.name
        for key, value in extras.items():
            if fields.get(key, _NULL) == _NULL:
                fields[key] = value
        if dialect is anthropic.MESSAGES and call.api.path != dialect.path:
            fields.setdefault("max_tokens", self._max_output or _ANTHROPIC_MAX_TOKENS)
        if _NO_STREAM_OPTIONS in self._quirks:
            fields.pop("stream_options", None)
        if _NO_MAX_TOKENS in self._quirks and call.api.path != dialect.path and "max_tokens" in fields:
            fields["max_completion_tokens"] = fields.pop("max_tokens")
        return fields

    def _learn(self, failure: Failure, dialect: Dialect, call: Call, fields: Json) -> bool:
        known = len(self._quirks)
        if failure.kind is Kind.REFUSED:
            if (
                "stream_options" in failure.message
                and "stream_options" in fields.keys() - call.body.fields.keys()
            ):
                self._quirks.add(_NO_STREAM_OPTIONS)
            if "'max_completion_tokens' instead" in failure.message and call.api.path != dialect.path:
                self._quirks.add(_NO_MAX_TOKENS)
        elif failure.status in (404, 405) and dialect is openai.COMPLETIONS and not call.lost:
            self._quirks.add(_NO_COMPLETIONS)
        return len(self._quirks) > known


def _secrets(options: RemoteModel) -> list[bytes]:
    """Each as it is, and as an error might quote it in JSON or in a URL."""
    extras = [
        value for key, value in (options.headers | options.query).items() if not _PLAIN_KEYS.search(key)
    ]
    words = [word for value in [options.api_key or "", *extras] for word in value.split()]
    secrets = [word for word in words if len(word) >= _SHORTEST_SECRET]
    forms = {form for s in secrets for form in (s, quote(s, safe=""), s.replace("/", "\\/"))}
    return sorted((form.encode() for form in forms), key=len, reverse=True)


_NULL = msgspec.Raw(b"null")
