"""The progress bar of batches and studies."""

import sys

lazy from tqdm import tqdm


def create_progress_bar(total: int, unit: str, progress: bool | None) -> tqdm:
    """Return a bar on standard error. If `progress` is None, it shows in a terminal or a notebook."""
    is_interactive = sys.stderr.isatty() or "ipykernel" in sys.modules
    is_shown = is_interactive if progress is None else progress
    return tqdm(total=total, unit=f" {unit}", unit_scale=total >= 10**4, disable=not is_shown, leave=False)
