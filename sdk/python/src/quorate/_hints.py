"""What a function's parameters and type hints say. Pydantic is slow to import, so that waits for a hint that needs it."""

from __future__ import annotations

import dataclasses
import functools
import inspect
import json
import sys
import warnings
from collections.abc import Callable
from importlib import import_module
from types import SimpleNamespace, UnionType
from typing import TYPE_CHECKING, Any, Union, get_args, get_origin, get_type_hints, is_typeddict

from ._errors import StepError

if TYPE_CHECKING:
    from pydantic import TypeAdapter, ValidationError

# The fields of a call that a function gets if it has parameters of these names.
_OFFERED = ("key", "correlation_id", "traceparent")
_MAX_FAULTS_SHOWN = 10


class Signature:
    def __init__(self, function: Callable[..., Any]) -> None:
        signature = _signature(function)
        parameters = list(signature.parameters.values())
        self.wanted_fields = [parameter.name for parameter in parameters[1:] if parameter.name in _OFFERED]
        self._input = _resolve(parameters[0].annotation, function) if parameters else Any
        self._output = _resolve(signature.return_annotation, function)

    @functools.cached_property
    def input_schema(self) -> dict[str, Any] | None:
        """A model's arguments are always an object, and providers refuse a tool whose schema has no properties."""
        if self._input in (Any, object):
            return None
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                schema = self._input_adapter.json_schema()
            # A default of infinity would make the whole greeting unreadable.
            json.dumps(schema, allow_nan=False)
        except Exception:  # noqa: BLE001
            # A hint may be any type at all, and its function is served all the same.
            return None
        # A type that contains itself is only referred to. Pydantic wrapped that reference until version 2.9.
        if len(schema.get("allOf", ())) == 1:
            schema |= schema.pop("allOf")[0]
        if "$ref" in schema:
            name = schema.pop("$ref").rpartition("/")[2]
            schema |= schema.get("$defs", {}).get(name, {})
        return {"properties": {}} | schema if schema.get("type") == "object" else None

    def convert_input(self, input: object) -> object:
        if not (_is_model(self._input) or dataclasses.is_dataclass(get_origin(self._input) or self._input)):
            return input
        from pydantic import ValidationError

        try:
            # A strict model takes a date or a tuple from JSON, but not from the text or the list that stands for it.
            return self._input_adapter.validate_json(json.dumps(input))
        except ValidationError as error:
            raise StepError(_faults(error, "input"), code="ARGUMENTS_INVALID", refused=True) from None
        except StepError:
            raise
        except Exception as error:  # noqa: BLE001
            # The hint or its validator is at fault. The function has not been called, so no write is in doubt.
            raise StepError(f"the input cannot be converted: {type(error).__name__}: {error}", refused=True) from None

    def check_output(self, output: object) -> object:
        if not _is_model(self._output):
            return output
        from pydantic import ValidationError

        try:
            return self._output_adapter.validate_python(output)
        except ValidationError as error:
            raise StepError(_faults(error, "output"), code="OUTPUT_INVALID") from None

    @functools.cached_property
    def _input_adapter(self) -> TypeAdapter[Any]:
        return _adapter(self._input)

    @functools.cached_property
    def _output_adapter(self) -> TypeAdapter[Any]:
        return _adapter(self._output)


def _signature(function: Callable[..., Any]) -> inspect.Signature:
    options: dict[str, Any] = {}
    if sys.version_info >= (3, 14):
        from annotationlib import Format

        options["annotation_format"] = Format.FORWARDREF
    try:
        return inspect.signature(function, **options)
    except ValueError:
        return inspect.Signature()


def _resolve(hint: object, function: Any) -> Any:
    """One that cannot be resolved, such as a name that only a type checker imports, counts as no hint."""
    if hint is inspect.Signature.empty:
        return Any
    while isinstance(function, functools.partial):
        function = function.func
    function = inspect.unwrap(function)
    names = getattr(function, "__globals__", None) or getattr(type(function).__call__, "__globals__", {})
    try:
        return get_type_hints(SimpleNamespace(__annotations__={"hint": hint}), names)["hint"]
    except Exception:  # noqa: BLE001
        return Any


def _is_model(hint: object) -> bool:
    """Pydantic's own dataclasses have a validator too."""
    return isinstance(hint, type) and hasattr(hint, "__pydantic_validator__")


def _adapter(hint: Any) -> TypeAdapter[Any]:
    from pydantic import TypeAdapter

    return TypeAdapter(hint if sys.version_info >= (3, 12) else _backported(hint))


def _backported(hint: Any) -> Any:
    """Before Python 3.12, Pydantic takes a `TypedDict` only if it is that of `typing_extensions`."""
    extensions: Any = import_module("typing_extensions")
    if is_typeddict(hint):
        fields = {name: _backported(it) for name, it in extensions.get_type_hints(hint, include_extras=True).items()}
        for name in hint.__optional_keys__:
            if get_origin(fields[name]) not in (extensions.Required, extensions.NotRequired):
                fields[name] = extensions.NotRequired[fields[name]]
        return extensions.TypedDict(hint.__name__, fields)
    arguments = tuple(map(_backported, get_args(hint)))
    if arguments == get_args(hint):
        return hint
    origin: Any = Union if get_origin(hint) is UnionType else get_origin(hint)
    return origin[arguments if len(arguments) > 1 else arguments[0]]


def _faults(error: ValidationError, name: str) -> str:
    faults = []
    for fault in error.errors()[:_MAX_FAULTS_SHOWN]:
        path = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in fault["loc"])
        faults.append(f"{name}{path}: {fault['msg']}")
    return "; ".join(faults)
