"""Failures that the command line reports in one line, with no traceback."""

import re
import sys
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from importlib.util import find_spec
from numbers import Integral, Real
from typing import Any


class InputError(ValueError):
    """A file or a setting cannot be used. The message says why, and what can."""


class DivergenceError(RuntimeError):
    """Training, a forecast or a filter left the range of meaningful numbers."""


class MissingVariableError(InputError):
    """The data lacks a variable that a model needs."""


class AlreadyFinishedError(InputError):
    """`resume=true` met a finished run of the same settings and data."""


def without_secrets(text: str) -> str:
    """With the password of each URL hidden."""
    text = re.sub(r"(://[^\s/:@]*:)\S*@", r"\1***@", text)
    return re.sub(
        r"(?i)([?&;]\w*(?:password|passwd|pwd|token|secret)\w*=)[^\s&;'\"]+", r"\1***", text
    )


@contextmanager
def exit_with_cause() -> Iterator[None]:
    try:
        yield
    except (InputError, DivergenceError, OSError) as error:
        sys.exit(f"isotach: {without_secrets(str(error))}")
    except MemoryError:
        sys.exit("isotach: The job ran out of memory.")
    except KeyboardInterrupt:
        sys.exit(130)


def require_extra(module: str, extra: str, purpose: str) -> None:
    if find_spec(module) is None:
        raise InputError(f"{purpose} needs Isotach's extra {extra}: pip install '.[{extra}]'")


def listing(items: Iterable[object], most: int = 40) -> str:
    names = [str(item) for item in items]
    return ", ".join(names[:most]) + (", …" if len(names) > most else "") or "none"


def require_choice(name: str, value: object, choices: Collection[object]) -> None:
    if value not in list(choices):
        raise InputError(f"No {name} {value!r}. Available: {listing(choices)}.")


def require_count(name: str, value: object, least: int = 1) -> None:
    if not isinstance(value, Integral) or int(value) < least:
        raise InputError(f"{name} must be a whole number, at least {least}; got {value!r}.")


def require_positive(name: str, value: object) -> None:
    if not isinstance(value, Real) or not 0 < float(value) < float("inf"):
        raise InputError(f"{name} must be a number above 0; got {value!r}.")


def require_between(name: str, value: object, low: float, high: float) -> None:
    if not isinstance(value, Real) or not low <= float(value) <= high:
        raise InputError(f"{name} must be a number from {low:g} to {high:g}; got {value!r}.")


def as_names(names: Iterable[str] | str | None) -> list[str] | None:
    """A setting that lists names may also be a single one."""
    return (
        None if names is None else list(dict.fromkeys([names] if isinstance(names, str) else names))
    )


def require_mapping(setting: str, value: object, example: str) -> Mapping[str, Any]:
    if value is not None and not isinstance(value, Mapping):
        raise InputError(f"{setting} is written as '{setting}={example}', not {value!r}.")
    return value or {}
