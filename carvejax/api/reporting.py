"""From validated data to the Result of one regression, with its details and notes."""

from functools import partial
from typing import Any

import numpy as np

from carvejax.api.analysis import draw_valid_stages, run_analysis
from carvejax.api.options import LassoOptions
from carvejax.data.frames import Matrix
from carvejax.data.regression import RegressionData
from carvejax.data.terms import resolve_terms
from carvejax.errors import InputError
from carvejax.numerics.arrays import find_subset
from carvejax.numerics.devices import get_host_device, use_device
from carvejax.numerics.sparse import take_dense_columns
from carvejax.numerics.threads import limit_blas_threads
from carvejax.pipeline.base import Pipeline
from carvejax.results.inference import Wald
from carvejax.results.prediction import TrainingData
from carvejax.results.regression import ResultBuilder
from carvejax.results.result import Result
from carvejax.results.term_tests import tabulate_term_tests
from carvejax.selectors.group_lasso import GroupLasso
from carvejax.selectors.kept_columns import KeptColumns
from carvejax.selectors.line_search import TermSelector
from carvejax.selectors.score import ScoreSelector

NO_SELECTION_NOTE = (
    "No column is penalised, so nothing is selected: these are the usual intervals, from all rows."
)
EXACT_FIT_NOTE = "The selected columns give y exactly, so the intervals have no width. Is y among them?"


def limit_analysis_threads(matrix: Matrix) -> Any:
    """Return the BLAS thread limit. Only a working set of about 100 columns is multiplied by itself."""
    row_count, column_count = matrix.values.shape
    return limit_blas_threads(row_count * min(column_count, 100) ** 2)


def describe_selector(options: LassoOptions, pipeline: Pipeline, penalty: Any) -> dict[str, Any]:
    """Return the details that name the selector, its penalty and the method that was used."""
    if isinstance(pipeline.selector, KeptColumns):
        return {"selector": pipeline.selector.get_name()}
    details: dict[str, Any] = {} if options.screen is None else {"screen": options.screen}
    if options.selector is not None:
        details["selector"] = pipeline.selector.get_name()
    if penalty is not None:
        details["penalty"] = penalty if isinstance(penalty, str) else float(penalty)
        rule = pipeline.selector.rule if isinstance(pipeline.selector, GroupLasso) else options.penalty
        if isinstance(rule, str) and rule not in ("theory", details["penalty"]):
            details["tuning"] = rule
    for name in ("l1_ratio", "positive", "adaptive", "randomization", "target"):
        if (value := getattr(options, name)) != getattr(LassoOptions, name):
            details[name] = value
    is_bivariate = options.adaptive or isinstance(pipeline.selector, ScoreSelector)
    method = "bivariate" if is_bivariate else options.method
    return details | {"method": method if pipeline.selector.is_traceable else "line search"}


def collect_training_data(
    pipeline: Pipeline, matrix: Matrix, data: RegressionData, columns: np.ndarray
) -> TrainingData:
    """Copy the selected `columns`, so that a result neither keeps X alive nor changes with it."""
    rows, layout = find_subset(data.row_mask), matrix._replace(values=None)
    values = rows.take(take_dense_columns(matrix.values, columns))
    return TrainingData(
        pipeline.model, pipeline.fits_intercept, layout, columns, values, data.dataset.outcome, rows,
        pipeline.target == "full",
    )  # fmt: skip


def describe_omitted_rows(details: dict[str, Any]) -> list[str]:
    templates = {
        "rows dropped": "Rows dropped for missing values: {}.",
        "rows of weight 0": "Rows left out for a weight of 0: {}.",
        "strata of one row": "Rows that are alone in their stratum, and so give no information: {}.",
    }
    return [template.format(details[name]) for name, template in templates.items() if name in details]


def analyze_data(
    options: LassoOptions, pipeline: Pipeline, matrix: Matrix, data: RegressionData, seed: int
) -> Result:
    """Run one analysis of validated data, and return its result."""
    # A model or selector that is written with jax.numpy needs the 64-bit mode.
    with use_device(get_host_device()):
        stages = draw_valid_stages(pipeline, data, seed)
        try:
            output = run_analysis(pipeline, data.dataset, stages)
        except InputError as error:
            error.resolve_column_names(matrix.get_column_names())
            raise
        builder = output.model and ResultBuilder(output.model, pipeline.method)
    all_names = matrix.get_column_names()
    columns, pilot_count = output.selected.columns.indices, int(stages.pilot_mask.sum())
    has_split = stages.is_row_split
    sizes = (
        {"pilot rows": pilot_count, "fresh rows": int(stages.fresh_mask.sum())}
        if has_split
        else {"rows": pilot_count}
    )
    details = {"family": pipeline.model.get_name(), **sizes, **data.details, "columns": len(all_names)}
    details |= describe_selector(options, pipeline, output.penalty) | {"seed": seed}
    notes = matrix.describe_unusable() + [
        f"{all_names[index]} is left out: it is constant, or other columns determine it."
        for index in np.flatnonzero(output.selected.redundant_mask)
        if matrix.sources[index] not in (matrix.unusable or ())
    ]
    notes += pipeline.selector.describe_selection(output.selected.selection)
    if not stages.has_selection:
        notes.append(NO_SELECTION_NOTE)
    notes += describe_omitted_rows(details)
    if output.model and output.model.is_exact_fit():
        notes.append(EXACT_FIT_NOTE)
    metadata: dict[str, Any] = {"title": "Carved regression", "details": details, "notes": notes}
    metadata |= {"pilot": stages.pilot_mask if has_split else None, "ratio": pipeline.model.ratio_name}
    terms = pipeline.selector.terms if isinstance(pipeline.selector, TermSelector) else resolve_terms(matrix)
    refitted = output.model.refitted_columns if output.model else columns
    metadata["term_tests"] = partial(tabulate_term_tests, builder, terms, refitted)
    metadata |= {
        "event_label": data.event_label,
        "training": collect_training_data(pipeline, matrix, data, columns),
    }
    if not builder:
        return Result(
            None, columns, all_names[columns], Wald(*np.empty((2, 0))), Wald(*np.empty((2, 0))), **metadata
        )
    return builder.build_result(np.eye(len(columns)), all_names[columns], columns, **metadata)
