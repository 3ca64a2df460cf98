"""`quorate run`, for one input."""

import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TypeAlias, cast

from .._errors import QuorateError
from .._json import encode
from .._steps import Functions, steps_among
from .._types import Contract, Outcome
from .command import Ended, acall, call, private_folder

File: TypeAlias = str | os.PathLike[str]


def run(
    contract: Contract | File,
    input: object = None,
    *,
    functions: Functions | None = None,
    stubs: Mapping[str, object] | File | None = None,
    fresh: bool = False,
    options: Sequence[str] = (),
) -> Outcome:
    """Runs a contract with no fleet, and returns its outcome, however it ends.

    `contract` and `stubs` are each a path, data, or YAML of several lines. `functions` are those of this process that
    it may call; by default, all that `step` has registered. `fresh` starts anew where an earlier call was interrupted
    or has written. `options` are further arguments of `quorate run`.
    """
    with _prepared(contract, input, stubs, fresh, options) as (arguments, record):
        return _outcome(call(arguments, steps_among(functions), record))


async def arun(
    contract: Contract | File,
    input: object = None,
    *,
    functions: Functions | None = None,
    stubs: Mapping[str, object] | File | None = None,
    fresh: bool = False,
    options: Sequence[str] = (),
) -> Outcome:
    """Does what `run` does, with the async functions on the caller's loop. Cancelling it interrupts the run."""
    with _prepared(contract, input, stubs, fresh, options) as (arguments, record):
        return _outcome(await acall(arguments, steps_among(functions), record))


@contextmanager
def _prepared(
    contract: object, input: object, stubs: object, fresh: bool, options: Sequence[str]
) -> Iterator[tuple[list[str], bytes]]:
    record = encode({} if input is None else input, "input")
    is_list = record.startswith(b"[")
    with private_folder() as folder:
        # Read from a file, an input could be answered with an earlier result, although a function has changed since.
        arguments = ["run", _as_file(contract, "contract", folder), "--input", "-", *options]
        if stubs is not None:
            arguments += ["--stubs", _as_file(stubs, "stubs", folder)]
        if fresh:
            arguments.append("--fresh")
        if is_list:
            # Unless the contract takes a list, the command would run each item. It refuses two lists in that case.
            record += b"\n" + record
            arguments += ["--sample", "1"]
        try:
            yield arguments, record
        except QuorateError as error:
            if is_list and "trailing characters" in error.message:
                raise QuorateError(
                    error.code, "a list is an input only if `input_contract` has `type: array`"
                ) from None
            raise


def _as_file(source: object, name: str, folder: Path) -> str:
    if isinstance(source, str) and "\n" in source:
        file, content = folder / f"{name}.yaml", source.encode()
    elif isinstance(source, str | os.PathLike):
        return os.path.abspath(source)
    else:
        file, content = folder / f"{name}.json", encode(source, name)
    file.write_bytes(content)
    return str(file)


def _outcome(ended: Ended) -> Outcome:
    [outcome] = ended.lines()
    # Its warnings, and the id of a write in doubt, are told nowhere else.
    sys.stderr.write(ended.notes.removeprefix("a sample of 1 of the 2 records\n"))
    return cast(Outcome, outcome)
