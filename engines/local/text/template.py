"""A checkpoint's chat template, rendered in a sandbox with the settings that its authors assumed."""

import json
from datetime import datetime
from typing import Any, NoReturn

from jinja2 import TemplateError, nodes
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.sandbox import ImmutableSandboxedEnvironment

from outrider.engines.local.models.checkpoint import Checkpoint
from outrider.engines.local.text.tokenizer import special_token
from outrider.engines.wire.errors import ApiError, SetupError


class ChatTemplate:
    def __init__(self, checkpoint: Checkpoint) -> None:
        config = checkpoint.settings("tokenizer_config.json", required=False)
        tokens = {key: special_token(value) for key, value in config.items() if key.endswith("_token")}
        environment = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=[loopcontrols, _GenerationTag]
        )
        environment.filters["tojson"] = lambda value, **options: json.dumps(
            value, **{"ensure_ascii": False} | options
        )
        environment.globals.update({key: token for key, token in tokens.items() if token is not None})
        environment.globals.update(raise_exception=_refuse, strftime_now=lambda f: datetime.now().strftime(f))
        try:
            self._template = environment.from_string(_source(checkpoint, config))
        except TemplateError as error:
            raise SetupError(
                f"the chat template of checkpoint {checkpoint.name} is broken: {error}"
            ) from None

    def render(self, messages: list[dict[str, str]]) -> str:
        try:
            return self._template.render(messages=messages, add_generation_prompt=True, tools=None)
        except (TemplateError, TypeError, ValueError) as error:
            message = f"The model's chat template refused these messages: {error}"
            raise ApiError(400, message, param="messages") from None


def _source(checkpoint: Checkpoint, config: dict[str, Any]) -> str:
    if (file := checkpoint.folder / "chat_template.jinja").is_file():
        return file.read_text("utf-8-sig")
    source = config.get("chat_template")
    if isinstance(source, list):
        source = next((each["template"] for each in source if each["name"] == "default"), None)
    if not isinstance(source, str):
        raise SetupError(
            f"checkpoint {checkpoint.name} has no chat template. "
            "Use an instruction-tuned model, or add chat_template.jinja to its folder."
        )
    return source


def _refuse(message: str) -> NoReturn:
    raise TemplateError(message)


class _GenerationTag(Extension):
    """{% generation %} marks the assistant's text for training, and changes nothing in a prompt."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: Parser) -> list[nodes.Node]:
        next(parser.stream)
        return parser.parse_statements(("name:endgeneration",), drop_needle=True)
