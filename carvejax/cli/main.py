"""The entry point: parse the command line, run the command, and map errors to exit statuses."""

import gc
import io
import os
import sys
import warnings
from collections.abc import Sequence

from carvejax import __version__
from carvejax.cli import arms, gwas, lasso, mr, plan, select, simulate, stages, summaries
from carvejax.cli.compilation_cache import enable_compilation_cache, remove_damaged_entries
from carvejax.cli.messages import format_error, print_diagnostic
from carvejax.cli.options import Parser
from carvejax.cli.report import validate_outputs, write_outputs
from carvejax.errors import CarvingError, CarvingWarning, InputError

_COMMANDS = (lasso, select, summaries, stages, gwas, mr, arms, simulate, plan)


def build_parser() -> Parser:
    parser = Parser(
        prog="carvejax",
        description="Intervals that use all the data and allow for selection on a pilot sample.",
        epilog="example:\n  carvejax lasso table.csv --response y\n\nEach command has its own --help.",
    )
    parser.add_argument("--version", action="version", version=f"carvejax {__version__}")
    subparsers = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for command in _COMMANDS:
        command.register_command(subparsers)
    return parser


def run(argv: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit status.

    That is 0, 1 if the result could not be computed or saved, 2 for invalid input, or 3 for a partial result.
    """
    args = build_parser().parse_args(argv)
    try:
        validate_outputs(args)
        with warnings.catch_warnings(record=True) as recorded_warnings:
            warnings.simplefilter("always", CarvingWarning)
            report = args.run_command(args)
            write_outputs(report, args)
    except BrokenPipeError:
        raise
    except CarvingError as error:
        print_diagnostic("error", format_error(error, args))
        return 2 if isinstance(error, InputError) else 1
    except (OSError, MemoryError) as error:
        print_diagnostic("error", str(error) or "out of memory")
        return 1
    for message in dict.fromkeys(str(warning.message) for warning in recorded_warnings):
        if not remove_damaged_entries(message):
            print_diagnostic("warning", message)
    return 3 if report.is_partial else 0


def main(argv: Sequence[str] | None = None) -> int:
    """Call `run` with the process-wide settings that the library itself must not change."""
    enable_compilation_cache()
    # At the default threshold, garbage collection during imports and at exit takes a fifth of a run.
    gc.set_threshold(500_000)
    os.environ["MPLBACKEND"] = "agg"
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        return run(argv)
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        # Otherwise Python reports the closed pipe again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    finally:
        gc.freeze()
