"""One lasso analysis on NumPy, with each failure raised as an exception."""

from typing import Any

import numpy as np

from carvejax.api.options import LassoOptions
from carvejax.data.frames import Matrix
from carvejax.data.regression import RegressionData
from carvejax.data.row_arguments import LABEL_PARAMETERS, validate_row_options
from carvejax.data.stages import validate_pilot, validate_stages
from carvejax.errors import InputError, Parameter, SolverError
from carvejax.events.orthant import MAX_CONSTRAINTS
from carvejax.models.base import Dataset
from carvejax.numerics.arrays import convert_arrays
from carvejax.numerics.status import Status
from carvejax.pipeline.base import Pipeline
from carvejax.pipeline.full_model import RefittedTerms
from carvejax.pipeline.regression import PipelineOutput, run_pipeline, standardize_pilot
from carvejax.sampling.base import SamplingDesign, Stages
from carvejax.sampling.random_stream import RandomStream


def convert_pilot(pilot: Any, row_count: int) -> np.ndarray | SamplingDesign:
    return pilot if isinstance(pilot, SamplingDesign) else validate_pilot("pilot", pilot, row_count, "X")


def build_row_pipeline(
    options: LassoOptions, matrix: Matrix, pilot: Any, arguments: dict[str, Any]
) -> Pipeline:
    """Return the pipeline of `options`, which must be compatible with the per-row `arguments`."""
    validate_row_options(options.model, arguments, options.event_label)
    if options.randomization is not None and arguments.get("sample_weight") is not None:
        raise InputError(
            Parameter("sample_weight"), " cannot be combined with ", Parameter("randomization"),
            ", which adds the same noise to every row. Omit one of them.",
        )  # fmt: skip
    return options.build_pipeline(matrix, pilot, arguments.get("groups") is not None)


def bound_stage_sizes(
    pipeline: Pipeline, row_count: int, arguments: dict[str, Any]
) -> tuple[int | None, int | None]:
    """Return `Stages.max_row_counts`. Small strata stay whole in a split, as groups do."""
    has_groups = any(arguments.get(name) is not None for name in LABEL_PARAMETERS)
    return pipeline.sampling.bound_row_counts(row_count, has_groups)


def draw_valid_stages(pipeline: Pipeline, data: RegressionData, seed: Any) -> Stages:
    stages = convert_arrays(np, pipeline.draw_stages(RandomStream(seed), data.dataset, data.row_mask))
    validate_stages(stages, pipeline.model, data.dataset)
    return stages


def _build_size_error(term_count: int, stages: Stages) -> InputError | None:
    pilot_count = int(stages.pilot_mask.sum())
    row_count = pilot_count + int(stages.fresh_mask.sum())
    if term_count > MAX_CONSTRAINTS:
        limit = f"the limit of {MAX_CONSTRAINTS}"
    elif term_count >= row_count:
        limit = f"the {row_count} rows can estimate"
    elif term_count > pilot_count:
        limit = f"the {pilot_count} pilot rows can estimate"
    else:
        return None
    return InputError(
        f"The model has {term_count} terms, more than {limit}. Raise ",
        Parameter("penalty"),
        ", or select or keep fewer.",
    )


def run_analysis(
    pipeline: Pipeline, data: Dataset, stages: Stages, full_model: RefittedTerms | None = None
) -> PipelineOutput:
    """Return the output of `run_pipeline`, or raise the error that its status stands for."""
    design = standardize_pilot(pipeline, data.X, stages)
    if not np.isfinite(design.scale).all():
        column = int(np.argmin(np.isfinite(design.scale)))
        raise InputError(
            Parameter("X"), f" column {column} must be below 1e150 in size. Rescale it.", column=column
        )
    output = run_pipeline(pipeline, data, stages, pilot_design=design, full_model=full_model)
    selected = output.selected
    if selected.status == Status.INVALID and (
        error := _build_size_error(len(selected.terms.indices), stages)
    ):
        raise error
    if selected.status:
        raise SolverError(
            f"The selector did not converge on the pilot rows ({Status(int(selected.status)).name}). Raise ",
            Parameter("penalty"),
            ", or keep fewer columns.",
        )
    if output.status == Status.INVALID and not pipeline.model.is_quadratic:
        raise SolverError(
            f"Too few rows carry the curvature of the loss of {pipeline.model.get_name()} to estimate "
            "its variance. Widen its quadratic range to the scale of the residuals, or select fewer "
            "columns.",
            parameter="family",
        )
    if output.status:
        raise SolverError(
            "The selected model's fit to all rows did not converge. Raise ", Parameter("penalty"), "."
        )
    return output
