"""`log_orthant`: the public entry point of the orthant probability methods."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from carvejax.errors import InputError, Parameter
from carvejax.numerics.precision import convert_to_float64
from carvejax.numerics.status import Status
from carvejax.orthant.barrier import Barrier
from carvejax.orthant.ep import EP
from carvejax.orthant.method import OrthantMethod, StandardizedOrthant
from carvejax.orthant.qmc import QMC

ORTHANT_METHODS: dict[str, OrthantMethod] = {"ep": EP(), "barrier": Barrier(), "qmc": QMC()}

# Accepts a singular correlation matrix, whose smallest eigenvalue can round to about -k eps, or -2e-13 at k =
# 1024.
_COVARIANCE_CHECK_JITTER = 1e-10


class LogProbability(NamedTuple):
    value: Array
    status: Array
    error: Array
    """The Monte Carlo standard error of `value` for "qmc", and 0 for the other methods."""

    def __float__(self) -> float:
        return float(self.value)


def log_orthant(
    mean: ArrayLike, cov: ArrayLike, method: str | OrthantMethod = "ep", *, mask: ArrayLike | None = None
) -> LogProbability:
    """Return log Prob(N(mean, cov) > 0). Supports jit, vmap and grad.

    Parameters
    ----------
    mean : (k,) array
    cov : (k, k) array
    method : "ep", "barrier", "qmc", or an `EP`, `Barrier` or `QMC` object
    mask : (k,) boolean array, optional
        False leaves a coordinate unconstrained, so that one shape serves problems of many sizes.

    Returns
    -------
    LogProbability
        The scalars `value`, `status` and `error`.

    Examples
    --------
    >>> with jax.enable_x64(True):
    ...     round(float(log_orthant([0.0, 0.0], [[1.0, 0.5], [0.5, 1.0]], "qmc").value), 3)
    -1.099
    """
    mean, cov = convert_to_float64(mean, cov)
    if mean.ndim != 1:
        raise InputError(Parameter("mean"), f" must have shape (k,); got {mean.shape}. Use vmap for a batch.")
    if cov.shape != mean.shape * 2:
        raise InputError(Parameter("cov"), f" must have shape {mean.shape * 2}; got {cov.shape}.")
    resolved_method = ORTHANT_METHODS.get(method) if isinstance(method, str) else method
    if not isinstance(resolved_method, OrthantMethod):
        raise InputError(
            Parameter("method"),
            f" must be one of {list(ORTHANT_METHODS)}, or an EP, Barrier or QMC object; got {method!r}.",
        )
    if mean.size == 0:
        return LogProbability(jnp.zeros(()), jnp.int32(Status.OK), jnp.zeros(()))
    mask = jnp.ones(mean.shape, bool) if mask is None else jnp.asarray(mask)
    return _compute_log_orthant(mean, cov, mask, resolved_method)


@partial(jax.jit, static_argnames="method")
def _compute_log_orthant(mean: Array, cov: Array, mask: Array, method: OrthantMethod) -> LogProbability:
    orthant = StandardizedOrthant.from_moments(mean, cov, mask)
    _, estimate, status = method.solve_differentiably(orthant, method.initialize_state(orthant))
    factor = jnp.linalg.cholesky(orthant.corr + _COVARIANCE_CHECK_JITTER * jnp.eye(len(mean)))
    status = jnp.where(jnp.all(jnp.isfinite(factor)), status, Status.INVALID).astype(jnp.int32)
    value = jnp.where(status == Status.INVALID, jnp.nan, estimate.value)
    return LogProbability(value, status, estimate.standard_error)
