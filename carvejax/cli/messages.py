"""Formatting of library errors with the command's flags and the input file's row numbers."""

import argparse
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial

from carvejax.errors import CarvingError, InputError, Parameter, Row

# Parameters whose value comes from an option with another name, when that option is given.
_OPTION_NAMES = {
    "y": "response",
    "Y": "response",
    "pilot": "pilot_column",
    "event": "censored",
    "selector": "chosen",
}
# Parameters whose option always has another name.
_RENAMED_OPTIONS = {"sample_weight": "weights", "split_count": "splits"}
# Parameters that no option gives.
_DESCRIPTIONS = {"data": "the table", "y": "the response"}


def format_parameter(args: argparse.Namespace, parameter: Parameter) -> str:
    """Return `parameter` as a flag and its value, or in Python's form if the command has no such flag."""
    name, value = parameter
    if name in _OPTION_NAMES and getattr(args, _OPTION_NAMES[name], None) is not None:
        name = _OPTION_NAMES[name]
    elif name in _DESCRIPTIONS and value is None:
        return _DESCRIPTIONS[name]
    if name in ("rule", "rules") and args.parser.find_option("bh"):
        return "--p, --z, --bh or --top"
    if name == "rule" and args.parser.find_option("p"):
        return "--p or --z"
    option = args.parser.find_option(_RENAMED_OPTIONS.get(name, name))
    if option is None:
        return str(parameter)
    flag = option.option_strings[0]
    if option.nargs == 0:
        return flag if value in (None, option.const) else str(parameter)
    if isinstance(value, Mapping):
        return " ".join([flag, *(f"{key}={item}" for key, item in value.items())])
    return flag if value is None else f"{flag} {value}"


def format_error(error: CarvingError, args: argparse.Namespace, row_numbers: Sequence[int] = ()) -> str:
    """Return the message with flags for parameters, and each `Row` as its entry in `row_numbers`."""

    def format_row(row: Row) -> str:
        return f"row {row_numbers[row.position]}" if row.position < len(row_numbers) else str(row)

    return error.format_message(partial(format_parameter, args), format_row)


@contextmanager
def locate_errors(args: argparse.Namespace, row_numbers: Sequence[int], source: str = "") -> Iterator[None]:
    """Re-raise an `InputError` with the file's name, by default `args.table`, and its numbers for rows."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{source or args.table}: {format_error(error, args, row_numbers)}") from error


def print_diagnostic(severity: str, message: str) -> None:
    """Print `message` as one line on standard error."""
    print(f"carvejax: {severity}: {' '.join(message.splitlines())}", file=sys.stderr)
