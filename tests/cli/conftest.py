import shlex
from types import SimpleNamespace

import pytest

from carvejax.cli.main import run


@pytest.fixture
def run_cli(capsys, tmp_path, monkeypatch):
    """Run a command line in an empty directory."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "agg")

    def run_command_line(line):
        try:
            status = run(shlex.split(line))
        except SystemExit as system_exit:
            status = system_exit.code
        out, err = capsys.readouterr()
        return SimpleNamespace(status=status, out=out, err=err)

    return run_command_line
