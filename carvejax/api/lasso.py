"""Carving after the lasso, the elastic net, marginal screening or another selector."""

import warnings
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from carvejax.api.analysis import build_row_pipeline, convert_pilot
from carvejax.api.options import LassoOptions
from carvejax.api.reporting import analyze_data, limit_analysis_threads
from carvejax.covariance.base import CovarianceEstimator
from carvejax.data.frames import convert_predictors
from carvejax.data.regression import validate_regression_data
from carvejax.data.row_arguments import extract_named_columns
from carvejax.errors import CarvingWarning
from carvejax.events.methods import Method
from carvejax.models.base import Model
from carvejax.results.result import Result
from carvejax.sampling.base import SamplingDesign


def carve_lasso(
    X: Any,
    y: Any,
    pilot: float | ArrayLike | SamplingDesign = 0.75,
    penalty: str | float = "theory",
    family: str | Model = "gaussian",
    sigma: float | None = None,
    intercept: bool = True,
    standardize: bool = True,
    method: str | Method = "ep",
    seed: int = 0,
    *,
    keep: Any = None,
    penalty_weights: Any = None,
    l1_ratio: float = 1.0,
    positive: bool = False,
    screen: int | None = None,
    randomization: float | None = None,
    groups: Any = None,
    offset: Any = None,
    event: Any = None,
    ties: str = "efron",
    recipe: str | CovarianceEstimator = "robust",
    missing: str = "raise",
    selector: Any = None,
    event_label: Any = None,
    adaptive: bool = False,
    target: str = "selected",
    sample_weight: Any = None,
    trials: Any = None,
    strata: Any = None,
    entry: Any = None,
) -> Result:
    """Select columns on the pilot rows, and estimate the selected model's coefficients from all rows.

    Parameters
    ----------
    X : (n, p) array, SciPy sparse matrix, or pandas or polars frame
        Text and categorical columns become 0/1 columns named `column[level]`. With a frame, each
        argument with a value for each row may be the name of one of its columns. Those that
        are pandas objects are matched to its rows by label.
    y : (n,) array
        For "binomial", two values, (successes, failures), or successes or proportions with `trials`. For
        "cox", (time, event), or the times with `event`.
    pilot : float, (n,) boolean array or SamplingDesign
        The fraction of rows to select on, drawn at random, or those rows.
    penalty : "theory", "cv", "cv_1se" or float
        A number is scikit-learn's alpha: mean pilot loss + penalty * |b|_1. "cv_1se" is the largest
        penalty whose cross-validated loss is within one standard error of the least.
    family : {"gaussian", "binomial", "poisson", "cox"} or Model
    sigma : float, optional
        The Gaussian error's standard deviation, if known. Otherwise no error model is assumed. With
        `sample_weight`, a row's is `sigma` over the square root of its weight.
    intercept : bool
        Fit an intercept, which is not reported. Cox models have none.
    standardize : bool
        Penalise columns on the scale of their pilot standard deviation. Results are in the data's
        units either way.
    method : "ep", "barrier", "qmc", "bivariate", or an object that carries its tuning
    seed : int
        For the split, the folds and the randomization.
    keep : names or positions, optional
        Columns that are always in the model, unpenalised, and get intervals too.
    penalty_weights : (p,) array or mapping from names, optional
        Factors on the penalty; 0 keeps a column and infinity excludes it.
    l1_ratio : float
        Below 1, the elastic net, as in scikit-learn.
    positive : bool
        Select only non-negative coefficients. The refit is not constrained.
    screen : int, optional
        Select this many columns by marginal screening instead. It always uses the "bivariate" law.
    randomization : float, optional
        Instead of splitting, select on all rows with noise added to y, of this many times the error
        variance. 1/3 is like a 75% pilot. Gaussian only.
    groups : (n,) labels, optional
        Rows of a group stay in one stage, and errors are cluster-robust.
    offset : (n,) array, optional
        Added to the linear predictor, such as the log of exposure.
    event : (n,) array, optional
        For "cox", whether each time is an event or is censored.
    ties : {"efron", "breslow"}
    recipe : {"robust", "paper"} or CovarianceEstimator
        "paper" is the usual plug-in, which covers less than it promises in finite samples.
    missing : {"raise", "drop"}
        "drop" leaves out rows with a missing value, and reports how many.
    selector : optional
        A `Selector` to use instead of the lasso, or anything else that `carve_selection` takes.
    event_label : optional
        The value of a binomial `y`, or of `event`, that is the event. It is needed unless the values are
        booleans, 0 and 1, an ordered categorical, or a conventional pair such as "case" and "control".
    adaptive : bool
        The adaptive lasso: divide each penalty by the size of a first estimate from the pilot.
    target : {"selected", "full"}
        Estimate the coefficients of the selected model, or those of the selected columns in the model
        with every column, which needs more rows than columns.
    sample_weight : (n,) array, optional
        Sampling or precision weights, of any scale. A row of weight 0 is left out. With binomial
        proportions as `y` and no `trials`, they are the numbers of trials.
    trials : int or (n,) array, optional
        For "binomial", the number of trials of each row. `y` is then the number of successes, or their
        proportion if any value is strictly between 0 and 1.
    strata : (n,) labels, optional
        For "cox", each stratum has its own baseline hazard.
    entry : (n,) array, optional
        For "cox", a row is at risk in (entry, time]. With `groups`, a subject may have several rows.

    Examples
    --------
    >>> rng = np.random.default_rng(1)
    >>> X = rng.normal(size=(200, 30))
    >>> fit = carve_lasso(X, X[:, 3] - X[:, 7] + rng.normal(size=200), penalty=0.3)
    >>> fit.selected, fit.estimate.round(1)
    (array([3, 7]), array([ 1., -1.]))
    """
    options = LassoOptions(
        penalty, family, sigma, intercept, standardize, method, keep, penalty_weights, l1_ratio, positive,
        screen, randomization, ties, recipe, selector, event_label, adaptive, target,
    )  # fmt: skip
    arguments = {
        "y": y, "event": event, "offset": offset, "groups": groups, "pilot": pilot,
        "sample_weight": sample_weight, "trials": trials, "strata": strata, "entry": entry,
    }  # fmt: skip
    X, arguments = extract_named_columns(X, arguments)
    matrix = convert_predictors(X, options.accepts_sparse, keep)
    with limit_analysis_threads(matrix):
        data = validate_regression_data(matrix, arguments, options.model, missing, event_label)
        pilot = convert_pilot(arguments["pilot"], len(matrix.values))
        pipeline = build_row_pipeline(options, matrix, pilot, arguments)
        result = analyze_data(options, pipeline, matrix, data, seed)
    if not np.isfinite(result.naive.se).all():
        warnings.warn(result.notes[-1], CarvingWarning, stacklevel=2)
    return result
