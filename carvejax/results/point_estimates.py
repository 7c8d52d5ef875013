"""Point estimates other than the median-unbiased one, and a standard error for meta-analysis."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import ndtri
lazy import pandas as pd

from carvejax.errors import InputError
from carvejax.results.inference import Inference, Wald

POINT_ESTIMATES = ("umvcue", "shrinkage_estimate", "effective_se")


def compute_effective_se(limits: Any, naive_limits: Any) -> np.ndarray:
    """Return the standard error of a normal estimate whose 95% interval is as long as that of `limits`.

    Selection adds no information, so it is at least the naive one, even where a hybrid interval is shorter.
    """
    return np.maximum(limits[1] - limits[0], naive_limits[1] - naive_limits[0]) / (2 * ndtri(0.975))


def require_fresh_stage(has_fresh_stage: bool) -> None:
    if not has_fresh_stage:
        raise InputError(
            "With one stage, no estimate is unbiased given the selection. Use `estimate` or "
            "`shrinkage_estimate`."
        )


def tabulate_point_estimates(result: object, index: pd.Index) -> pd.DataFrame:
    """Return those of `POINT_ESTIMATES` for which `result` raises no `InputError`."""
    columns = {}
    for name in POINT_ESTIMATES:
        with suppress(InputError):
            columns[name] = getattr(result, name)
    return pd.DataFrame(columns, index)


class PointEstimatesMixin(ABC):
    """The estimates of a `Result`. One that the analysis cannot give raises `InputError`."""

    names: np.ndarray
    naive: Wald
    split: Wald
    _carved_mask: np.ndarray
    _inference: Inference | None
    _estimate_shrinkage: Callable[[], np.ndarray] | None
    has_fresh_stage: bool

    @abstractmethod
    def interval(self, level: float = 0.95) -> tuple[np.ndarray, np.ndarray]:
        """Return the lower and the upper confidence limits."""

    @property
    def umvcue(self) -> np.ndarray:
        """The estimates of least variance that are unbiased given the selection, so they can be summed."""
        require_fresh_stage(self.has_fresh_stage)
        estimates = np.where(np.isfinite(self.split.se), self.split.estimate, np.nan)
        if self._inference is not None:
            law = self._inference.law
            estimates[self._carved_mask] = law.center - law.se * law.compute_selection_slope()
        return estimates

    @cached_property
    def _posterior_means(self) -> np.ndarray:
        if self._estimate_shrinkage is None:
            raise InputError(
                "The shrinkage estimate learns its prior from the effects that were not selected. Give "
                "a summary, means or GWAS analysis every candidate, and not the selected alone."
            )
        return self._estimate_shrinkage()

    @property
    def shrinkage_estimate(self) -> np.ndarray:
        """Empirical Bayes posterior means, under a prior that is fitted to all the candidates."""
        return self._posterior_means.copy() if len(self.names) else np.zeros(0)

    @property
    def effective_se(self) -> np.ndarray:
        """The standard errors that would give normal intervals as long as the carved 95% ones."""
        return compute_effective_se(self.interval(0.95), np.outer([-1, 1], ndtri(0.975) * self.naive.se))

    @property
    def point_estimates(self) -> pd.DataFrame:
        """Those of `umvcue`, `shrinkage_estimate` and `effective_se` that this analysis has, by name."""
        return tabulate_point_estimates(self, pd.Index(self.names, name="name"))
