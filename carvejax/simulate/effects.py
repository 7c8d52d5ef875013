"""The base class of designs in which a rule selects among effects by their pilot z-scores."""

from abc import abstractmethod
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from carvejax.api.effects import validate_interval_type, validate_selection_options
from carvejax.data import validation
from carvejax.errors import InputError, Parameter
from carvejax.events.methods import Method, resolve_method
from carvejax.events.orthant import MAX_CONSTRAINTS, OrthantEvent
from carvejax.events.two_stage import IntervalRegion, RegionSize
from carvejax.models.means import EffectEstimates
from carvejax.numerics.arrays import Subset
from carvejax.numerics.linear_algebra import compute_cholesky
from carvejax.numerics.status import Status
from carvejax.pipeline.effects import EffectSelection, apply_ranking, carve_effects, select_effects
from carvejax.selectors.bh import BH
from carvejax.selectors.rule import Rule
from carvejax.selectors.threshold import Threshold
from carvejax.selectors.top_k import TopK
from carvejax.simulate.design import Design, Replicate
from carvejax.simulate.error_laws import ErrorLaw
from carvejax.simulate.half_spaces import HalfSpaces, build_covering_half_spaces
from carvejax.simulate.tilting import TiltedSampler
from carvejax.simulate.validation import validate_element_count

MAX_CORRELATED = 2_000
# Capacities affect only speed, since a replicate that exceeds one is retried with larger ones.
_MIN_CAPACITY, _CAPACITY_GROWTH_FACTOR, _REGION_GROWTH_FACTOR = 8, 4, 2
_MIN_REGION_CAPACITY = RegionSize(interval_count=4, breakpoint_count=16)
_MAX_TRIAL_COUNT, _MAX_TRIAL_ELEMENTS, _REGION_TRIAL_COUNT = 100, 10**6, 30
_MAX_COMMON_TILT_ELEMENTS = 4096
"""A selection that is not rare is drawn without tilting if its half-spaces have more weights than this."""


class EffectsDesign(Design):
    """A design whose replicates run `pipeline.effects`.

    A subclass defines `_estimate_effects`, sets the first five attributes, and then calls
    `_configure_selection`.
    """

    effects: np.ndarray
    errors: ErrorLaw
    sample_count: int
    is_variance_known: bool
    stage_row_counts: tuple[int, int]
    corr: np.ndarray | None
    corr_factor: np.ndarray | None

    @abstractmethod
    def _estimate_effects(self, pilot_errors: Array, fresh_errors: Array) -> EffectEstimates:
        """Return the estimates, given errors of variance 1 and shape `(sample_count, row_count, d)`."""

    def _configure_selection(
        self,
        rule: Rule,
        corr: Any,
        target: int | None,
        condition_on: str,
        method: str | Method,
        pilot_se: np.ndarray,
        interval_type: str | None,
    ) -> None:
        effect_count, mean_z = len(self.effects), self.effects / pilot_se
        validate_selection_options(rule, condition_on)
        validate_interval_type(
            interval_type, self.stage_row_counts[1] > 0, condition_on == "set" and corr is not None
        )
        self.interval_type = interval_type
        self.rule, self.condition_on, self.method = rule, condition_on, resolve_method(method)
        self.target = (
            None if target is None else validation.validate_integer("target", target, 0, effect_count - 1)
        )
        self.element_count = validate_element_count(
            self.sample_count * sum(self.stage_row_counts), effect_count
        )
        self.corr, self.corr_factor = (None, None) if corr is None else _factorise_corr(corr, effect_count)
        self.is_iterative = self.corr is not None and condition_on == "set"
        # The joint event of `condition_on="set"` needs every selected effect, even if only one is studied.
        self.is_target_only = self.target is not None and not self.is_iterative
        self.max_capacity = min(effect_count, MAX_CONSTRAINTS) if self.is_iterative else effect_count
        if self.is_target_only:
            self.capacity = self.max_capacity = 1
        else:
            self.capacity = min(self.max_capacity, _estimate_capacity(rule, mean_z))
        self.region_capacity = self._estimate_region_capacity(mean_z)
        self.tilted_sampler = self._build_tilted_sampler(mean_z)
        self.log_envelope = np.zeros(()) if self.tilted_sampler is None else self.tilted_sampler.log_envelope

    def _estimate_region_capacity(self, mean_z: np.ndarray) -> RegionSize | None:
        """Return shapes that hold most `IntervalRegion`s, or None if the rule's regions are tails."""
        if self.corr is None or self.condition_on == "set" or _has_tail_regions(self.rule):
            return None
        sizes = [_MIN_REGION_CAPACITY]
        if isinstance(self.rule, BH) and self.corr_factor is not None:
            noise = np.random.default_rng(0).standard_normal((_REGION_TRIAL_COUNT, len(mean_z)))
            for z in mean_z + noise @ self.corr_factor.T:
                index = np.array(
                    [self.rule.compute_scores(z).argmax() if self.target is None else self.target]
                )
                region = self.rule.compute_selection_region(
                    z, index, self.corr.__getitem__, _MIN_REGION_CAPACITY
                )
                if isinstance(region, IntervalRegion):
                    sizes.append(region.size._replace(breakpoint_count=2 * region.size.breakpoint_count))
        return RegionSize(*(1 << (int(size) - 1).bit_length() for size in np.max(sizes, 0)))

    def _build_tilted_sampler(self, mean_z: np.ndarray) -> TiltedSampler | None:
        half_spaces = build_covering_half_spaces(self.rule, mean_z, self.target, self.is_variance_known)
        if half_spaces is None:
            return None
        columns, weights, bounds = half_spaces
        distances = bounds - (weights * mean_z[columns]).sum(1)
        weight_count = weights.size if self.corr_factor is None else len(weights) * len(mean_z)
        normal_chernoff_bound = np.exp(-0.5 * np.maximum(distances, 0) ** 2 / (weights**2).sum(1)).sum()
        if weight_count > _MAX_COMMON_TILT_ELEMENTS and normal_chernoff_bound >= 1:
            return None
        if self.corr_factor is not None:
            weights = np.einsum("km,kmd->kd", weights, self.corr_factor[columns])
            columns = np.tile(np.arange(len(mean_z)), (len(weights), 1))
        row_count = self.stage_row_counts[0]
        sum_half_spaces = HalfSpaces(columns, weights, distances * np.sqrt(self.sample_count * row_count))
        return TiltedSampler(sum_half_spaces, self.errors, self.sample_count, row_count)

    def increase_capacity(self) -> Design | None:
        capacity = min(_CAPACITY_GROWTH_FACTOR * self.capacity, self.max_capacity)
        if self.region_capacity is None:
            return self.replace_fields(capacity=capacity) if capacity > self.capacity else None
        region_capacity = RegionSize(*(_REGION_GROWTH_FACTOR * size for size in self.region_capacity))
        # Few replicates are retried, so a smaller batch saves work on padding.
        element_count = self.element_count + capacity * region_capacity.breakpoint_count
        return self.replace_fields(
            capacity=capacity, region_capacity=region_capacity, element_count=element_count
        )

    def _draw_estimates(self, key: Array) -> tuple[EffectEstimates, Array]:
        """Return one draw's estimates, and whether it is selected and passes the rejection step."""
        pilot_key, fresh_key = jax.random.split(key)
        pilot_shape, fresh_shape = (
            (self.sample_count, row_count, len(self.effects)) for row_count in self.stage_row_counts
        )
        if self.tilted_sampler is None:
            pilot_errors, is_accepted = self.errors.draw(pilot_key, pilot_shape), jnp.bool_(True)
        else:
            pilot_errors, is_accepted = self.tilted_sampler.draw_errors(pilot_key, self.errors, pilot_shape)
        errors = [pilot_errors, self.errors.draw(fresh_key, fresh_shape)]
        if self.corr_factor is not None:
            errors = [stage_errors @ self.corr_factor.T for stage_errors in errors]
        estimates = apply_ranking(self._estimate_effects(*errors), self.rule)
        mask = self.rule.select(estimates.statistics.z)
        return estimates, is_accepted & (mask.any() if self.target is None else mask[self.target])

    def accept_key(self, key: Array) -> Array:  # type: ignore[override]
        return self._draw_estimates(key)[1]

    def replicate(self, key: Array) -> Replicate:
        estimates, _ = self._draw_estimates(key)
        if self.is_target_only:
            selection = EffectSelection(Subset(jnp.array([self.target]), jnp.ones(1, bool)))
        else:
            selection = select_effects(self.rule, estimates.statistics.z, self.capacity)
        get_corr_rows = None if self.corr is None else jnp.asarray(self.corr).__getitem__
        event, df, naive, split, status, _ = carve_effects(
            estimates,
            self.rule,
            selection,
            get_corr_rows,
            self.condition_on,
            self.region_capacity,
            self.interval_type,
        )
        indices, mask = selection.effects
        # Masking a truncated selection keeps a failure of its law from hiding OVER_CAPACITY.
        mask &= status == Status.OK
        if self.target is not None:
            mask &= indices == self.target
        is_tabulated = isinstance(event, OrthantEvent)
        law = partial(event.build_law, self.method) if is_tabulated else event.build_law(self.method, 0.0)
        return Replicate(jnp.asarray(self.effects)[indices], mask, law, naive, split, df, status)


def _has_tail_regions(rule: Rule) -> bool:
    if type(rule).compute_selection_region is TopK.compute_selection_region:
        return rule.by == "z"
    return isinstance(rule, Threshold) or type(rule).compute_selection_region is Rule.compute_selection_region


def _estimate_capacity(rule: Rule, mean_z: np.ndarray) -> int:
    """Return a number of slots that holds nearly every selection, when the z-scores have means `mean_z`."""
    if isinstance(rule, TopK):
        return rule.k
    if type(rule) not in (Threshold, BH):
        return _MIN_CAPACITY
    trial_count = min(1 + _MAX_TRIAL_ELEMENTS // len(mean_z), _MAX_TRIAL_COUNT)
    trials = mean_z + np.random.default_rng(0).standard_normal((trial_count, len(mean_z)))
    return max(_MIN_CAPACITY, 1 << int(max(rule.select(z).sum() for z in trials)).bit_length())


def _factorise_corr(corr: Any, effect_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the validated matrix and its lower Cholesky factor. A scalar `corr` applies to every pair."""
    if effect_count > MAX_CORRELATED:
        raise InputError(
            Parameter("corr"),
            f" can cover at most {MAX_CORRELATED:,} effects in a study; got {effect_count:,}. Study "
            "independent blocks separately.",
        )
    if np.ndim(corr) == 0:
        corr = np.where(np.eye(effect_count, dtype=bool), 1.0, validation.convert_to_numbers("corr", corr))
    matrix = np.array(validation.validate_correlation("corr", corr, effect_count))
    factor = compute_cholesky(matrix)
    if not np.isfinite(factor).all():
        raise InputError(
            Parameter("corr"),
            f" is singular: effect {validation.find_indefinite_row(matrix, 0.0)} is a linear combination of "
            "those before it. Remove it.",
        )
    return matrix, factor
