"""One call to a step, and the lines that are written about it."""

import json
import sys
import threading
import traceback
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

from ._errors import StepError
from ._json import encode
from ._steps import Step

# A line that is longer, or nested more deeply, would fail every call that the process has.
_MAX_LINE_BYTES = 32 * 1024 * 1024
_MAX_OUTPUT_DEPTH = 126

current_call: "ContextVar[Call | None]" = ContextVar("quorate_call", default=None)


class Call:
    def __init__(self, request: dict[str, Any], step: Step | None, write: Callable[[bytes], None]) -> None:
        self.id: int | None = request.get("id")
        self.name: str = request["function"]
        self.takes_reports = bool(request.get("takes_reports"))
        self._request = request
        self._step = step
        self._write = write
        self._is_answered = False
        # A function may report from any thread.
        self._lock = threading.Lock()

    def enter(self) -> None:
        """Makes it the current call. The context must be the call's own, since nothing here is undone."""
        current_call.set(self)
        if "opentelemetry" in sys.modules and (traceparent := self._request.get("traceparent")):
            _join_trace(traceparent)

    def invoke(self) -> Any:
        if self._step is None:
            raise StepError(f"there is no step named {self.name}", code="TOOL_NOT_CONFIGURED", refused=True)
        signature = self._step.signature
        input = signature.convert_input(self._request.get("input"))
        return self._step.function(input, **{field: self._request.get(field) for field in signature.wanted_fields})

    def report(self, report: dict[str, object]) -> None:
        with self._lock:
            # After the answer, the worker would take it for a report of the next call.
            if not self._is_answered:
                self._write(self._line("report", _lenient_json(report)))

    def succeed(self, output: object) -> None:
        assert self._step
        try:
            output = encode(self._step.signature.check_output(output), "output", _MAX_OUTPUT_DEPTH)
        except StepError as error:
            self.fail(error)
        except Exception as error:  # noqa: BLE001
            self.fail(StepError(str(error), code="OUTPUT_INVALID"))
        else:
            self._answer(self._line("output", output))

    def fail(self, error: BaseException) -> None:
        if not isinstance(error, StepError):
            # The message may quote the input, so it goes to the run and stays out of the worker's log.
            kind = type(error).__name__
            frames = "".join(traceback.format_tb(error.__traceback__))
            print(f"{self.name} raised {kind}:\n{frames}", end="", file=sys.stderr, flush=True)
            error = StepError(f"{kind}: {error}")
        self._answer(self._error_line(error))

    def _answer(self, line: bytes) -> None:
        if len(line) > _MAX_LINE_BYTES:
            error = StepError(f"the answer of {self.name} is larger than 32 MiB", code="VALUE_TOO_LARGE")
            line = self._error_line(error)
        with self._lock:
            if not self._is_answered:
                self._is_answered = True
                self._write(line)

    def _error_line(self, error: StepError) -> bytes:
        fields = {"code": error.code, "message": str(error), "retry": bool(error.retry), "refused": bool(error.refused)}
        if not isinstance(error.code, str):
            fields["code"] = str(error.code)
        return self._line("error", _lenient_json(fields))

    def _line(self, field: str, value: bytes) -> bytes:
        id = b"" if self.id is None else b'"id":%d,' % self.id
        return b'{%s"%s":%s}\n' % (id, field.encode(), value)


def _lenient_json(value: object) -> bytes:
    """Half of a surrogate pair becomes a question mark."""
    return json.dumps(value, ensure_ascii=False, separators=(",", ":")).encode(errors="replace")


def _join_trace(traceparent: str) -> None:
    try:
        from opentelemetry.context import attach, get_current
        from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator
    except ImportError:
        # Other packages share that namespace, and may be there without the API.
        return
    attach(TraceContextTextMapPropagator().extract({"traceparent": traceparent}, get_current()))
