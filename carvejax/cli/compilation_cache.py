"""JAX's persistent compilation cache, which only the command turns on."""

import glob
import os
import re
from contextlib import suppress
from pathlib import Path

from platformdirs import user_cache_path

_READ_WARNING = re.compile(r"Error reading persistent compilation cache entry for '([\w.<>-]+)'")


def enable_compilation_cache() -> None:
    """Set defaults for the cache. JAX reads them on import, so this must run before that."""
    with suppress(OSError):
        cache_directory = user_cache_path("carvejax", ensure_exists=True)
        if os.access(cache_directory, os.W_OK):
            os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(cache_directory))
            os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")


def remove_damaged_entries(warning: str) -> bool:
    """Delete the entries of the program that `warning` says JAX could not read, and return whether it did.

    JAX compiles that program again, but never overwrites an entry.
    """
    match, cache_directory = _READ_WARNING.match(warning), os.environ.get("JAX_COMPILATION_CACHE_DIR")
    if match and cache_directory:
        with suppress(OSError):
            for path in Path(cache_directory).glob(f"{glob.escape(match[1])}-*-cache"):
                path.unlink(missing_ok=True)
            return True
    return False
