"""The Python 3.14 environment of the peers, and the client of the process in which they are timed."""

import pickle
import shutil
import subprocess
import sys
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from bench.measure import ROOT

PYTHON_VERSION = "3.14"
ENVIRONMENT_DIRECTORY = ROOT / "bench" / ".venv"
REQUIREMENTS_PATH = ROOT / "bench" / "peer-requirements.txt"


def _try_command(executable, *arguments):
    """Run a command with its output on standard error, and return whether it exists and succeeded."""
    path = shutil.which(executable) or shutil.which(executable, path=Path(sys.executable).parent)
    return path is not None and subprocess.run([path, *arguments], stdout=sys.stderr).returncode == 0


def create_environment(
    directory=ENVIRONMENT_DIRECTORY, version=PYTHON_VERSION, requirements_path=REQUIREMENTS_PATH
):
    """Return the interpreter in `directory`, after installing the requirements unless it already has them."""
    interpreter, installed_path = directory / "bin" / "python", directory / requirements_path.name
    if (
        interpreter.exists()
        and installed_path.exists()
        and installed_path.read_text() == requirements_path.read_text()
    ):
        return interpreter
    print(f"Installing the peers in {directory}", file=sys.stderr)
    if not (
        _try_command(f"python{version}", "-m", "venv", "--clear", directory)
        or _try_command(
            "uv",
            "venv",
            "--quiet",
            "--clear",
            "--seed",
            "--no-project",
            "--python",
            version,
            directory,
        )
    ):
        sys.exit(f"The peers need Python {version}. Install it or uv, or pass --peer-python.")
    flags = ("--quiet", "--disable-pip-version-check", "--no-deps", "--ignore-requires-python")
    if not _try_command(interpreter, "-m", "pip", "install", *flags, "-r", requirements_path):
        sys.exit(f"Could not install {requirements_path} in {directory}.")
    shutil.copyfile(requirements_path, installed_path)
    return interpreter


class PeerWorker:
    """A process that runs `bench.peers`. It starts on first use, and is idle between calls."""

    def __init__(self, interpreter=None):
        self._interpreter, self._process = interpreter, None

    @cached_property
    def interpreter(self):
        return self._interpreter or create_environment()

    def time_call(self, peer, *arguments, **options):
        """Return the seconds and the result of a peer of `bench.peers`. The seconds exclude the transfers."""
        if self._process is None:
            command = [self.interpreter, "-W", "ignore", "-m", "bench.peers"]
            self._process = subprocess.Popen(command, cwd=ROOT, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        try:
            pickle.dump((peer, arguments, options), self._process.stdin)
            self._process.stdin.flush()
            return pickle.load(self._process.stdout)
        except BrokenPipeError, EOFError:
            sys.exit(f"{peer} failed in {self.interpreter}, which exited with status {self._process.wait()}.")

    def close(self):
        if self._process is not None:
            with suppress(BrokenPipeError), self._process:
                self._process.terminate()
            self._process = None
