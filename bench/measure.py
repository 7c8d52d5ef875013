"""What the benchmarks share: timing, new processes, peak memory and tables. It also runs on Python 3.14."""

import json
import os
import re
import subprocess
import sys
import time
from pathlib import Path

ROOT = Path(__file__).parents[1]


def time_call(function, *arguments, **options):
    """Return the seconds that a call takes, and its result."""
    start = time.perf_counter()
    result = function(*arguments, **options)
    return time.perf_counter() - start, result


def get_peak_megabytes():
    """Return this process's peak resident memory, on Linux. getrusage includes the parent's peak."""
    return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def time_python(*arguments, interpreter=sys.executable, **environment):
    """Return the seconds that a Python process takes from start to exit, and its standard output."""
    command = [interpreter, *map(str, arguments)]
    return time_call(subprocess.check_output, command, cwd=ROOT, env=os.environ | environment, text=True)


def run_in_new_process(module, function, *arguments, core_count=None, **environment):
    """Return the result of a function in `bench`, from a new process on the first `core_count` cores."""
    set_affinity = (
        ""
        if core_count is None
        else f"os.sched_setaffinity(0, {sorted(os.sched_getaffinity(0))[:core_count]}); "
    )
    call = f"from bench.{module} import {function}; print(json.dumps({function}(*{arguments!r})))"
    return json.loads(
        time_python("-c", f"import json, os; {set_affinity}{call}", **environment)[1].splitlines()[-1]
    )


def format_markdown_table(rows):
    header, *body = ("| " + " | ".join(map(str, row)) + " |" for row in rows)
    return "\n".join([header, "|---" * len(rows[0]) + "|", *body])


def _format_cell(value):
    if not isinstance(value, float):
        return str(value)
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def print_table(records):
    """Print dictionaries with the same keys as a Markdown table, each as soon as it is measured."""
    for index, record in enumerate(records):
        lines = format_markdown_table(
            [list(record), [_format_cell(value) for value in record.values()]]
        ).splitlines()
        print(*lines[2 * bool(index) :], sep="\n", flush=True)
    print()
