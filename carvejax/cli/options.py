"""The parser, the argument types, and the options that several commands share."""

import argparse
import math
import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn

from carvejax.errors import InputError, format_name_list
from carvejax.io.source import TableFile
lazy from carvejax.data import validation

TABLE_HELP = "CSV, TSV, Parquet, Excel, Stata, SPSS or SAS"
_SEPARATORS = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";"}


class Parser(argparse.ArgumentParser):
    """An argument parser with one-line errors. `args.parser` is the parser of the command that runs."""

    def __init__(self, **options: Any) -> None:
        super().__init__(formatter_class=argparse.RawDescriptionHelpFormatter, **options)
        self.set_defaults(parser=self, given_options=frozenset())
        self.register("action", None, StoreOnce)

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: error: {message} (see {self.prog} --help)\n")

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        namespace, unrecognized = super().parse_known_args(args, namespace)
        if getattr(namespace, "table", "") is None:
            namespace.table = self._extract_table(namespace)
        return namespace, unrecognized

    def _extract_table(self, namespace: argparse.Namespace) -> InputPath:
        """Remove and return the table's path, which an `ExtendColumns` option read as its last column."""
        candidates = getattr(namespace, "table_candidates", [])
        if len(candidates) > 1:
            candidates = [
                (name, index) for name, index in candidates if os.path.exists(getattr(namespace, name)[index])
            ]
        if len(candidates) != 1:
            self.error("the following arguments are required: table")
        [(name, index)] = candidates
        return InputPath(getattr(namespace, name).pop(index))

    def find_option(self, name: str) -> argparse.Action | None:
        """Return the option whose value is stored in the attribute `name`, if there is one."""
        return next(
            (action for action in self._actions if action.dest == name and action.option_strings), None
        )


class InputPath(str):
    """The path of a file that the command reads, and so must never write."""


class StoreOnce(argparse.Action):
    """Store a value, reject a different second one, and add the name to `given_options`."""

    def __call__(self, parser: Any, namespace: Any, values: Any, option_string: str | None = None) -> None:
        if self.dest in namespace.given_options and getattr(namespace, self.dest) != values:
            raise argparse.ArgumentError(self, "given twice with different values; give it once")
        namespace.given_options |= {self.dest}
        setattr(namespace, self.dest, values)


class ExtendColumns(argparse.Action):
    """Collect column names, and record the index of a last value that could be the table's path."""

    def __call__(self, parser: Any, namespace: Any, values: Any, option_string: str | None = None) -> None:
        columns = [*(getattr(namespace, self.dest) or []), *values]
        setattr(namespace, self.dest, columns)
        if len(values) > 1:
            candidates = getattr(namespace, "table_candidates", [])
            namespace.table_candidates = [*candidates, (self.dest, len(columns) - 1)]


class StoreValues(ExtendColumns):
    """As `ExtendColumns`, but a second use of the option with other values is an error."""

    def __call__(self, parser: Any, namespace: Any, values: Any, option_string: str | None = None) -> None:
        if getattr(namespace, self.dest) is None:
            super().__call__(parser, namespace, values, option_string)
        elif getattr(namespace, self.dest) != values:
            raise argparse.ArgumentError(self, "given twice with different values; give it once")


class StoreKeyValuePairs(argparse.Action):
    """Collect KEY=VALUE arguments in a dictionary."""

    def __call__(self, parser: Any, namespace: Any, values: Any, option_string: str | None = None) -> None:
        setattr(namespace, self.dest, self._merge_pairs(dict(getattr(namespace, self.dest) or {}), values))

    def _merge_pairs(self, pairs: dict[str, str], values: list[str]) -> dict[str, str]:
        for pair in values:
            key, _, value = pair.partition("=")
            if not (key and value):
                raise argparse.ArgumentError(self, f"expected {self.metavar}; got {pair!r}")
            if pairs.setdefault(key.strip(), value) != value:
                raise argparse.ArgumentError(
                    self, f"{key!r} is given twice with different values; give it once"
                )
        return pairs


class AppendKeyValuePairs(StoreKeyValuePairs):
    """Collect a dictionary for each use of the option."""

    def __call__(self, parser: Any, namespace: Any, values: Any, option_string: str | None = None) -> None:
        setattr(namespace, self.dest, [*(getattr(namespace, self.dest) or []), self._merge_pairs({}, values)])


def parse_number(text: str) -> float:
    with suppress(ValueError):
        if math.isfinite(value := float(text)):
            return value
    raise argparse.ArgumentTypeError(f"must be a finite number; got {text!r}")


def _parse_and_validate[T](text: str, validate: Callable[..., T], *limits: float) -> T:
    """Parse a number, and check it with a function of `validation`."""
    try:
        return validate("the value", parse_number(text), *limits)
    except InputError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def parse_positive_number(text: str) -> float:
    return _parse_and_validate(text, validation.validate_positive_number)


def parse_fraction(text: str) -> float:
    return _parse_and_validate(text, validation.validate_open_interval, 0, 1)


def parse_count(text: str) -> int:
    return _parse_and_validate(text, validation.validate_integer)


def parse_seed(text: str) -> int:
    return _parse_and_validate(text, validation.validate_integer, 0, 2**32 - 1)


def parse_weights(pairs: dict[str, str], flag: str) -> dict[str, float]:
    try:
        return {name: float(weight) for name, weight in pairs.items()}
    except ValueError:
        raise InputError(f"{flag} takes numbers as weights; got {format_name_list(pairs.values())}") from None


def add_command(
    subparsers: Any, name: str, run_command: Callable[..., Any] | None, summary: str, epilog: str
) -> Parser:
    description = f"{summary[0].upper()}{summary[1:]}."
    parser = subparsers.add_parser(name, help=summary, description=description, epilog=epilog)
    parser.set_defaults(run_command=run_command)
    return parser


def add_output_options(parser: Parser, with_level: bool = True) -> None:
    add_argument = parser.add_argument_group("output").add_argument
    if with_level:
        add_argument("--level", type=parse_fraction, default=0.95, help="confidence level (default: 0.95)")
    add_argument("--out", type=Path, metavar="FILE", help="write the table: .csv, .tsv, .parquet or .json")
    add_argument("--plot", type=Path, metavar="FILE", help="save a plot: .png, .pdf or .svg")


def add_reading_options(parser: Parser) -> None:
    group = parser.add_argument_group("reading (detected from the file unless given)")
    group.add_argument("--separator", metavar="CHAR", help="one character, or tab, space, comma or semicolon")
    group.add_argument("--decimal", choices=(".", ","), metavar="MARK", help="the decimal mark: . or ,")
    group.add_argument(
        "--thousands", choices=(".", ","), metavar="MARK", help="the thousands separator: . or ,"
    )
    group.add_argument("--encoding", help="the text encoding, if not UTF-8, UTF-16 or cp1252")
    group.add_argument(
        "--sheet", help="the sheet of a workbook (default: the first visible one with a table)"
    )


def add_columns_option(parser: Any, flag: str, roles: str) -> None:
    parser.add_argument(
        flag, action=StoreKeyValuePairs, nargs="+", default={}, metavar="ROLE=COLUMN", help=f"roles: {roles}"
    )


def parse_stage_correlation(text: str) -> float | str:
    return text if text == "nested" else _parse_and_validate(text, validation.validate_open_interval, -1, 1)


def add_stage_correlation_option(parser: Parser, allows_nested: bool = True) -> None:
    parser.add_argument(
        "--stage-correlation",
        type=parse_stage_correlation,
        default=0.0,
        metavar="R",
        help="of two stages that share data"
        + allows_nested * ", or 'nested' if each contains those before it",
    )


def add_stage_labels_option(parser: Parser) -> None:
    parser.add_argument(
        "--stages", nargs="+", metavar="LABEL", help="the stages in order, unless they are numbers"
    )


def add_condition_on_option(add_argument: Callable[..., Any]) -> None:
    help_text = "each effect's own selection (default), or the whole selected set and its signs"
    add_argument("--condition-on", choices=("own", "set"), default="own", help=help_text)


def parse_pilot_fraction(text: str) -> float:
    """Parse a fraction that may be 1, which gives one stage."""
    return 1.0 if parse_number(text) == 1 else parse_fraction(text)


def add_pilot_option(
    add_argument: Callable[..., Any], parse: Callable[[str], float] = parse_fraction
) -> None:
    add_argument("--pilot", type=parse, default=0.75, help="the fraction of rows that select (default: 0.75)")


def add_sample_options(parser: Parser) -> None:
    add_argument = parser.add_argument
    add_argument("--n", type=parse_count, required=True, help="rows for each effect, both stages together")
    add_argument(
        "--sigma",
        type=parse_positive_number,
        default=1.0,
        help="an observation's standard deviation (default: 1)",
    )
    add_argument(
        "--two-sample", action="store_true", help="effects are differences between two samples of n rows"
    )


def add_replicate_options(parser: Parser, default: int | None) -> None:
    help_text = f"replicates in which something is selected{f' (default: {default})' if default else ''}"
    parser.add_argument("--replicates", type=parse_count, default=default, help=help_text)
    parser.add_argument("--seed", type=parse_seed, default=0, help="default: 0")


def parse_values(args: argparse.Namespace, name: str, parse: Callable[[str], Any]) -> Any:
    """Parse the text of a `StoreValues` option, as a list unless it has one value or none."""
    try:
        values = [parse(text) for text in getattr(args, name) or []]
    except argparse.ArgumentTypeError as error:
        args.parser.error(f"argument {args.parser.find_option(name).option_strings[0]}: {error}")
    return values if len(values) > 1 else next(iter(values), None)


def get_values(args: argparse.Namespace, *names: str) -> dict[str, Any]:
    return {name: getattr(args, name) for name in names}


def reject_options(args: argparse.Namespace, names: Iterable[str], reason: str) -> None:
    """Raise `InputError` if one of the options `names` was given. `reason` follows its flag."""
    for name in names:
        option = args.parser.find_option(name)
        if name in args.given_options or getattr(args, name) != option.default:
            raise InputError(f"{option.option_strings[0]} {reason}")


def format_settings(settings: dict[str, Any]) -> str:
    return ", ".join(f"{name}: {value}" for name, value in settings.items() if value is not None)


def build_table_file(path: str, args: argparse.Namespace) -> TableFile:
    return TableFile(
        Path(path),
        _SEPARATORS.get(args.separator, args.separator),
        args.decimal,
        args.sheet,
        args.thousands,
        args.encoding,
    )
