import os
import subprocess
import sys
from pathlib import Path

import pytest

HELP_SCRIPT = """
import sys
from contextlib import suppress
from carvejax.cli.main import main
with suppress(SystemExit):
    main(sys.argv[1:])
print("loaded:", sorted({"jax", "numpy", "pandas", "duckdb"} & set(sys.modules)))
"""


@pytest.fixture
def run_python(tmp_path):
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("JAX_")}
    environment = inherited | {
        "PYTHONPATH": str(Path(__file__).parents[2]),
        "HOME": str(tmp_path),
        "XDG_CACHE_HOME": str(tmp_path / "cache"),
    }
    return lambda *arguments, **overrides: subprocess.run(
        [sys.executable, *arguments],
        cwd=tmp_path,
        env=environment | overrides,
        capture_output=True,
        text=True,
    )


@pytest.mark.parametrize("command", ["", "lasso", "select", "summaries", "gwas", "arms", "simulate", "plan"])
def test_help_shows_example_and_imports_no_numeric_library(run_python, command):
    stdout = run_python("-c", HELP_SCRIPT, *command.split(), "--help").stdout
    assert f"\n  carvejax {command}" in stdout and stdout.endswith("loaded: []\n")


def test_second_run_reuses_compilation_cache(run_python, tmp_path):
    def list_cache_after_run(row_count):
        lines = ["name,pilot_estimate,pilot_se,fresh_estimate,fresh_se", *["é,3,1,2,1"] * row_count]
        (tmp_path / "t.csv").write_text("\n".join(lines), encoding="utf-8")
        process = run_python("-m", "carvejax", "summaries", "t.csv", PYTHONIOENCODING="ascii")
        assert (process.returncode, process.stderr) == (0, "") and f"{row_count} selected" in process.stdout
        return set(tmp_path.rglob("*-cache"))

    cache_entries = list_cache_after_run(2)
    assert cache_entries and list_cache_after_run(9) == cache_entries
    truncated_entry = min(cache_entries, key=lambda path: path.stat().st_size)
    truncated_entry.write_bytes(truncated_entry.read_bytes()[:20])
    assert truncated_entry not in list_cache_after_run(2)
