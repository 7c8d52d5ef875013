"""The design with three or more stages of summary statistics."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from carvejax.data.stage_tables import convert_stage_tables, validate_stage_rules
from carvejax.data.validation import convert_to_numbers, validate_finite_vector, validate_integer
from carvejax.errors import InputError, Parameter
from carvejax.events.methods import Method, resolve_method
from carvejax.events.multi_stage import MultiStageEvent
from carvejax.models.means import WaldEstimate
from carvejax.numerics.status import Status
from carvejax.pipeline.effects import gather_selection
from carvejax.pipeline.stages import Look, accumulate_stages, apply_rules, carve_survivors
from carvejax.selectors.threshold import Threshold
from carvejax.selectors.top_k import TopK
from carvejax.simulate.design import Design, Replicate
from carvejax.simulate.validation import validate_element_count

# Capacities affect only speed, since a replicate that exceeds one is retried with a larger one.
_MIN_CAPACITY, _CAPACITY_GROWTH_FACTOR = 4, 4


class MultiStage(Design):
    """The study of `carve_stages`: normal estimates of independent `effects`, with some dropped at each look.

    Parameters
    ----------
    effects : float or (d,) array
    standard_errors : (stage_count,) or (stage_count, d) array
        Of each stage's own estimates.
    rules, method
        As in `carve_stages`. After the first stage, the rules must be Threshold or TopK.
    target : int, optional
        Study only this effect, given that it survives. By default, every survivor.
    """

    def __init__(
        self,
        effects: ArrayLike,
        standard_errors: ArrayLike,
        rules: Any,
        *,
        target: int | None = None,
        method: str | Method = "ep",
    ) -> None:
        self.effects, self.method = validate_finite_vector("effects", effects), resolve_method(method)
        effect_count, se = len(self.effects), convert_to_numbers("standard_errors", standard_errors)
        if not se.ndim or len(se) < 2:
            raise InputError(
                Parameter("standard_errors"), " must have an entry for each of at least two stages."
            )
        self.element_count = validate_element_count(len(se), effect_count)
        self.se = convert_stage_tables(np.zeros((len(se), effect_count)), se.reshape(len(se), -1), None)[0].se
        self.rules = validate_stage_rules(rules, len(se))
        # Dropped effects keep their slots, which would change a rule that counts its candidates.
        if not all(isinstance(rule, Threshold | TopK) for look in self.rules[1:] for rule in look):
            raise InputError(
                Parameter("rules"),
                f" must be Threshold or TopK after the first stage of a study; got {rules!r}.",
            )
        self.target = None if target is None else validate_integer("target", target, 0, effect_count - 1)
        limits = [rule.k for look in self.rules for rule in look if isinstance(rule, TopK)]
        self.max_capacity = min([effect_count, *limits]) if target is None else 1
        self.capacity = min(self.max_capacity, _MIN_CAPACITY)

    def increase_capacity(self) -> Design | None:
        capacity = min(_CAPACITY_GROWTH_FACTOR * self.capacity, self.max_capacity)
        return self.replace_fields(capacity=capacity) if capacity > self.capacity else None

    def _draw_looks(self, key: Array) -> tuple[Array, WaldEstimate, list[Look], Array]:
        """Return the stages' estimates, the cumulative ones, the looks and a mask of the studied effects."""
        estimates = self.effects + self.se * jax.random.normal(key, self.se.shape)
        cumulative = accumulate_stages(estimates, jnp.asarray(self.se))
        looks, mask = [], jnp.ones(len(self.effects), bool)
        for index, rules in enumerate(self.rules):
            looks.append(apply_rules(rules, cumulative.estimate[index], cumulative.se[index], mask))
            mask = looks[-1].survivor_mask
        is_studied = True if self.target is None else np.arange(len(mask)) == self.target
        return estimates, cumulative, looks, mask & is_studied

    def accept_key(self, key: Array) -> Array:  # type: ignore[override]
        return self._draw_looks(key)[-1].any()

    def replicate(self, key: Array) -> Replicate:
        estimates, cumulative, looks, mask = self._draw_looks(key)
        (indices, active_mask), capacity_status = gather_selection(mask, self.capacity)
        last_stage = WaldEstimate(estimates[-1], jnp.asarray(self.se)[-1])
        event, df, naive, split, status, _ = carve_survivors(cumulative, last_stage, looks, indices)
        assert isinstance(event, MultiStageEvent)
        law: Any = partial(event.build_law, self.method)
        law = law(0.0) if event.has_closed_form(self.method) else law
        status = jnp.maximum(status, capacity_status)
        truth = jnp.asarray(self.effects)[indices]
        return Replicate(truth, active_mask & (status == Status.OK), law, naive, split, df, status)
