import dataclasses
import json
import math
from collections.abc import Mapping
from datetime import date, time
from decimal import Decimal
from enum import Enum
from typing import Any
from uuid import UUID


def encode(value: object, name: str, max_depth: float = math.inf) -> bytes:
    """One line of JSON. A `ValueError` says which part of the value, called `name`, has no such form."""
    try:
        return json.dumps(_plain(value, name, max_depth), ensure_ascii=False, separators=(",", ":")).encode()
    except RecursionError:
        raise ValueError(f"{name} contains itself, or is nested too deeply") from None
    except UnicodeEncodeError:
        raise ValueError(f"{name} has half of a surrogate pair, which is not JSON") from None


def _plain(value: Any, path: str, depth_left: float) -> object:
    if isinstance(value, Enum):
        return _plain(value.value, path, depth_left)
    if isinstance(value, float) and not math.isfinite(value):
        raise ValueError(f"{path} is {value}, which is not JSON")
    if value is None or isinstance(value, str | int | float):
        return value
    if depth_left <= 0 and isinstance(value, Mapping | list | tuple):
        raise RecursionError
    if isinstance(value, Mapping):
        return {_key(key, path): _plain(item, f"{path}.{key}", depth_left - 1) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item, f"{path}[{index}]", depth_left - 1) for index, item in enumerate(value)]
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, UUID | Decimal):
        return str(value)
    # LangChain's messages are pydantic models too.
    if hasattr(type(value), "model_dump"):
        return _plain(value.model_dump(mode="json"), path, depth_left)
    if dataclasses.is_dataclass(type(value)):
        fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        return _plain(fields, path, depth_left)
    raise ValueError(f"{path} is of type {type(value).__name__}, which is not JSON")


def _key(key: object, path: str) -> str | int:
    plain = _plain(key, f"a key of {path}", math.inf)
    if not isinstance(plain, str | int):
        raise ValueError(f"a key of {path} is of type {type(key).__name__}, which is not JSON")  # noqa: TRY004
    return plain
