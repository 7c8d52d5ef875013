"""The options that every lasso interface shares, and the pipeline that they define."""

from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

import jax
import numpy as np

from carvejax.covariance.base import CovarianceEstimator
from carvejax.covariance.classical import KnownCovariance, PlugInCovariance
from carvejax.covariance.sandwich import AddedNoiseCovariance, SandwichCovariance
from carvejax.data import validation
from carvejax.data.frames import Matrix
from carvejax.data.loss import validate_loss
from carvejax.data.penalty_weights import resolve_penalty_weights
from carvejax.errors import InputError, Parameter, format_name_list
from carvejax.events.methods import Method, resolve_method
from carvejax.models.base import Model
from carvejax.models.binomial import Binomial
from carvejax.models.cox import Cox
from carvejax.models.gaussian import Gaussian
from carvejax.models.poisson import Poisson
from carvejax.numerics.arrays import Array, is_traced
from carvejax.pipeline.base import Pipeline
from carvejax.sampling.added_noise import AddedNoise
from carvejax.sampling.all_rows import AllRows
from carvejax.sampling.base import SamplingDesign
from carvejax.sampling.split import ProportionalRowSplit, RowSplit
from carvejax.selectors.adaptive_lasso import AdaptiveLassoSelector
from carvejax.selectors.base import Selector
from carvejax.selectors.kept_columns import KeptColumns
from carvejax.selectors.lasso import LassoSelector
from carvejax.selectors.penalty_tuning import PENALTY_RULES
from carvejax.selectors.screening import ScreeningSelector
lazy from carvejax.api.selector_binding import bind_selector

_FAMILIES: dict[str, Any] = {"gaussian": Gaussian, "binomial": Binomial, "poisson": Poisson, "cox": Cox}
# Each option, when it is set, rules out those that follow it.
_EXCLUSIONS = {
    "selector": ("screen", "penalty", "l1_ratio", "positive", "adaptive", "randomization", "recipe"),
    "screen": ("penalty", "l1_ratio", "adaptive", "randomization", "recipe"),
    "groups": ("sigma", "randomization", "recipe"),
    "target": ("recipe",),
}
_EXCLUSION_REASONS = {
    "groups": "which takes the rows as independent",
    "screen": "which is for the lasso",
    "selector": "which is for the lasso",
    "target": "which is for the selected model",
}


def convert_scalar(name: str, value: Any) -> Array:
    """Return a positive number as an array. A traced one is checked by `LassoOptions.are_values_valid`."""
    if is_traced(value):
        if np.ndim(value):
            raise InputError(Parameter(name), f" must be a scalar; got shape {np.shape(value)}.")
        return value.astype(float)
    is_scalar_array = isinstance(value, np.ndarray | jax.Array) and not value.ndim
    return np.asarray(validation.validate_positive_number(name, value.item() if is_scalar_array else value))


@dataclass(frozen=True)
class LassoOptions:
    """The options of `carve_lasso` that do not have a value for each row."""

    penalty: Any = "theory"
    family: str | Model = "gaussian"
    sigma: Any = None
    intercept: bool = True
    standardize: bool = True
    method: str | Method = "ep"
    keep: Any = None
    penalty_weights: Any = None
    l1_ratio: Any = 1.0
    positive: bool = False
    screen: int | None = None
    randomization: Any = None
    ties: str = "efron"
    recipe: str | CovarianceEstimator = "robust"
    selector: Any = None
    event_label: Any = None
    adaptive: bool = False
    target: str = "selected"

    @cached_property
    def model(self) -> Model:
        validation.validate_choice("ties", self.ties, ("efron", "breslow"))
        if isinstance(self.family, Model):
            validate_loss(self.family)
            return self.family
        if not isinstance(self.family, str) or self.family not in _FAMILIES:
            choices = ", ".join(map(repr, _FAMILIES))
            raise InputError(
                Parameter("family"), f" must be one of {choices}, or a Model instance; got {self.family!r}."
            )
        return Cox(self.ties) if self.family == "cox" else _FAMILIES[self.family]()

    @property
    def accepts_sparse(self) -> bool:
        if self.adaptive or self.target == "full":
            return False
        return self.selector is None or getattr(self.selector, "accepts_sparse", False)

    def are_values_valid(self) -> Array:
        """Return whether the traced options are in range."""
        is_valid = True
        for value in (self.penalty, self.sigma, self.l1_ratio, self.randomization):
            if is_traced(value):
                is_valid = is_valid & (value > 0) & (value < np.inf)
        if is_traced(self.penalty_weights):
            is_valid = is_valid & (self.penalty_weights >= 0).all()
        return is_valid & (self.l1_ratio <= 1)

    def _validate_combination(self, has_groups: bool) -> None:
        validation.validate_choice("target", self.target, ("selected", "full"))
        if not isinstance(self.adaptive, bool | np.bool_):
            raise InputError(Parameter("adaptive"), f" must be True or False; got {self.adaptive!r}.")
        is_set = {
            "adaptive": self.adaptive,
            "target": self.target == "full",
            "groups": has_groups,
            "penalty": not isinstance(self.penalty, str) or self.penalty != "theory",
            "l1_ratio": is_traced(self.l1_ratio) or self.l1_ratio != 1,
            "positive": self.positive,
            "recipe": self.recipe == "paper",
        } | {
            name: getattr(self, name) is not None for name in ("selector", "screen", "randomization", "sigma")
        }
        for name, others in _EXCLUSIONS.items():
            for other in others if is_set[name] else ():
                if is_set[other]:
                    option = Parameter(other, "paper" if other == "recipe" else None)
                    raise InputError(
                        Parameter(name),
                        " cannot be combined with ",
                        option,
                        f", {_EXCLUSION_REASONS[name]}. Omit one of them.",
                    )
        for name in ("sigma", "randomization"):
            if is_set[name] and not self.model.is_quadratic:
                raise InputError(
                    Parameter(name),
                    " is only for ",
                    Parameter("family", "gaussian"),
                    f"; got {self.model.get_name()!r}.",
                )
            if is_set[name] and isinstance(self.recipe, CovarianceEstimator):
                raise InputError(
                    Parameter(name),
                    " has its own covariance estimator; omit it or ",
                    Parameter("recipe"),
                    ".",
                )

    def _build_selector(self, matrix: Matrix) -> Selector:
        if self.selector is not None:
            return bind_selector(self.selector, matrix)
        if self.screen is not None:
            return ScreeningSelector(validation.validate_integer("screen", self.screen), bool(self.positive))
        l1_ratio = convert_scalar("l1_ratio", self.l1_ratio)
        if not is_traced(l1_ratio) and l1_ratio > 1:
            raise InputError(Parameter("l1_ratio"), f" must be above 0 and at most 1; got {self.l1_ratio!r}.")
        selector_type = AdaptiveLassoSelector if self.adaptive else LassoSelector
        if not isinstance(self.penalty, str):
            return selector_type(convert_scalar("penalty", self.penalty), l1_ratio)
        if self.penalty not in PENALTY_RULES:
            raise InputError(
                Parameter("penalty"),
                f" must be one of {format_name_list(PENALTY_RULES)}, or a number; got {self.penalty!r}.",
            )
        return selector_type(self.penalty, l1_ratio)

    def _build_covariance(self) -> CovarianceEstimator:
        if isinstance(self.recipe, CovarianceEstimator):
            return self.recipe
        validation.validate_choice("recipe", self.recipe, ("robust", "paper"))
        if self.sigma is not None:
            return KnownCovariance(convert_scalar("sigma", self.sigma))
        if self.randomization is not None and self.target != "full":
            return AddedNoiseCovariance()
        return PlugInCovariance() if self.recipe == "paper" else SandwichCovariance()

    def build_sampling(self, pilot: Array | SamplingDesign) -> SamplingDesign:
        """`pilot` is a validated fraction or mask, or a design."""
        if isinstance(pilot, SamplingDesign):
            if self.randomization is not None or self.recipe == "paper":
                raise InputError(
                    "A SamplingDesign as ",
                    Parameter("pilot"),
                    " rules out ",
                    Parameter("randomization"),
                    " and ",
                    Parameter("recipe", "paper"),
                    ".",
                )
            return pilot
        if self.randomization is not None:
            return AddedNoise(convert_scalar("randomization", self.randomization))
        return ProportionalRowSplit(pilot) if self.recipe == "paper" else RowSplit(pilot)

    def build_pipeline(self, matrix: Matrix, pilot: Array | SamplingDesign, has_groups: bool) -> Pipeline:
        """Validate the options, and return their pipeline for the columns of `matrix`."""
        self._validate_combination(has_groups)
        sampling, selector = self.build_sampling(pilot), self._build_selector(matrix)
        weights = resolve_penalty_weights(matrix, self.penalty_weights, self.keep)
        covariance, target = self._build_covariance(), self.target
        if not selector.is_traceable and resolve_method(self.method) != resolve_method("ep"):
            raise InputError(
                Parameter("method"),
                f" does not apply to {selector.get_name()}, which has a line search. Omit it.",
            )
        if not is_traced(weights) and not np.any(
            (np.asarray(weights) > 0) & np.isfinite(np.asarray(weights))
        ):
            sampling, selector, target = AllRows(), KeptColumns(), "selected"
            covariance = SandwichCovariance() if isinstance(covariance, AddedNoiseCovariance) else covariance
        return Pipeline(
            model=self.model,
            sampling=sampling,
            selector=selector,
            covariance=covariance,
            method=resolve_method(self.method),
            penalty_weights=weights,
            intercept=bool(self.intercept),
            standardize=bool(self.standardize),
            positive=bool(self.positive),
            target=target,
        )


def parse_options(**options: Any) -> LassoOptions:
    names = [field.name for field in fields(LassoOptions)]
    for name in options:
        if name not in names:
            raise InputError(Parameter(name), f" is not an option here. The options are {', '.join(names)}.")
    return LassoOptions(**options)
