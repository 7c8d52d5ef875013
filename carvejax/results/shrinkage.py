"""Empirical Bayes posterior means, under a mixture of normal priors fitted to all candidate effects."""

import numpy as np
from scipy.special import expit

# The size of a cell in standard errors and in log standard error, small enough for a linear expansion.
CELL_WIDTH, CELL_LOG_SE_WIDTH = 0.2, 0.05
# Beyond this many standard errors, shrinkage is slight, so cells and the grid of locations widen.
LINEAR_RANGE = 8.0
# Inputs are clipped to this multiple of the median standard error, so that no product overflows.
MAX_RATIO = 1e40
# Scales about double. A step of exactly log(2) would let rounding decide their number on integer data.
LOG_SCALE_STEP = 0.7
# The standard deviation of a location component in grid steps. Narrower ones fit noise under flat priors.
LOCATION_SD = 0.7
# In standard errors. Locations on a coarser grid would cost time and barely shrink.
MAX_GRID_STEP = 4.0
# Added to each scale component's count, so that a wide one remains for an isolated large effect.
PSEUDOCOUNT = 0.3
# Part of the estimator's definition. Further iterations mostly trade weight between similar components.
ITERATION_COUNT = 80
# Plain EM needs about 1,000 iterations at d = 1e6. Momentum fades below this count, where it would oscillate.
MOMENTUM, MOMENTUM_COUNT = 0.9, 5.0


def _compute_axis_slope(x: np.ndarray | float, center: float, limit: np.ndarray | float) -> np.ndarray:
    """Return the derivative of `_compress_axis`, up to a factor that does not depend on `x`."""
    return 1 / np.hypot(1, x / limit) + 1 / np.hypot(1, (x - center) / limit)


def _compress_axis(x: np.ndarray, center: float, se: np.ndarray | float) -> np.ndarray:
    """Return a coordinate that is linear in `x / se` near 0 and `center`, and logarithmic elsewhere."""
    limit = LINEAR_RANGE * se
    distance = np.arcsinh(x / limit) + np.arcsinh((x - center) / limit)
    return LINEAR_RANGE * distance / _compute_axis_slope(0.0, center, limit)


def _rank_keys(keys: np.ndarray) -> np.ndarray:
    """Return the dense ranks of whole-numbered `keys`, without sorting."""
    offsets = (keys - keys.min()).astype(np.intp)
    return (np.cumsum(np.bincount(offsets) > 0) - 1)[offsets]


def _assign_cells(x: np.ndarray, se: np.ndarray, center: float) -> np.ndarray:
    """Return the cell of each (x, se) pair. Both axes are compressed, which bounds the number of cells."""
    rows = _rank_keys(np.rint(np.arcsinh(np.log(se)) / CELL_LOG_SE_WIDTH))
    row_se = np.bincount(rows, se) / np.bincount(rows)
    return _rank_keys(np.rint(_compress_axis(x, center, row_se[rows]) / CELL_WIDTH) * len(row_se) + rows)


def _build_components(
    x: np.ndarray, se: np.ndarray, counts: np.ndarray, center: float
) -> tuple[np.ndarray, np.ndarray, int]:
    """Return the components' means and variances, and the number of scale components, which come first."""
    max_scale = 2 * max(np.abs(x).max(), np.abs(x - center).max(), 1.0)
    log_scales = np.arange(np.log(se.min()), np.log(max_scale) + LOG_SCALE_STEP, LOG_SCALE_STEP)
    scale_variances = np.append(0.0, np.exp(2 * log_scales))
    bins = _rank_keys(np.rint(_compress_axis(x, center, 1.0)))
    locations = np.bincount(bins, counts * x) / np.bincount(bins, counts)
    grid_steps = _compute_axis_slope(0.0, center, LINEAR_RANGE) / _compute_axis_slope(
        locations, center, LINEAR_RANGE
    )
    locations, grid_steps = locations[grid_steps < MAX_GRID_STEP], grid_steps[grid_steps < MAX_GRID_STEP]
    means = np.append(np.repeat([0.0, center], len(scale_variances)), locations)
    # The center is estimated, so its components include its sampling variance.
    variances = [scale_variances, scale_variances + 1 / counts.sum(), (LOCATION_SD * grid_steps) ** 2]
    return means, np.concatenate(variances), 2 * len(scale_variances)


def _fit_mixture(likelihoods: np.ndarray, counts: np.ndarray, scale_count: int) -> tuple[np.ndarray, float]:
    """Return the (component, cell) responsibilities of leave-one-out EM, and the penalised log-likelihood."""
    pseudocounts = PSEUDOCOUNT * (np.arange(len(likelihoods)) < scale_count)
    responsibilities = likelihoods / likelihoods.sum(axis=0)
    totals = responsibilities @ counts + pseudocounts
    for _ in range(ITERATION_COUNT):
        previous_totals, totals = totals, responsibilities @ counts + pseudocounts
        growth = ((totals + MOMENTUM_COUNT) / (previous_totals + MOMENTUM_COUNT)) ** MOMENTUM
        # An effect's own share is left out, so that it cannot support a component alone.
        np.subtract(totals[:, None], responsibilities, out=responsibilities)
        responsibilities *= growth[:, None]
        responsibilities *= likelihoods
        densities = responsibilities.sum(axis=0)
        responsibilities /= densities
    # Akaike's penalty, since neighbouring effects still support each other's location component.
    penalty = np.minimum(totals[scale_count:], 1.0).sum()
    return responsibilities, counts @ np.log(densities / (totals @ growth - 1)) - penalty


def estimate_posterior_means(
    estimates: np.ndarray, standard_errors: np.ndarray, indices: np.ndarray
) -> np.ndarray:
    return estimate_posterior_moments(estimates, standard_errors, indices)[0]


def estimate_posterior_moments(
    estimates: np.ndarray,
    standard_errors: np.ndarray,
    indices: np.ndarray,
    multiplicities: np.ndarray | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the posterior means and variances of the effects `indices`, under a prior fitted to all.

    Two priors are averaged by their penalised leave-one-out likelihoods: a scale mixture of normals around
    0 and around the median estimate, and the same with narrow normals on a grid of locations.
    `estimates` and `standard_errors` are finite, have shape (d,), and include the dropped effects.
    `multiplicities` lets an entry stand for several effects, and does not enter the medians.
    """
    unit = np.median(standard_errors)
    x = np.clip(estimates / unit, -MAX_RATIO, MAX_RATIO)
    se = np.clip(standard_errors / unit, 1 / MAX_RATIO, MAX_RATIO)
    center = float(np.median(x))
    cells = _assign_cells(x, se, center)
    entry_counts = np.ones(len(x)) if multiplicities is None else multiplicities
    counts = np.bincount(cells, entry_counts)
    cell_x, cell_se = (np.bincount(cells, entry_counts * values) / counts for values in (x, se))
    means, variances, scale_count = _build_components(cell_x, cell_se, counts, center)

    # Each component's shrinkage factor, and the shift of its posterior mean in standard errors.
    factors = cell_se**2 / (variances[:, None] + cell_se**2)
    shifts = factors * (means[:, None] - cell_x) / cell_se
    likelihoods = np.sqrt(factors) * np.exp(-(shifts**2) / factors / 2)
    weights, log_likelihood = _fit_mixture(likelihoods, counts, scale_count)
    scale_weights, scale_log_likelihood = _fit_mixture(likelihoods[:scale_count], counts, scale_count)
    weights *= expit(log_likelihood - scale_log_likelihood)
    weights[:scale_count] += expit(scale_log_likelihood - log_likelihood) * scale_weights

    # Expand the shift to first order in x and log(se) around each cell's mean, so the cost is O(d).
    shift = (weights * shifts).sum(axis=0)
    curvatures = shifts**2 - factors
    x_slope = (weights * curvatures).sum(axis=0) - shift**2
    se_slope = (weights * (2 * shifts * (1 - factors) + (shifts - shift) * curvatures)).sum(axis=0)
    cells = cells[indices]
    correction = (cell_se * shift)[cells] + x_slope[cells] * (x[indices] - cell_x[cells])
    correction += (cell_se * se_slope)[cells] * np.log(se[indices] / cell_se[cells])
    return estimates[indices] + unit * correction, standard_errors[indices] * (
        standard_errors[indices] * np.maximum(1 + x_slope[cells], 0.0)
    )
