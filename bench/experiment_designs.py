"""Simulated experiments of any number of stages, in every form of outcome, with arms dropped by a rule."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

_UNIT_ROW_COUNT = 3


@dataclass(frozen=True)
class Experiment:
    """An experiment whose arm 0 is the control, with a challenger for each of `effects`."""

    form: str = "means"
    """"means", "rates", "exposure", "rows", "ratios", "clusters" or "cuped"."""
    effects: tuple[float, ...] = (0.0,) * 4
    """The lifts, in standard errors of one arm's mean in the first stage."""
    counts: tuple[int, ...] = (1,)
    """The challengers that go on after each stage that selects."""
    sizes: tuple[float, ...] = (1.0, 1.0)
    """Of each stage, relative to the first."""
    control_sizes: tuple[float, ...] = (1.0,)
    """The control's size over a challenger's, in each stage or in all."""
    drift: float = 0.0
    """The change of the baseline from each stage to the next, in the same standard errors."""
    effect_sd: float = 0.0
    """The standard deviation of a normal term that is added to each lift."""
    continuation_z: float | None = None
    lowest: bool = False
    ranks_unadjusted: bool = False

    @property
    def options(self):
        """The arguments of `carve_arms`."""
        options = {
            "control": 0,
            "top": self.counts,
            "lowest": self.lowest,
            "continuation_z": self.continuation_z,
        }
        columns = {"clusters": {"columns": {"cluster": "site"}}, "cuped": {"covariates": ["before"]}}
        return options | columns.get(self.form, {})


# The units of an arm in the first stage, the baseline, and the standard deviation of one unit's outcome.
_SCALES = {
    "means": (1, 20.0, 1.0),
    "rates": (4000, 0.05, 0.218),
    "exposure": (500, 0.2, 0.447),
    "rows": (50, 3.0, 1.0),
    "ratios": (60, 10.0, 3.0),
    "clusters": (30, 3.0, 1.0),
    "cuped": (50, 3.0, 0.6),
}


def _draw_units(form, means, unit_count, rng):
    """Return the columns of `unit_count` units for each of `means`, and each unit's total and size."""
    shape, means = (*means.shape, unit_count), means[..., None]
    if form == "ratios":
        orders = rng.poisson(rng.gamma(2.0, 1.5, shape))
        revenue = orders * means * rng.gamma(25.0, 0.04, shape) + np.sqrt(orders) * rng.normal(0, 3, shape)
        return {"numerator": revenue, "denominator": orders}, revenue, orders
    if form == "clusters":
        values = (means + rng.normal(0, 0.8, shape))[..., None] + rng.normal(size=(*shape, _UNIT_ROW_COUNT))
        sites = np.arange(np.prod(shape)).reshape(*shape, 1) + np.zeros(_UNIT_ROW_COUNT, int)
        return {"value": values, "site": sites}, values.mean(-1), np.ones(shape)
    if form == "cuped":
        before = rng.exponential(size=shape)
        values = means + 0.8 * (before - 1) + rng.normal(0, 0.6, shape)
        return {"value": values, "before": before}, values, np.ones(shape)
    values = means + rng.normal(size=shape)
    return {"value": values}, values, np.ones(shape)


def _draw_stage(design, means, size, rng):
    """Return the columns of one stage, and each arm's total, size and variance of the total."""
    if design.form == "means":
        estimates = means + rng.normal(size=means.shape) / np.sqrt(size)
        return (
            {"mean": estimates, "se": 0 * means + size**-0.5},
            estimates * size,
            size + 0 * means,
            size + 0 * means,
        )
    if design.form == "rates":
        counts = rng.binomial(int(size), means)
        return (
            {"successes": counts, "trials": 0 * counts + int(size)},
            counts,
            int(size) + 0 * means,
            counts * (1 - counts / int(size)),
        )
    if design.form == "exposure":
        counts = rng.poisson(size * means)
        return {"events": counts, "person_years": 0 * means + size}, counts, size + 0 * means, counts
    columns, totals, sizes = _draw_units(design.form, means, int(size), rng)
    return columns, *_sum_units(totals, sizes)


def _sum_units(totals, sizes):
    total, size = totals.sum(-1), sizes.sum(-1)
    residuals = totals - (total / size)[..., None] * sizes
    return total, size, (residuals**2 / (1 - sizes / size[..., None])).sum(-1)


def _adjust_totals(groups, is_alive):
    """Return each arm's total after CUPED, which is fitted within the arms that are in the experiment."""
    square_sum = product_sum = covariate_sum = count = 0
    masks = np.split(is_alive, [1], 1)
    for (columns, *_), mask in zip(groups, masks, strict=True):
        centered = columns["before"] - columns["before"].mean(-1, keepdims=True)
        square_sum += ((centered**2).sum(-1) * mask).sum(1)
        product_sum += ((centered * columns["value"]).sum(-1) * mask).sum(1)
        covariate_sum += (columns["before"].sum(-1) * mask).sum(1)
        count += centered.shape[-1] * mask.sum(1)
    slope, center = (
        (top / bottom)[:, None, None] for top, bottom in ((product_sum, square_sum), (covariate_sum, count))
    )
    return np.hstack(
        [(columns["value"] - slope * (columns["before"] - center)).sum(-1) for columns, *_ in groups]
    )


def _tabulate_stage(groups, is_alive, stage):
    frames = []
    for (columns, *_), mask, first_arm in zip(groups, np.split(is_alive, [1], 1), (0, 1), strict=True):
        experiments, arms = np.nonzero(mask)
        row_count = next(iter(columns.values()))[0, 0].size
        frame = pd.DataFrame({name: values[mask].ravel() for name, values in columns.items()})
        keys = {"experiment": experiments.repeat(row_count), "arm": first_arm + arms.repeat(row_count)}
        frames.append(frame.assign(**keys, stage=stage + 1))
        if "site" in frame:
            frames[-1]["site"] = frame["site"] * 100 + 2 * stage + first_arm
    return pd.concat(frames)


def simulate_experiments(design, experiment_count, rng):
    """Return the input table, and the true own mean, lift and relative lift of each experiment and arm."""
    unit_count, baseline, sd = _SCALES[design.form]
    se, sign, shape = (
        sd / np.sqrt(unit_count),
        -1 if design.lowest else 1,
        (experiment_count, len(design.effects)),
    )
    lifts = se * np.pad(design.effects + design.effect_sd * rng.normal(size=shape), ((0, 0), (1, 0)))
    is_alive, sums = np.ones(lifts.shape, bool), np.zeros((3, *lifts.shape))
    frames, sizes, baselines = [], [], baseline + se * design.drift * np.arange(len(design.sizes))
    for stage, size in enumerate(design.sizes):
        control_size = design.control_sizes[stage % len(design.control_sizes)]
        groups = [
            _draw_stage(design, baselines[stage] + arm_lifts, unit_count * size * factor, rng)
            for arm_lifts, factor in zip(np.split(lifts, [1], 1), (control_size, 1.0), strict=True)
        ]
        frames.append(_tabulate_stage(groups, is_alive, stage))
        stage_sums = np.array([np.hstack(pair) for pair in list(zip(*groups, strict=True))[1:]])
        if design.form == "cuped" and not design.ranks_unadjusted:
            with np.errstate(invalid="ignore"):
                stage_sums[0] = _adjust_totals(groups, is_alive)
        sums += stage_sums
        sizes.append(stage_sums[1])
        if stage < len(design.counts):
            means, variances = sign * sums[0] / sums[1], sums[2] / sums[1] ** 2
            scores = np.where(is_alive, means, -np.inf)[:, 1:]
            is_alive[:, 1:] &= scores >= np.sort(scores)[:, [-design.counts[stage]]]
            if design.continuation_z is not None:
                bounds = design.continuation_z * np.sqrt(variances + variances[:, :1])
                is_alive[:, 1:] &= (means - means[:, :1] > bounds)[:, 1:]
            is_alive[:, 0] = is_alive[:, 1:].any(1)
    sizes = np.array(sizes)
    pair_sizes, stage_baselines = (
        sizes * sizes[..., :1] / (sizes + sizes[..., :1]),
        baselines[:, None, None] + 0 * sizes,
    )
    estimands = {
        "own": np.average(stage_baselines, 0, sizes) + lifts,
        "lift": lifts,
        "relative": lifts / np.average(stage_baselines, 0, pair_sizes),
    }
    index = pd.MultiIndex.from_product(
        [np.arange(count).astype(str) for count in lifts.shape], names=["experiment", "arm"]
    )
    return pd.concat(frames), pd.DataFrame(
        {name: values.ravel() for name, values in estimands.items()}, index
    )
