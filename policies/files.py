"""Loads a policy from a Python file, which is trusted code."""

import inspect
import sys
import traceback
from itertools import count
from pathlib import Path
from types import ModuleType

from outrider.engines.wire.errors import SetupError
from outrider.policies.route import Policy

_loads = count()


def load_policy(path: Path) -> Policy:
    """The module gets a name of its own, so a file called json.py or router.py shadows nothing."""
    module = ModuleType(f"outrider_policy_{next(_loads)}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module  # dataclasses look their module up
    if str(path.parent) not in sys.path:
        sys.path.append(
            str(path.parent)
        )  # last, so that it may import its neighbours, and they shadow nothing
    try:
        source = path.read_bytes()
    except OSError as error:
        raise SetupError(f"cannot read {path}: {error.strerror}") from None
    try:
        exec(compile(source, path, "exec"), vars(module))
    except (Exception, SystemExit) as error:
        raise SetupError(describe_failure(error, path)) from None
    if hook := next(
        (name for name in ("before", "after") if inspect.isfunction(vars(module).get(name))), None
    ):
        raise SetupError(f"{path} defines {hook}(), but only route() would be called. Remove or rename it.")
    try:
        route: Policy = module.route
        inspect.signature(route).bind("request")
    except (AttributeError, TypeError):
        raise SetupError(f"{path} must define a function route(request)") from None
    return route


def describe_failure(error: BaseException, path: Path) -> str:
    """The error, with the last line of the policy's file that it passed through."""
    lines = [
        frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)
    ]
    if isinstance(error, SyntaxError) and error.filename == str(path):
        return f"{path}, line {error.lineno}: SyntaxError: {error.msg}"
    return f"{path}{f', line {lines[-1]}' if lines else ''}: {type(error).__name__}: {error}"
