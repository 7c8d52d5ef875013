"""Notes on the winners that needed special handling."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from carvejax.applications.arms.cells import Cells
from carvejax.errors import format_name_list


def format_arm_names(index: pd.Index) -> np.ndarray:
    return np.array(
        [f"{experiment}: {arm}" if experiment else arm for experiment, arm in index], dtype=object
    )


def build_zero_control_notes(control_means: np.ndarray, names: np.ndarray) -> list[str]:
    description = "winners whose relative lift has no estimate, the control's mean being 0"
    return _format_notes({description: names[control_means == 0]})


def build_pairing_notes(cells: Cells, names: np.ndarray) -> list[str]:
    row_count = int(cells.unpaired_row_count.sum())
    lacks_pilot, omits_rows = cells.pair_size[0] == 0, cells.unpaired_row_count > 0
    groups = {
        "winners with no control in the pilot, whose lift is the fresh stage's": names[lacks_pilot],
        f"winners whose lift omits periods that lack either arm, {row_count:,} rows in all": names[
            omits_rows
        ],
    }
    return _format_notes(groups) + build_zero_control_notes(
        (cells.pair_size * cells.control.mean).sum(0), names
    )


def describe_arms(index: pd.Index, masks: Mapping[str, np.ndarray]) -> list[str]:
    """Return a note for each of `masks` that holds an arm, with its count and the first names."""
    return _format_notes(
        {description: format_arm_names(index[mask]) for description, mask in masks.items() if mask.any()}
    )


def describe_empty_experiments(index: pd.Index, has_competed: np.ndarray) -> list[str]:
    experiments = index.get_level_values("experiment")
    return _format_notes(
        {"experiments with no competing arm": experiments.unique().difference(experiments[has_competed])}
    )


def _format_notes(groups: Mapping[str, np.ndarray | pd.Index]) -> list[str]:
    return [
        f"{description}: {len(names):,} ({format_name_list(names, 3)})"
        for description, names in groups.items()
        if len(names)
    ]
