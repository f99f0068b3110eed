"""From a call to what was prepared for its signature: the arrays' forms, and every option that is not a number."""

import threading
from collections.abc import Hashable, Sequence
from typing import Any

from ptxgen.api import kernels
from ptxgen.api.libraries import library_of
from ptxgen.api.libraries.base import Library, stream_handle
from ptxgen.api.libraries.exchange import Exchange
from ptxgen.api.options import CallOptions
from ptxgen.api.prepare import Repeat, prepare
from ptxgen.api.problem import Operation
from ptxgen.errors import InputError

_MOST_SIGNATURES = 16384  # a few kilobytes each
_repeats: dict[Hashable, Repeat] = {}
_preparing = threading.Lock()


def run(
    operation: Operation,
    arrays: Sequence[Any],
    options: tuple[Any, ...],
    scalars: Sequence[float],
    call_options: CallOptions,
) -> Any:
    """`arrays` are in the order of the operation's names, with None for those that are absent."""
    for index in range(operation.required):
        if arrays[index] is None:
            raise InputError(f"{operation.names[index]} must be an array, not None")
    library = library_of(tuple(map(type, arrays)))
    stream = None if (given := call_options.pop("stream", None)) is None else stream_handle(given)
    if type(library) is Exchange:
        return library.run(
            operation.names,
            arrays,
            stream,
            lambda lent: _run(operation, library, lent, options, scalars, None, call_options),
        )
    return _run(operation, library, arrays, options, scalars, stream, call_options)


def _run(
    operation: Operation,
    library: Library,
    arrays: Sequence[Any],
    options: tuple[Any, ...],
    scalars: Sequence[float],
    stream: int | None,
    call_options: CallOptions,
) -> Any:
    facts: list[Hashable] = [operation, library, options, repr(call_options) if call_options else None]
    addresses = library.survey(arrays, facts)
    try:
        repeat = _repeats[tuple(facts)]
    except (KeyError, TypeError):  # an option that cannot be hashed is a mistake, which preparing names
        repeat = None
    if repeat is None:
        with _preparing:
            repeat = prepare(operation, library, facts[-len(arrays) :], options, call_options)
            if len(_repeats) >= _MOST_SIGNATURES:
                del _repeats[next(iter(_repeats))]
            _repeats[tuple(facts)] = repeat
    return repeat(arrays[-1], addresses, scalars, stream)


def clear_cache() -> None:
    """Forget this process's choices, so that the next calls see new winners. Graphs that were captured stay good."""
    with _preparing:
        _repeats.clear()
        kernels.forget()
