"""Simulated two-stage experiments with a drifting baseline, and the true values of their estimands."""

import warnings
from dataclasses import dataclass

import numpy as np
import pandas as pd

import carvejax as cj

PREFIXES = {"own": "", "lift": "lift_", "relative": "relative_lift_"}
_CELL = ["experiment", "arm", "stage"]


@dataclass(frozen=True)
class Design:
    """An experiment with a control and a challenger for each of `effects`."""

    form: str = "rates"
    """"rates", "means", "rows" (one value a unit) or "users" (clicks and impressions of each user)."""
    baselines: tuple[float, float] = (0.05, 0.05)
    """The control's mean in the pilot and in the fresh stage."""
    effects: tuple[float, ...] = (0.0, 0.0, 0.0)
    """The relative lifts in the pilot."""
    is_multiplicative: bool = False
    """Whether drift scales the lifts and the standard deviation."""
    pilot_size: int = 10_000
    """The units of each arm in the pilot."""
    fresh_size: int = 20_000
    """The units of the control and a challenger together in the fresh stage."""
    control_fraction: float = 0.5
    """The control's fraction of `fresh_size`."""
    variation: float = 0.2
    """The coefficient of variation of a unit's value in the pilot, or of a row's true rate."""
    day_count: int = 1
    """The days in each stage. With several, the control's fraction moves from 1/2 to `control_fraction`."""
    day_variation: float = 0.0
    """The standard deviation of the log of a factor that all arms share on one day."""
    day_trend: float = 0.0
    """The rise of that log over each stage."""


def _build_cells(design, experiment_count, rng):
    """Return the size and true mean of each experiment, arm, stage and day."""
    levels = [range(experiment_count), range(len(design.effects) + 1), range(2), range(design.day_count)]
    cells = pd.MultiIndex.from_product(levels, names=[*_CELL, "day"]).to_frame(index=False)
    experiment, arm, stage, day = cells.to_numpy().T
    progress = (day + 1) / design.day_count
    fraction = 0.5 + (design.control_fraction - 0.5) * progress
    size = np.where(stage, design.fresh_size * np.where(arm, 1 - fraction, fraction), design.pilot_size)
    baseline, effect = np.take(design.baselines, stage), np.take((0.0, *design.effects), arm)
    noise = rng.normal(size=(experiment_count, 2, design.day_count))[experiment, stage, day]
    log_factor = design.day_variation * (noise - design.day_variation / 2)
    daily_baseline = baseline * np.exp(design.day_trend * (progress - progress.mean()))
    scale = daily_baseline if design.is_multiplicative else design.baselines[0]
    expected = daily_baseline + effect * scale
    return cells.assign(
        size=np.maximum(np.round(size / design.day_count), 1).astype(int),
        expected=expected,
        truth=expected + np.expm1(log_factor) * (expected if design.is_multiplicative else daily_baseline),
        sd=design.variation * scale,
    )


def _draw_table(design, cells, rng):
    keys = [*_CELL, "day"] if design.day_count > 1 else _CELL
    if design.form == "means":
        se = cells["sd"] / np.sqrt(cells["size"])
        return cells[keys].assign(mean=rng.normal(cells["truth"], se), se=se)
    if design.form == "rates":
        return cells[keys].assign(successes=rng.binomial(cells["size"], cells["truth"]), trials=cells["size"])
    rows = cells[[*keys, "truth", "sd"]].take(cells.index.repeat(cells["size"]))
    if design.form == "rows":
        return rows[keys].assign(value=rng.normal(rows["truth"], rows["sd"]))
    trials = np.ceil(rng.lognormal(2.0, 1.0, len(rows))).astype(int)
    concentration = (1 - rows["truth"]) / (rows["truth"] * design.variation**2) - 1
    rates = rng.beta(rows["truth"] * concentration, (1 - rows["truth"]) * concentration)
    return rows[keys].assign(successes=rng.binomial(trials, rates), trials=trials)


def simulate_experiments(design, experiment_count, rng):
    """Return the input table, whose control is arm 0, and the true estimands of each experiment and arm."""
    cells = _build_cells(design, experiment_count, rng)
    table = _draw_table(design, cells, rng)
    if design.form == "means":
        cells["size"] = table["se"] ** -2
    elif design.form == "users":
        cells["size"] = table.groupby([key for key in cells if key in table])["trials"].sum().to_numpy()
    size, truth, expected = (
        cells[name].to_numpy(float).reshape(experiment_count, len(design.effects) + 1, -1)
        for name in ("size", "truth", "expected")
    )
    weights = size * size[:, :1] / (size + size[:, :1])
    estimands = {
        "own": np.average(expected, 2, size),
        "lift": np.average(truth - truth[:, :1], 2, weights),
        "relative": (weights * truth).sum(2) / (weights * truth[:, :1]).sum(2) - 1,
    }
    labels = [np.arange(count).astype(str) for count in size.shape[:2]]
    index = pd.MultiIndex.from_product(labels, names=_CELL[:2])
    return table, pd.DataFrame({name: values.ravel() for name, values in estimands.items()}, index)


def summarize_experiments(table, level, **options):
    with warnings.catch_warnings(action="ignore", category=cj.CarvingWarning):
        return cj.carve_arms(table, **options).summary(level)


def find_covered(summary, estimands):
    """Return whether each winner's interval covers each estimand that `summary` has."""
    truth = estimands.loc[summary.index]
    return pd.DataFrame(
        {
            name: truth[name].between(summary[f"{prefix}lower"], summary[f"{prefix}upper"])
            for name, prefix in PREFIXES.items()
            if f"{prefix}lower" in summary
        }
    )
