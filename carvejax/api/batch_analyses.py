"""The single analyses that a batch consists of."""

from typing import Any

from carvejax.api.analysis import bound_stage_sizes, build_row_pipeline, convert_pilot
from carvejax.api.options import LassoOptions
from carvejax.api.reporting import analyze_data, limit_analysis_threads
from carvejax.data.batch import BatchInputs
from carvejax.data.regression import RegressionData, validate_regression_data
from carvejax.pipeline.base import Pipeline
from carvejax.results.regression import format_names
from carvejax.results.result import Result
from carvejax.sampling.all_rows import AllRows
from carvejax.sampling.random_stream import validate_seed


class ResponseAnalyses:
    """An invalid argument that all responses share is raised on construction."""

    def __init__(self, inputs: BatchInputs, options: LassoOptions, missing: str) -> None:
        self.inputs, self.options, self._missing = inputs, options, missing
        first = inputs.get_arguments(0)
        shares_pilot = inputs.is_shared("pilot")
        self._zero_weight_counts: dict[int, int] = {}
        # `prepare_response` replaces the placeholder fraction with each response's own mask.
        pilot = convert_pilot(first["pilot"] if shares_pilot else 0.5, inputs.row_count)
        self.pipeline = build_row_pipeline(options, inputs.first_matrix, pilot, first)
        bounds = bound_stage_sizes(self.pipeline, inputs.row_count, first)
        self.max_row_counts = bounds if shares_pilot else (None, None)
        if inputs.is_shared("seed"):
            validate_seed(first["seed"])

    def prepare_response(self, index: int) -> tuple[Pipeline, RegressionData, Any]:
        """Return the pipeline, the validated data and the seed of one response."""
        inputs, pipeline, arguments = self.inputs, self.pipeline, self.inputs.get_arguments(index)
        matrix = inputs.get_matrix(index)
        data = validate_regression_data(
            matrix, arguments, pipeline.model, self._missing, self.options.event_label, inputs.complete_rows
        )
        if "rows of weight 0" in data.details:
            self._zero_weight_counts[index] = data.details["rows of weight 0"]
        if not inputs.is_shared("pilot"):
            sampling = self.options.build_sampling(convert_pilot(arguments["pilot"], inputs.row_count))
            if not isinstance(pipeline.sampling, AllRows):
                pipeline = pipeline.replace_fields(sampling=sampling)
        return pipeline, data, arguments["seed"]

    def describe_zero_weights(self) -> list[str]:
        """Return a note on the rows of weight 0 in the prepared responses, if there are any."""
        counts = sorted(self._zero_weight_counts.items())
        entries = [f"{self.inputs.names[index]} ({count})" for index, count in counts]
        return [f"Rows left out for a weight of 0: {format_names(entries)}."] if entries else []

    def analyze_response(self, index: int) -> Result:
        (pipeline, data, seed), matrix = self.prepare_response(index), self.inputs.get_matrix(index)
        with limit_analysis_threads(matrix):
            return analyze_data(self.options, pipeline, matrix, data, seed)
