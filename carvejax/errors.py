"""The exceptions and warnings that carvejax raises."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple


class Parameter(NamedTuple):
    """A part of a message that names a parameter, optionally with a value to give it."""

    name: str
    value: Any = None

    def __str__(self) -> str:
        return self.name if self.value is None else f"{self.name}={self.value!r}"


class Row(NamedTuple):
    """A part of a message that names a row by its zero-based position."""

    position: int

    def __str__(self) -> str:
        return f"row {self.position}"


class Column(NamedTuple):
    """A part of a message that names a column by its zero-based position, where its label is not known."""

    position: int

    def __str__(self) -> str:
        return f"column {self.position} (counting from 0)"


type MessagePart = str | Parameter | Row | Column


def format_name_list(names: Iterable[object], max_count: int = 12) -> str:
    quoted_names = [repr(str(name)) for name in names]
    return ", ".join(quoted_names[:max_count]) + (
        f" and {len(quoted_names) - max_count:,} more" if len(quoted_names) > max_count else ""
    )


class CarvingError(Exception):
    """An error whose message is a sequence of parts, so that each interface can use its own names.

    Attributes
    ----------
    parameter : str or None
        The parameter at fault. By default, the first that the message names.
    row : int or None
        The row at fault. By default, the first that the message names.
    column : label or None
        The column at fault.
    """

    def __init__(
        self, *parts: MessagePart, parameter: str | None = None, row: int | None = None, column: Any = None
    ) -> None:
        super().__init__("".join(map(str, parts)))
        self.parts, self.column = parts, column
        names = [part.name for part in parts if isinstance(part, Parameter)]
        positions = [part.position for part in parts if isinstance(part, Row)]
        self.parameter = names[0] if parameter is None and names else parameter
        self.row = positions[0] if row is None and positions else row

    def format_message(
        self, format_parameter: Callable[[Parameter], str] = str, format_row: Callable[[Row], str] = str
    ) -> str:
        """Return the message with each `Parameter` and `Row` written by the given function."""

        def format_part(part: MessagePart) -> str:
            if isinstance(part, Parameter):
                return format_parameter(part)
            return format_row(part) if isinstance(part, Row) else str(part)

        return "".join(map(format_part, self.parts))

    def resolve_column_names(self, names: Any) -> None:
        """Replace each `Column` in the message by its entry in `names`, unless that is its position."""
        for part in self.parts:
            if isinstance(part, Column) and (name := names[part.position]) != part.position:
                self.parts = tuple(f"column {str(name)!r}" if old is part else old for old in self.parts)
                self.args, self.column = (self.format_message(),), name


class InputError(CarvingError, ValueError):
    """An argument or file cannot be analysed. The message names the cause and the remedy."""


class SolverError(CarvingError, RuntimeError):
    """A computation did not reach its tolerance, so no number is reported."""


class CarvingWarning(UserWarning):
    """The result is valid, but part of the data or of the request needed special handling."""
