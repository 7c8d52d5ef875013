"""The base class of regression studies: a subclass draws the data, and the pipeline analyses them."""

from abc import abstractmethod
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from carvejax.api.options import parse_options
from carvejax.data.frames import Matrix
from carvejax.data.regression import are_responses_valid, assemble_dataset
from carvejax.data.row_arguments import separate_time_and_event, validate_event_options
from carvejax.data.stages import are_stages_valid
from carvejax.data.validation import validate_integer, validate_traced_vector
from carvejax.events.methods import Method
from carvejax.events.orthant import MAX_CONSTRAINTS
from carvejax.numerics.groups import number_groups
from carvejax.numerics.status import Status
from carvejax.pipeline.coefficients import describe_coefficients
from carvejax.pipeline.full_model import validate_term_count
from carvejax.pipeline.regression import run_pipeline
from carvejax.sampling.base import SamplingDesign
from carvejax.sampling.random_stream import KeyStream
from carvejax.sampling.split import RowSplit
from carvejax.simulate.design import Design, Replicate
from carvejax.simulate.validation import compute_pilot_row_count, validate_element_count

Truth = Callable[[Array, Array], Array]
"""From column indices and the mask of those in use to the population's coefficients in that model."""

# With the intercept and the solver's spare slots, this fills a working set of 16.
_INITIAL_CAPACITY = 11


class Sample(NamedTuple):
    """One replicate's data, as for `carve_lasso`. The first rows, or else random groups, are the pilot."""

    X: Array
    y: Any
    """For a binary outcome, 0 and 1."""
    truth: Truth
    event: Array | None = None
    offset: Array | None = None
    groups: Array | None = None


class Regression(Design):
    """A study of `carve_lasso`, with its options, on `n` rows of `p` columns. A subclass defines `draw`."""

    is_iterative = True

    def __init__(
        self,
        n: int,
        p: int,
        pilot: float | SamplingDesign = 0.75,
        penalty: str | float = "theory",
        sigma: float | None = None,
        intercept: bool = True,
        standardize: bool = True,
        method: str | Method = "ep",
        recipe: str = "robust",
        capacity: int | None = None,
        **options: Any,
    ) -> None:
        self.n, self.p = validate_integer("n", n, 4), validate_integer("p", p)
        self.element_count = validate_element_count(self.n, self.p)
        settings = parse_options(
            penalty=penalty,
            sigma=sigma,
            intercept=intercept,
            standardize=standardize,
            method=method,
            recipe=recipe,
            **options,
        )
        self.pilot_count = (
            None if isinstance(pilot, SamplingDesign) else compute_pilot_row_count(self.n, pilot)
        )
        self.pipeline = settings.build_pipeline(
            self.describe_columns(), pilot if self.pilot_count is None else np.asarray(pilot), False
        )
        if self.pipeline.target == "full":
            column_count = int(np.count_nonzero(self.pipeline.penalty_weights < np.inf))
            validate_term_count(column_count + self.pipeline.fits_intercept, self.n)
        self.pipeline.selector.require_traceable()
        self.has_fixed_capacity = capacity is not None
        if capacity is None:
            kept_count = int(np.count_nonzero(self.pipeline.penalty_weights == 0))
            capacity = min(kept_count + (settings.screen or _INITIAL_CAPACITY), MAX_CONSTRAINTS)
        self.capacity = min(validate_integer("capacity", capacity, 1, MAX_CONSTRAINTS), self.p)

    def describe_columns(self) -> Matrix:
        """Return the names by which `keep` and `penalty_weights` refer to columns."""
        return Matrix(np.zeros((0, self.p)), None, np.arange(self.p), None, {})

    @abstractmethod
    def draw(self, key: Array) -> Sample:
        """Return one replicate's data, and the function that gives the targets of any model."""

    def increase_capacity(self) -> Design | None:
        max_capacity = min(self.p, self.n, MAX_CONSTRAINTS)
        if self.has_fixed_capacity or self.capacity >= max_capacity:
            return None
        return self.replace_fields(capacity=min(2 * self.capacity + 1, max_capacity))

    def replicate(self, key: Array) -> Replicate:
        sample, pipeline, row_mask = Sample(*self.draw(key)), self.pipeline, np.ones(self.n, bool)
        y, event = sample.y, sample.event
        validate_event_options(pipeline.model, event, None)
        if pipeline.model.response_type == "survival" and event is None:
            y, event = separate_time_and_event(y)
        groups = None if sample.groups is None else number_groups(jnp.asarray(sample.groups))
        given = {"y": y, "event": event, "offset": sample.offset, "groups": groups}
        vectors = {
            name: validate_traced_vector(name, jnp.asarray(value), self.n, "n")
            for name, value in given.items()
            if value is not None
        }
        data = assemble_dataset(sample.X.astype(float), vectors, row_mask)
        if isinstance(pipeline.sampling, RowSplit) and self.pilot_count is not None and groups is None:
            # A mask that is known while tracing makes each stage a slice.
            pipeline = pipeline.replace_fields(
                sampling=pipeline.sampling.replace_fields(pilot=np.arange(self.n) < self.pilot_count)
            )
        stages = pipeline.draw_stages(KeyStream(jax.random.fold_in(key, 2**31)), data, row_mask)
        is_valid = are_responses_valid(pipeline.model, vectors) & are_stages_valid(
            stages, pipeline.model, data
        )
        output = run_pipeline(pipeline, data, stages, self.capacity)
        columns, _, selection_event, df, naive, split = describe_coefficients(output)
        law, status = (
            partial(selection_event.build_law, pipeline.method),
            jnp.where(is_valid, output.status, Status.INVALID),
        )
        if pipeline.target == "full":
            truth = columns.take(
                sample.truth(jnp.arange(self.p), jnp.asarray(pipeline.penalty_weights < np.inf))
            )
        else:
            truth = sample.truth(*columns)
        return Replicate(truth, columns.active_mask, law, naive, split, df, status)
