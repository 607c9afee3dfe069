"""Turns a TOML table into a struct. An error names the key and says what to write."""

import os
import re
from collections.abc import Collection
from functools import cache
from types import UnionType
from typing import Any, TypeVar, get_args, get_origin

import msgspec
from msgspec import inspect

from outrider.engines.wire.errors import SetupError, suggest

T = TypeVar("T", bound=msgspec.Struct)

_VARIABLE = re.compile(r"\$(\$?)\{([^}]*)\}")


def read_table(table: object, kind: type[T], where: str) -> T:
    fields = _fields(kind)
    given = check_keys(table, list(fields), where)
    values = {key: _read_value(value, fields[key].type, f"{where}.{key}") for key, value in given.items()}
    if missing := next((f for f in fields.values() if f.required and f.name not in values), None):
        raise SetupError(
            f"{where}.{missing.name} is missing. Write {_wanted(inspect.type_info(missing.type))}."
        )
    try:
        return kind(**values)
    except ValueError as error:  # its own checks begin with the key
        raise SetupError(f"{where}.{error}") from None


def check_keys(table: object, keys: list[str] | None, where: str) -> dict[str, Any]:
    if not isinstance(table, dict):
        raise SetupError(f"{where} must be a table. Write [{where}], with its keys below.")
    for key in table:
        if keys is not None and key not in keys:
            advice = suggest(key, keys)
            if isinstance(table[key], dict) and where.count(".") == 1 and advice.startswith("Choose"):
                advice = f"""A name with a dot needs quotes: [{where.replace(".", '."')}.{key}"]."""
            raise SetupError(f"unknown key {f'{where}.{key}'.lstrip('.')}. {advice}")
    return table


def check_names(names: list[str], where: str, models: Collection[str]) -> None:
    for name in names:
        if name not in models:
            raise SetupError(f"{where} names {name!r}, which is no model. {suggest(name, models)}")
        if names.count(name) > 1:
            raise SetupError(f"{where} names {name!r} twice. Write each model once.")


@cache
def _fields(kind: type[msgspec.Struct]) -> dict[str, msgspec.structs.FieldInfo]:
    return {field.name: field for field in msgspec.structs.fields(kind)}


def _read_value(value: object, kind: Any, where: str) -> Any:
    for choice in get_args(kind) if get_origin(kind) is UnionType else [kind]:
        if isinstance(choice, type) and issubclass(choice, msgspec.Struct):
            return read_table(value, choice, where)
    expanded = _expand(value, where)
    try:
        return msgspec.convert(expanded, kind, strict=expanded == value)  # a variable may hold a number
    except msgspec.ValidationError:
        shown = (
            ""
            if where.endswith(("key", "keys", "state", "headers", "query", "url"))
            else f" cannot be {value!r}"
        )
        raise SetupError(
            f"{where}{shown or ' is not valid'}. Write {_wanted(inspect.type_info(kind))}."
        ) from None


def _expand(value: object, where: str) -> object:
    """${NAME} reads the environment, and $${NAME} stays as ${NAME}."""

    def lookup(match: re.Match[str]) -> str:
        if match[1]:
            return match[0][1:]
        if not os.environ.get(match[2]):
            state = "empty" if match[2] in os.environ else "not set"
            raise SetupError(f"{where} reads the environment variable {match[2]}, which is {state}")
        return os.environ[match[2]]

    if isinstance(value, list):
        return [_expand(item, where) for item in value]
    if isinstance(value, dict):
        return {key: _expand(item, where) for key, item in value.items()}
    return _VARIABLE.sub(lookup, value) if isinstance(value, str) else value


def _wanted(kind: inspect.Type) -> str:
    match kind:
        case inspect.UnionType(types):
            return ", or ".join(_wanted(each) for each in types if not isinstance(each, inspect.NoneType))
        case inspect.LiteralType(values):
            return "one of " + ", ".join(f'"{value}"' for value in values)
        case inspect.IntType() | inspect.FloatType():
            bounds = {"at least": kind.ge, "above": kind.gt, "at most": kind.le}
            limits = " and ".join(f"{word} {bound}" for word, bound in bounds.items() if bound is not None)
            return f"a {'whole ' * isinstance(kind, inspect.IntType)}number {limits}".strip()
        case inspect.ListType(item_type=item, min_length=least):
            return f"a list{f' of {least} or more' if least else ''}, each {_wanted(item)}"
        case inspect.DictType(value_type=item):
            return f"a table, each value {_wanted(item)}"
        case inspect.BoolType():
            return "true or false"
        case _:
            return "some text in quotes"
