"""Carving many random splits of one regression, so that the findings do not depend on the seed."""

import warnings
from dataclasses import replace
from typing import Any

import numpy as np

from carvejax.api.analysis import build_row_pipeline, convert_pilot
from carvejax.api.formula import evaluate_formula, get_caller_variables
from carvejax.api.options import LassoOptions, parse_options
from carvejax.api.reporting import (
    EXACT_FIT_NOTE,
    describe_omitted_rows,
    describe_selector,
    limit_analysis_threads,
)
from carvejax.api.split_runner import SplitRunner
from carvejax.data import validation
from carvejax.data.frames import Matrix, convert_predictors
from carvejax.data.regression import RegressionData, validate_regression_data
from carvejax.data.row_arguments import ROW_PARAMETERS, extract_named_columns
from carvejax.errors import CarvingWarning, InputError, Parameter
from carvejax.numerics.arrays import find_subset
from carvejax.numerics.devices import get_host_device, use_device
from carvejax.numerics.sparse import SparseMatrix, convert_to_dense, take_dense_columns
from carvejax.pipeline.base import Pipeline
from carvejax.pipeline.regression import fit_shared_full_model
from carvejax.results.forest_rows import describe_regression_rows
from carvejax.results.multisplit import MultisplitResult
from carvejax.results.progress import create_progress_bar
from carvejax.results.regression import format_names
from carvejax.results.split_aggregation import SplitAggregator
from carvejax.sampling.all_rows import AllRows
from carvejax.sampling.random_stream import validate_seed
from carvejax.selectors.first_estimate import count_informative_rows
from carvejax.selectors.fixed_set import FixedSet
from carvejax.selectors.lasso import LassoSelector
from carvejax.selectors.score import ScoreSelector
lazy from carvejax.api.selection import wrap_selector
lazy from carvejax.selectors.group_lasso import GroupLasso

# A selection frequency from this many splits has a standard error below 0.016.
MAX_SPLIT_COUNT = 1000
# The informative rows for each term from which the full model is the default target. A likelihood needs
# more than least squares, since its maximum is biased away from 0.
_MIN_ROWS_PER_TERM, _MIN_LIKELIHOOD_ROWS_PER_TERM = 3, 5
# Any selector but the lasso conditions on its whole model, so the fresh rows must fit the full one too.
_WHOLE_MODEL_FACTOR = 3
# Each split factorises the full model's information, and a sparse X is made dense.
_MAX_DEFAULT_TERMS, _MAX_DENSIFIED_CELLS = 1000, 50_000_000
_NO_SELECTION_NOTE = (
    "No column is penalised, so there is no split: these are the usual intervals, from all rows, with "
    "Bonferroni's correction."
)
_TARGET_NOTES = {
    "full": "The targets are the coefficients of the model with every column.",
    "selected": (
        "The targets are the true coefficients only if each split selects every column that has an effect "
        "(the screening assumption). Otherwise a column can be credited with the effect of an omitted one."
    ),
}


def _prefers_full_model(options: LassoOptions, pipeline: Pipeline, data: RegressionData) -> bool:
    X, model, selector = data.dataset.X, pipeline.model, pipeline.selector
    is_supported = isinstance(selector, LassoSelector | ScoreSelector) or not selector.is_traceable
    term_count = np.isfinite(pipeline.penalty_weights).sum() + pipeline.fits_intercept
    is_too_large = isinstance(X, SparseMatrix) and X.shape[0] * X.shape[1] > _MAX_DENSIFIED_CELLS
    if not is_supported or options.recipe == "paper" or is_too_large or term_count > _MAX_DEFAULT_TERMS:
        return False
    min_count = term_count * (_MIN_ROWS_PER_TERM if model.is_quadratic else _MIN_LIKELIHOOD_ROWS_PER_TERM)
    min_count *= 1 if type(selector) is LassoSelector else _WHOLE_MODEL_FACTOR
    return (
        count_informative_rows(model, model.take_rows(data.dataset.outcome, find_subset(data.row_mask)))
        >= min_count
    )


def _validate_random_split(pipeline: Pipeline, pilot: Any) -> None:
    if isinstance(pilot, np.ndarray) and pilot.ndim:
        raise InputError(
            Parameter("pilot"), " must be a fraction, since every split draws its own rows; got a row mask."
        )
    if isinstance(pipeline.selector, FixedSet):
        raise InputError(
            Parameter("selector"), " must be a procedure that can run on each split; got a list of columns. ",
            "Pass columns that were fixed in advance as ", Parameter("keep"), ".",
        )  # fmt: skip


def _write_notes(runner: SplitRunner, matrix: Matrix, data: RegressionData) -> tuple[list[str], list[str]]:
    """Return the notes on the data, and separately those that are also warnings."""
    names, notes, warning_notes = matrix.get_column_names(), matrix.describe_unusable(), []
    is_usable = ~np.isin(matrix.sources, list(matrix.unusable or ()))
    if redundant := names[runner.redundant_mask & is_usable].tolist():
        notes.append(
            f"Left out of some splits, as constant or determined by other columns: {format_names(redundant)}."
        )
    notes += describe_omitted_rows(data.details)
    if runner.has_exact_fit:
        notes.append(EXACT_FIT_NOTE)
    if separated := names[runner.separated_mask].tolist():
        warning_notes.append(
            f"The outcomes are separated (perfectly predicted) along {format_names(separated)} in some "
            "splits, which give no bounds there."
        )
    if runner.failures:
        warning_notes.append(
            f"{len(runner.failures)} of {len(runner.selected_masks)} splits failed, and count as selecting "
            f"nothing. The first error: {runner.failures[0]}"
        )
    return notes, warning_notes


def carve_multisplit(
    X: Any,
    y: Any,
    split_count: int = 50,
    *,
    pilot: Any = 0.75,
    seed: int = 0,
    target: str | None = None,
    missing: str = "raise",
    workers: int | None = None,
    progress: bool | None = None,
    **options: Any,
) -> MultisplitResult:
    """Select and carve on many random splits, and combine them into family-wise p-values and intervals.

    Parameters
    ----------
    X, y
        As in `carve_lasso`; or a formula and its data, as in `carve_formula`, whose default selector is
        `GroupLasso()`.
    split_count : int
        From 1 to 1,000.
    pilot : float or SamplingDesign
        The fraction of rows that each split selects on.
    seed : int
        For all the splits.
    target : {"full", "selected"}, optional
        "full" is each coefficient in the model with every column. "selected" serves any number of columns,
        but assumes that each split selects every column that has an effect. The default is "full" if the
        rows are several times the columns. The result states which it is.
    missing : {"raise", "drop"}
    workers : int, optional
        The most processes for a slow `selector` of your own.
    progress : bool, optional
        Show a progress bar. By default, only in a terminal or a notebook.
    **options
        The other options of `carve_lasso`. `selector` may be any that `carve_selection` can run again.

    Returns
    -------
    MultisplitResult
        `summary(level)` has `selection_frequency`, `estimate`, `lower`, `upper` and `adjusted_pvalue` for
        every column.

    Examples
    --------
    >>> rng = np.random.default_rng(1)
    >>> X = rng.normal(size=(200, 30))
    >>> fit = carve_multisplit(X, X[:, 3] - X[:, 7] + rng.normal(size=200), 20)
    >>> fit.summary().query("adjusted_pvalue < 0.05").index.tolist()
    [3, 7]
    """
    split_count = validation.validate_integer("split_count", split_count, 1, MAX_SPLIT_COUNT)
    seeds = np.random.SeedSequence(validate_seed(seed)).generate_state(split_count).astype(int)
    if isinstance(X, str):
        options = {"selector": GroupLasso(), **options, "missing": missing}
        X, y, options = evaluate_formula(X, y, get_caller_variables(), **options)
        del options["missing"]
    arguments = {name: options.pop(name, None) for name in ROW_PARAMETERS} | {"y": y, "pilot": pilot}
    if options.get("selector") is not None:
        options["selector"] = wrap_selector(options["selector"], X, y, workers, False)
    settings = parse_options(**options, target="selected" if target is None else target)
    X, arguments = extract_named_columns(X, arguments)
    matrix = convert_predictors(X, settings.accepts_sparse, settings.keep)
    notes, full_model = [], None
    with limit_analysis_threads(matrix), use_device(get_host_device()):
        data = validate_regression_data(matrix, arguments, settings.model, missing, settings.event_label)
        pilot = convert_pilot(arguments["pilot"], len(matrix.values))
        pipeline = build_row_pipeline(settings, matrix, pilot, arguments)
        _validate_random_split(pipeline, pilot)
        if isinstance(pipeline.sampling, AllRows):
            seeds, notes = seeds[:1], [_NO_SELECTION_NOTE]
        elif target == "full" or (target is None and _prefers_full_model(settings, pipeline, data)):
            full_pipeline = build_row_pipeline(replace(settings, target="full"), matrix, pilot, arguments)
            dataset = data.dataset._replace(X=convert_to_dense(data.dataset.X))
            try:
                full_model = fit_shared_full_model(full_pipeline, dataset, data.row_mask)
            except InputError as error:
                error.resolve_column_names(matrix.get_column_names())
                if target is not None:
                    raise
                notes.append(f"The full model could not be the target: {error}")
            else:
                pipeline, data = full_pipeline, data._replace(dataset=dataset)
        runner = SplitRunner(pipeline, data, full_model, seeds)
        with create_progress_bar(len(seeds), "splits", progress) as progress_bar:
            runner.run_splits(progress_bar.update)
        aggregator = SplitAggregator(runner.selected_masks, runner.events, pipeline.method)

    target = "full" if isinstance(pipeline.sampling, AllRows) else pipeline.target
    details = {"family": pipeline.model.get_name(), "rows": int(data.row_mask.sum()), **data.details}
    details |= {"columns": matrix.values.shape[1]} | describe_selector(
        settings, pipeline, pipeline.selector.penalty
    )
    details |= {"target": target, "seed": seed}
    data_notes, warning_notes = _write_notes(runner, matrix, data)
    for note in warning_notes:
        warnings.warn(note, CarvingWarning, stacklevel=2)
    columns = np.flatnonzero(aggregator.majority_mask)
    values = take_dense_columns(matrix.values, columns)[data.row_mask]
    weights = data.dataset.outcome.weights[data.row_mask]
    return MultisplitResult(
        aggregator,
        matrix.get_column_names(),
        runner.selected_masks,
        seeds,
        describe_regression_rows(matrix, columns, values, weights, target == "full"),
        details=details,
        notes=[_TARGET_NOTES[target], *notes, *data_notes, *warning_notes],
        ratio=pipeline.model.ratio_name,
        event_label=data.event_label,
    )
