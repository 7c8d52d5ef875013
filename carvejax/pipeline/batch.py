"""The pipeline for a chunk of responses, as one program."""

from typing import NamedTuple

from carvejax.events.orthant import needs_table
from carvejax.laws.law import Law
from carvejax.models.base import Dataset
from carvejax.numerics.arrays import Array, get_namespace
from carvejax.numerics.batching import map_members
from carvejax.pipeline.base import Pipeline
from carvejax.pipeline.coefficients import CoefficientEvents, describe_coefficients
from carvejax.pipeline.regression import PipelineOutput, run_pipeline
from carvejax.pipeline.standardization import StandardizedDesign
from carvejax.sampling.base import Stages


class MemberOutput(NamedTuple):
    """What a batch keeps of one response's `PipelineOutput`."""

    status: Array
    penalty: Array
    redundant_count: Array
    is_exact_fit: Array
    coefficients: CoefficientEvents | None = None
    law: Law | None = None
    """The law of the event, unless it needs a table. That is built later, in a size that fits it."""


def summarize_member(pipeline: Pipeline, output: PipelineOutput) -> MemberOutput:
    xp = get_namespace(output.selected.redundant_mask)
    penalty = xp.asarray(xp.nan if output.penalty is None else output.penalty)
    fields = output.status, penalty, output.selected.redundant_mask.sum()
    if output.model is None:
        return MemberOutput(*fields, xp.asarray(False))
    coefficients = describe_coefficients(output)
    event = coefficients.event
    law = None if needs_table(event, pipeline.method) else event.build_law(pipeline.method, 0 * event.center)
    return MemberOutput(
        *fields, output.model.is_exact_fit() & (output.selected.column_count > 0), coefficients, law
    )


def run_chunk(
    pipeline: Pipeline,
    X: Array | None,
    pilot_design: StandardizedDesign | None,
    members: tuple[Dataset, Stages],
    valid_count: Array,
    capacity: int,
    batch_size: int,
) -> MemberOutput:
    """Analyse the first `valid_count` of the stacked `members`. They share any `X` and `pilot_design`."""

    def run_member(member: tuple[Dataset, Stages]) -> MemberOutput:
        data, stages = member
        data = data if X is None else data._replace(X=X)
        return summarize_member(pipeline, run_pipeline(pipeline, data, stages, capacity, pilot_design))

    return map_members(run_member, members, batch_size, valid_count)
