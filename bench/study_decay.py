"""Proposition 4: the rate at which a rare selection's probability decays, against `log_orthant`."""

import jax
import numpy as np
import pandas as pd
from scipy.optimize import nnls

import carvejax as cj


def compute_decay_table(
    scales=(2, 4, 8, 16, 32, 64), alpha=(1.0, 0.1, 0.9, -0.5, 0.8), correlation=0.4, rho2=1.0
):
    """For each a, return the log probability that N(-a alpha, (1 + rho2) Sigma) is positive, and the log
    of the product that the proposition bounds. `limit` is that log's limit, by Laplace's method."""
    alpha, lags = np.array(alpha), np.arange(len(alpha))
    sigma = correlation ** np.abs(lags[:, None] - lags)
    # The multipliers of min y' Sigma^-1 y over y >= alpha are positive on the proposition's index set.
    factor = np.linalg.cholesky(sigma)
    multipliers = nnls(factor.T, np.linalg.solve(factor, alpha))[0]
    is_active = multipliers > 0
    active_block = sigma[np.ix_(is_active, is_active)]
    limit = 0.5 * (is_active.sum() * np.log((1 + rho2) / (2 * np.pi)) - np.linalg.slogdet(active_block)[1])
    rows = []
    for a in scales:
        with jax.enable_x64(True):
            log_probability = float(cj.log_orthant(-a * alpha, (1 + rho2) * sigma))
        rate = np.log(a * multipliers[is_active]).sum() + a**2 * (alpha @ multipliers) / (2 * (1 + rho2))
        rows.append((a, log_probability, log_probability + rate, limit))
    return pd.DataFrame(rows, columns=["a", "log_probability", "log_product", "limit"])


if __name__ == "__main__":
    print(compute_decay_table().to_string(index=False))
