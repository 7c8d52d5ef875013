"""The peers, called as their documentation describes, and the worker process that times them.

This module runs on Python 3.13 or 3.14 in a peer's environment, and must import neither carvejax nor JAX.
"""

import os
import pickle
import sys

import numpy as np

from bench.measure import time_call


def run_lassoinf(X, y, pilot, penalty, level=0.9, family="gaussian"):
    """Return the summary table of glmstar and lassoinf, without an intercept or standardisation."""
    # A process that times its own start-up imports only the peer that it calls.
    import glmnet
    import lassoinf
    from glmnet.inference import glmstar_inference_problem

    model = {"gaussian": glmnet.GaussNet, "binomial": glmnet.LogNet, "poisson": glmnet.FishNet}[family]
    net = model(lambda_values=np.array([penalty]), fit_intercept=False, standardize=False)
    net.fit(X[pilot], y[pilot])
    problem = glmstar_inference_problem(net, X, y, selection_rows=pilot, dispersion=1.0)
    return lassoinf.LassoInference(**problem.lasso_args(), level=level).summary_


def compute_sntn_limits(pilot_estimate, pilot_se, fresh_estimate, fresh_se, above, level=0.9, step_count=26):
    """Return both confidence limits by vectorised bisection on sntn's CDF. 26 steps resolve 1e-6 se."""
    from sntn.dists import nts

    pilot_weight = fresh_se**2 / (pilot_se**2 + fresh_se**2)
    pooled = pilot_weight * pilot_estimate + (1 - pilot_weight) * fresh_estimate
    se = pilot_se * np.sqrt(pilot_weight)
    parameters = (fresh_se**2, None, pilot_se**2, above, np.inf, 1 - pilot_weight, pilot_weight)
    limits = []
    for target in ((1 + level) / 2, (1 - level) / 2):
        low, high = pooled - 20 * se, pooled + 20 * se
        for _ in range(step_count):
            middle = (low + high) / 2
            is_too_low = np.ravel(nts(middle, *parameters, fix_mu=True).cdf(pooled)) > target
            low, high = np.where(is_too_low, middle, low), np.where(is_too_low, high, middle)
        limits.append((low + high) / 2)
    return np.array(limits)


def select_forward(X, y, step_count, slope=None):
    """Return the columns of forward stepwise selection, and how far y can move along `slope` on that path."""
    selected, basis, lower, upper = [], np.empty((len(y), 0)), -np.inf, np.inf
    squares, scores = np.einsum("ij,ij->j", X, X), (y if slope is None else np.stack([y, slope])) @ X
    for _ in range(step_count):
        z = np.atleast_2d(scores) / np.sqrt(squares)
        best = int(abs(z[0]).argmax())
        if slope is not None:
            rivals = np.delete(z, best, 1)
            margins, rates = np.sign(z[0, best]) * z[:, [best]] + np.hstack([rivals, -rivals])
            lower = max(lower, np.max(-margins[rates > 0] / rates[rates > 0], initial=-np.inf))
            upper = min(upper, np.min(-margins[rates < 0] / rates[rates < 0], initial=np.inf))
        direction = (X[:, best] - basis @ (X[:, best] @ basis)) / np.sqrt(squares[best])
        loadings = direction @ X
        scores = scores - z[:, [best]] * loadings
        squares, basis = squares - loadings**2, np.column_stack([basis, direction])
        squares[best] = np.inf
        selected.append(best)
    return sorted(selected), (lower, upper)


def run_sicore(X, y, noise, step_count, level=0.9):
    """Return sicore's limits after forward stepwise on y + noise, like a 75% pilot, and its calls."""
    from sicore import RandomizedSelectiveInference

    selected, call_count, limits = select_forward(X, y + noise, step_count)[0], 0, []

    def run_algorithm(origin, slope, position):
        nonlocal call_count
        call_count += 1
        model, (lower, upper) = select_forward(X, origin + position * slope, step_count, slope)
        return model, [[position + lower, position + upper]]

    for contrast in np.linalg.pinv(X[:, selected]):
        inference = RandomizedSelectiveInference(y, 1.0, noise, 1 / 3, contrast)
        result = inference.inference(run_algorithm, selected.__eq__, confidence_level=level)
        limits.append(result.confidence_interval)
    return np.array(limits), call_count


def compute_winner_limits(estimates, is_hybrid, level=0.9):
    """Return multiple-inference's limits for the largest of each row of independent estimates with se 1."""
    from multiple_inference.rank_condition import RankCondition

    beta, cov = (1 - level) / 10 * is_hybrid, np.eye(estimates.shape[1])
    fits = ((RankCondition(row, cov).fit(beta=beta), row.argmax()) for row in estimates)
    return np.transpose([fit.conf_int(1 - level, columns=[winner])[0] for fit, winner in fits])


def time_multiple_inference(*arguments, **options):
    return time_call(compute_winner_limits, *arguments, **options)


def time_sicore(*arguments, **options):
    return time_call(run_sicore, *arguments, **options)


def time_lassoinf(*arguments, **options):
    """Return the seconds of `run_lassoinf`, and its selected columns and (2, k) limits."""
    seconds, table = time_call(run_lassoinf, *arguments, **options)
    return seconds, (table.index.tolist(), table[["lower_conf", "upper_conf"]].to_numpy().T)


def time_sntn(*arguments, **options):
    return time_call(compute_sntn_limits, *arguments, **options)


def serve_requests():
    """Answer each pickled (peer, arguments, options) on standard input with a pickled (seconds, result)."""
    timers = {
        "lassoinf": time_lassoinf,
        "sntn": time_sntn,
        "sicore": time_sicore,
        "multiple-inference": time_multiple_inference,
    }
    with os.fdopen(os.dup(sys.stdout.fileno()), "wb") as replies:
        # Anything that a peer prints would corrupt the replies.
        os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
        while sys.stdin.buffer.peek():
            peer, arguments, options = pickle.load(sys.stdin.buffer)
            pickle.dump(timers[peer](*arguments, **options), replies)
            replies.flush()


if __name__ == "__main__":
    serve_requests()
