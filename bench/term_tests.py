"""Size and power at 0.05 of `test_terms`, over the selected terms of factors and polynomials."""

import argparse
import warnings

import numpy as np
import pandas as pd

import carvejax as cj
from bench.measure import print_table

# The first two terms, a factor and a polynomial, have effects. The terms are independent of each other.
_TERM_COUNT, _TERM_SIZE, _ROW_COUNT = 20, 3, 300
_GROUPS = np.arange(_TERM_COUNT).repeat(_TERM_SIZE)
_SELECTORS = {
    "Stepwise": cj.Stepwise(groups=_GROUPS),
    "GroupLasso": cj.GroupLasso(groups=_GROUPS),
    "Stepwise, 4 steps": cj.Stepwise(steps=4, groups=np.arange(90) // 9),
}
_CASES = (
    *(("Stepwise", errors) for errors in ("skewed", "heteroskedastic", "binomial", "poisson", "cox")),
    ("Stepwise, 4 steps", "ten levels"),
    ("GroupLasso", "skewed"),
)


def draw_sample(rng, errors):
    if errors == "ten levels":
        X = (rng.integers(10, size=(_ROW_COUNT, 10, 1)) == np.arange(1, 10)).reshape(_ROW_COUNT, -1)
        return X, 0.7 * X[:, 0] + 0.7 * X[:, 9] + rng.normal(size=_ROW_COUNT), "gaussian"
    values = rng.uniform(-1, 1, (_ROW_COUNT, _TERM_COUNT // 2, 1))
    levels = rng.choice(4, values.shape, p=[0.4, 0.3, 0.2, 0.1])
    X = np.concatenate([levels == [1, 2, 3], values ** [1, 2, 3]], 2).reshape(_ROW_COUNT, -1)
    eta = 0.45 * X[:, 0] + 0.7 * X[:, 4]
    if errors == "binomial":
        return X, rng.logistic(size=_ROW_COUNT) < 2 * eta - 0.7, errors
    if errors == "poisson":
        return X, rng.poisson(np.exp(eta) * rng.gamma(4, 1 / 4, _ROW_COUNT)), errors
    if errors == "cox":
        time, censoring = rng.exponential(np.exp(-1.2 * eta)), rng.exponential(2.0, _ROW_COUNT)
        return X, (np.minimum(time, censoring), time < censoring), errors
    if errors == "skewed":
        return X, eta + rng.exponential(size=_ROW_COUNT), "gaussian"
    # The variance depends on terms without an effect.
    scales = np.sqrt(0.2 + X[:, 8::12].sum(1) + X[:, 10::24].sum(1) / 2)
    return X, eta + scales * rng.normal(size=_ROW_COUNT), "gaussian"


def measure_case(selector_name, errors, min_null_count, seed):
    rng, rows, null_count = np.random.default_rng([seed, *(selector_name + errors).encode()]), [], 0
    while null_count < min_null_count:
        X, y, family = draw_sample(rng, errors)
        rows.append(cj.carve_selection(X, y, _SELECTORS[selector_name], family=family).test_terms())
        null_count += (rows[-1].index >= 2).sum()
    rejections = pd.concat(rows).filter(like="pvalue") < 0.05
    sizes, powers = (rejections[(rejections.index >= 2) == is_null].mean() for is_null in (True, False))
    return {
        "Selector": selector_name,
        "Data": errors,
        "Null terms": f"{null_count:,}",
        "Size": f"**{sizes['pvalue']:.3f}**",
        "Naive size": f"{sizes['naive_pvalue']:.3f}",
        "Split size": f"{sizes['split_pvalue']:.3f}",
        "Power": f"**{powers['pvalue']:.2f}**",
        "Split power": f"{powers['split_pvalue']:.2f}",
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="run the rows whose names contain this")
    parser.add_argument("--tests", type=int, default=3000, help="the number of null terms in a row")
    parser.add_argument("--seed", type=int, default=2027)
    args = parser.parse_args()
    warnings.simplefilter("ignore", cj.CarvingWarning)
    print_table(measure_case(*case, args.tests, args.seed) for case in _CASES if args.only in " ".join(case))


if __name__ == "__main__":
    main()
