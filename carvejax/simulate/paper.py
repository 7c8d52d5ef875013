"""The simulations of Panigrahi, "Carving model-free inference"."""

from functools import partial
from itertools import product
from typing import Any

import numpy as np
lazy import pandas as pd

from carvejax.data import validation
from carvejax.data.validation import validate_finite_vector, validate_integer
from carvejax.errors import InputError, Parameter
from carvejax.orthant.barrier import Barrier
from carvejax.selectors.threshold import Threshold
from carvejax.selectors.top_k import TopK
from carvejax.simulate.design import Design
from carvejax.simulate.error_laws import ERRORS
from carvejax.simulate.lasso import Lasso
from carvejax.simulate.means import Means
from carvejax.simulate.plots import plot_pivots, plot_split_lengths, prepare_axes
from carvejax.simulate.splits import split_lengths
from carvejax.simulate.studies import Scenario, run_scenarios

LEVEL = 0.9
_POSITIVE_THRESHOLD = Threshold(0.0, two_sided=False)
# The paper's sample size and rate offset in Examples 6.1 and 6.2, and its mu and offset in Figure 1.
_TABLE_ROW_COUNT, _TABLE_DELTA, _FIGURE_MU, _FIGURE_DELTA = 50, 1e-4, -1.5, 1e-3
_STREAMS_PER_TABLE = 100


def _compute_effect(mu: float, n: int = _TABLE_ROW_COUNT, delta: float = _TABLE_DELTA) -> float:
    """Return the effect beta for which sqrt(n) beta = a_n mu, with a_n = n^(1/6 - delta)."""
    return n ** (1 / 6 - delta) * mu / np.sqrt(n)


def _build_difference_design(pilot: float, mu: float, errors: str) -> Design:
    """Example 6.1. The paper's lengths are those of a difference that has variance 1 per row."""
    return Means(
        _compute_effect(mu),
        _TABLE_ROW_COUNT,
        _POSITIVE_THRESHOLD,
        pilot=pilot,
        errors=errors,
        sigma=0.5**0.5,
        two_sample=True,
    )


def _build_top_effect_design(pilot: float, mu: float, errors: str) -> Design:
    """Example 6.2."""
    return Means([_compute_effect(mu), 0.0], _TABLE_ROW_COUNT, TopK(1), pilot=pilot, errors=errors, target=0)


def _build_lasso_design(n: int, p: int, signals: int, snr: float, errors: str, recipe: str) -> Design:
    """Example 6.3. The paper's barrier is log(1 + 1 / t) with t = sqrt(n) |beta|."""
    method = Barrier(scale=n**-0.5) if recipe == "paper" else "ep"
    return Lasso(n, p, signals, snr, errors=errors, pilot=0.5, recipe=recipe, method=method)


_DIFFERENCE_MUS, _TOP_EFFECT_MUS, _LASSO_SNRS = (-2, -1, 0), (-2.5, -1.5, 0), (0.1, 0.15, 0.2)
_TABLES: dict[int, tuple[Any, tuple[float, ...]]] = {
    1: (partial(_build_difference_design, 0.5), _DIFFERENCE_MUS),
    2: (partial(_build_top_effect_design, 0.5), _TOP_EFFECT_MUS),
    3: (partial(_build_lasso_design, 100, 50, 5), _LASSO_SNRS),
    4: (partial(_build_difference_design, 0.75), _DIFFERENCE_MUS),
    5: (partial(_build_top_effect_design, 0.75), _TOP_EFFECT_MUS),
    6: (partial(_build_lasso_design, 500, 100, 10), _LASSO_SNRS),
}


def paper_table(
    number: int,
    replicates: int | None = None,
    seed: int = 0,
    *,
    recipe: str = "robust",
    chunk: int | None = None,
    progress: bool | None = None,
) -> pd.DataFrame:
    """Reproduce one of the paper's Tables 1 to 6, of 90% intervals, in the format of `study`.

    `setting` is the paper's mu, or its signal-to-noise ratio in Tables 3 and 6. By default a cell has
    10,000 selected replicates, and 2,000 in those two, which recipe="paper" runs with the paper's own
    plug-in covariance and barrier.
    """
    number = validate_integer("number", number, 1, 6)
    build_design, settings = _TABLES[number]
    validation.validate_choice("recipe", recipe, ("robust", "paper"))
    is_lasso = number in (3, 6)
    if recipe == "paper" and not is_lasso:
        raise InputError(
            Parameter("recipe", recipe), f" is only for Tables 3 and 6; Table {number} has an exact pivot."
        )
    options = {"recipe": recipe} if is_lasso else {}
    scenarios = [
        Scenario(
            float(setting), build_design(setting, errors, **options), _STREAMS_PER_TABLE * number + index
        )
        for index, (setting, errors) in enumerate(product(settings, ERRORS))
    ]
    if replicates is None:
        replicates = 2_000 if is_lasso else 10_000
    return run_scenarios(scenarios, replicates, LEVEL, seed, chunk, progress)


def _draw_figure_1(
    sizes: tuple[int, ...] = (50, 200, 1000),
    replicates: int = 10_000,
    seed: int = 0,
    progress: bool | None = None,
) -> tuple[pd.DataFrame, Any]:
    sizes = tuple(validate_integer("sizes", n, 4) for n in validate_finite_vector("sizes", sizes).tolist())
    effects = {n: _compute_effect(_FIGURE_MU, n, _FIGURE_DELTA) for n in sizes}
    non_normal_errors = [name for name in ERRORS if name != "normal"]
    scenarios = [
        Scenario(n, Means(effects[n], n, _POSITIVE_THRESHOLD, pilot=0.5, errors=errors), index)
        for index, (n, errors) in enumerate(product(sizes, non_normal_errors))
    ]
    table = run_scenarios(scenarios, replicates, LEVEL, seed, None, progress)
    panels = np.ravel(prepare_axes(None, 3.3, 3.3 * len(sizes), len(sizes)))
    for n, panel in zip(sizes, panels, strict=True):
        rows = table[(table["method"] == "carve") & (table["setting"] == n)]
        plot_pivots(rows, panel).set_title(f"n = {n}")
    return table, panels[0].figure


def paper_figure(number: int, **options: Any) -> tuple[pd.DataFrame, Any]:
    """Reproduce one of the paper's two figures. Return its table and the matplotlib figure.

    Figure 1 is the carved pivot under four non-Gaussian laws. It takes `sizes` (a panel for each sample
    size, which is the table's `setting`), `replicates`, `seed` and `progress`.

    Figure 2 is interval lengths against the pilot fraction. The paper's data do not come with the
    package, so this takes `X`, `y` and the other arguments of `split_lengths`.
    """
    if validate_integer("number", number, 1, 2) == 1:
        return _draw_figure_1(**options)
    if not {"X", "y"} <= set(options):
        raise InputError(
            "Figure 2 requires ",
            Parameter("X"),
            " and ",
            Parameter("y"),
            f"; got the options {sorted(options)}.",
        )
    lengths = split_lengths(**{"level": LEVEL, **options})
    return lengths, plot_split_lengths(lengths).figure
