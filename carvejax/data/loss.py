"""Validation of a caller's `Model`."""

import jax
import numpy as np

from carvejax.errors import InputError
from carvejax.models.base import Model, Outcome
from carvejax.numerics.arrays import find_subset, is_traced
from carvejax.numerics.devices import get_host_device, use_device


def validate_loss(model: Model) -> None:
    """Raise `InputError` unless the loss is a scalar, to which a row of weight 0 makes no difference.

    A mean in place of a sum, or a sum that ignores the weights, would give wrong intervals.
    """
    if is_traced(model):
        return
    is_indicator = model.response_type in ("binary", "survival")
    y, eta = np.array([1.0, 0.0, 1.0, 1.0]) + (not is_indicator), np.array([0.3, 0.1, 0.2, 0.4])
    time = np.arange(1.0, 5.0) if model.response_type == "survival" else None
    outcome, rows = Outcome(y, 0 * y, np.array([1.0, 1.0, 0.0, 0.0]), time), find_subset(np.arange(4) < 2)
    with use_device(get_host_device()), jax.ensure_compile_time_eval():
        padded = np.asarray(model.compute_loss(eta, model.prepare_outcome(outcome)))
        exact = np.asarray(model.compute_loss(rows.take(eta), model.take_rows(outcome, rows)))
    if padded.ndim or not np.allclose(padded, exact, equal_nan=True):
        raise InputError(
            f"{model.get_name()}.compute_loss must return the sum of the rows' losses times "
            f"outcome.weights. It gave {exact} for two rows, and {padded} with two more of weight 0.",
            parameter="family",
        )
