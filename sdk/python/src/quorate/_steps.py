"""The functions that are steps, by their names."""

import functools
import inspect
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeAlias, TypeVar, overload

from ._hints import Signature

T = TypeVar("T")
Functions: TypeAlias = Iterable[object] | Mapping[str, object]


class Step:
    def __init__(self, target: Any) -> None:
        ainvoke = getattr(target, "ainvoke", None)
        function = ainvoke or getattr(target, "invoke", None) or target
        if not callable(function):
            raise TypeError(f"a step is a function or has `invoke`, unlike this {type(target).__name__}")
        self.target = target
        self.function: Callable[..., Any] = function
        self.is_async = bool(ainvoke) or any(map(inspect.iscoroutinefunction, (function, type(function).__call__)))

    @functools.cached_property
    def signature(self) -> Signature:
        """It is read late, since a hint may name a class that is defined below its function."""
        return Signature(self.function)

    def describe(self) -> dict[str, object]:
        """What a model is told of it. The docstring of an `invoke` is about its framework, and so is left out."""
        docstring = self.target.__doc__ if inspect.isroutine(self.target) else None
        parts = {"description": inspect.cleandoc(docstring or ""), "input_schema": self.signature.input_schema}
        return {name: part for name, part in parts.items() if part}


_registered: dict[str, Step] = {}
_replaced: set[str] = set()


@overload
def step(target: T, /, *, name: str | None = None) -> T: ...
@overload
def step(*, name: str) -> Callable[[T], T]: ...
def step(target: Any = None, /, *, name: str | None = None) -> Any:
    """Registers a function, or anything with `ainvoke` or `invoke`, and returns it unchanged.

    It is called with the step's input. A function with a further parameter `key`, `correlation_id` or `traceparent`
    gets there the idempotency key, the run's correlation id or the W3C trace context.
    """
    if target is None:
        return functools.partial(step, name=name)
    new = Step(target)
    name = name or _own_name(target)
    # A notebook's cell may be run again, so only `serve` refuses this.
    if name in _registered:
        _replaced.add(name)
    _registered[name] = new
    return target


def steps_of_file() -> dict[str, Step]:
    if _replaced:
        raise ValueError(f"there is already a step named {min(_replaced)}")
    return _registered


def steps_among(functions: Functions | None) -> dict[str, Step]:
    """One that is registered keeps the names that it was given. `None` stands for all that are registered."""
    if functions is None:
        return dict(_registered)
    if isinstance(functions, Mapping):
        return {name: Step(target) for name, target in functions.items()}
    steps: dict[str, Step] = {}
    for target in functions:
        new = Step(target)
        names = [name for name, known in _registered.items() if known.target is target]
        for name in names or [_own_name(target)]:
            if steps.setdefault(name, new).target != target:
                raise ValueError(f"there is already a step named {name}")
    return steps


def _own_name(target: object) -> str:
    name: str = getattr(target, "__name__", "")
    if not name or name == "<lambda>":
        raise TypeError("this step needs a name: step(..., name=...)")
    return name
