"""Carving after the lasso for many responses or data sets in one call."""

import warnings
from functools import partial
from typing import Any

import jax

from carvejax.api.batch_analyses import ResponseAnalyses
from carvejax.api.batch_runner import BatchRunner
from carvejax.api.options import LassoOptions, parse_options
from carvejax.api.reporting import describe_selector
from carvejax.data.batch import BatchInputs
from carvejax.data.frames import convert_predictors
from carvejax.errors import CarvingWarning, InputError, Parameter
from carvejax.numerics.threads import limit_blas_threads
from carvejax.results.batch import BatchResult, describe_failures
from carvejax.results.batch_accumulator import BatchAccumulator
from carvejax.results.progress import create_progress_bar


def carve_lasso_batch(
    X: Any,
    Y: Any,
    pilot: Any = 0.75,
    *,
    seed: Any = 0,
    groups: Any = None,
    offset: Any = None,
    event: Any = None,
    sample_weight: Any = None,
    trials: Any = None,
    strata: Any = None,
    entry: Any = None,
    missing: str = "raise",
    progress: bool | None = None,
    **options: Any,
) -> BatchResult:
    """Run `carve_lasso` for each of B responses or data sets, on every core or local accelerator.

    Parameters
    ----------
    X : (n, p) array or frame, (B, n, p) array, or list of B tables with the same columns
    Y : (n, B) array or frame, or names of columns of the frame X
        A frame's columns name the responses. For "cox", (times, events), or the times with `event`.
        For grouped "binomial" counts, a tuple (successes, failures), or the successes with `trials`.
        An (n,) array is shared, as when only the split varies.
    pilot : float, or (n,) or (n, B) boolean array
    seed : int, or B of them
        With one seed, each response gets the split that `carve_lasso` would draw for it.
    groups, offset, event, sample_weight, trials, strata, entry : (n,) or (n, B) arrays, optional
    missing : {"raise", "drop"}
        With "raise", a response with a missing value fails. "drop" leaves those rows out of its analysis.
    progress : bool, optional
        Show a progress bar. By default, in a terminal or a notebook.
    **options
        The other options of `carve_lasso`, which all the responses share.

    Returns
    -------
    BatchResult
        `summary(level)` is indexed by (response, name), and `batch[i]` is one response's `Result`. A
        response that fails is named in a `CarvingWarning` and in `failures`, and does not stop the rest.

    Examples
    --------
    >>> import numpy as np
    >>> rng = np.random.default_rng(1)
    >>> X = rng.normal(size=(200, 30))
    >>> batch = carve_lasso_batch(X, X[:, [3, 7]] + rng.normal(size=(200, 2)), penalty=0.3)
    >>> batch.summary().index.tolist()
    [(0, 3), (1, 7)]
    """
    arguments = {"pilot": pilot, "event": event, "offset": offset, "groups": groups}
    arguments |= {"sample_weight": sample_weight, "trials": trials, "strata": strata, "entry": entry}
    batch = run_batch(X, Y, arguments, seed, missing, progress, parse_options(**options))
    if batch.failures:
        batch.notes.append(describe_failures(batch.failures))
        warnings.warn(batch.notes[-1], CarvingWarning, stacklevel=2)
    return batch


def run_batch(
    X: Any,
    Y: Any,
    arguments: dict[str, Any],
    seed: Any,
    missing: str,
    progress: bool | None,
    options: LassoOptions,
) -> BatchResult:
    """Run `carve_lasso_batch`, and leave the failures for the caller to report."""
    convert_table = partial(convert_predictors, allow_sparse=options.accepts_sparse, keep=options.keep)
    inputs = BatchInputs(X, Y, arguments, seed, options.model, missing, convert_table)
    analyses, matrix = ResponseAnalyses(inputs, options, missing), inputs.first_matrix
    pipeline, column_names = (
        analyses.pipeline,
        matrix.get_column_names(),
    )
    accumulator = BatchAccumulator(inputs.names, column_names, pipeline.method)
    # The batch's own threads occupy every core.
    with limit_blas_threads(0), create_progress_bar(len(inputs.names), "responses", progress) as progress_bar:
        try:
            BatchRunner(analyses, accumulator, progress_bar.update).run_responses()
        except (jax.errors.JAXTypeError, jax.errors.JAXIndexError) as error:
            raise InputError(
                "In a batch, ", Parameter("family"), " and ", Parameter("selector"),
                " run under jit, so write them with jax.numpy, with fixed shapes and no Python branch on the "
                f"data. {str(error).splitlines()[0]}",
            ) from error  # fmt: skip
    accumulator.finalize_blocks()
    details = {"family": pipeline.model.get_name(), "rows": inputs.row_count, "columns": len(column_names)}
    details |= accumulator.describe_outcomes() | describe_selector(
        options, pipeline, pipeline.selector.penalty
    )
    details |= {"seed": seed} if inputs.is_shared("seed") else {}
    seeds = None
    if not inputs.is_shared("seed"):
        seeds = {name: inputs.get_arguments(index)["seed"] for index, name in enumerate(inputs.names)}
    notes, warning_notes = accumulator.write_notes()
    notes = matrix.describe_unusable() + analyses.describe_zero_weights() + notes
    for note in warning_notes:
        warnings.warn(note, CarvingWarning, stacklevel=3)
    return BatchResult(
        accumulator,
        analyses.analyze_response,
        details,
        notes + warning_notes,
        pipeline.model.ratio_name,
        inputs.get_matrix,
        seeds,
    )
