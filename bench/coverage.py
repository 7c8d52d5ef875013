"""Coverage and length of 90% intervals from `carve_lasso` and `carve_means`, with no option set."""

import argparse
import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import product
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn import datasets

import carvejax as cj
from bench.measure import print_table
from bench.populations import SIMULATED_POPULATIONS, get_real_populations
from bench.row_populations import ROW_POPULATIONS

LEVEL = 0.9
_OPTIONS_EXCLUDING_PAPER_RECIPE = {"groups", "screen", "randomization"}
_DIABETES = datasets.load_diabetes(scaled=False)
ERROR_SAMPLERS = {
    "normal": lambda rng, shape: rng.standard_normal(shape),
    "exponential": lambda rng, shape: rng.exponential(size=shape) - 1,
    "negative exponential": lambda rng, shape: 1 - rng.exponential(size=shape),
    "t3": lambda rng, shape: rng.standard_t(3, shape) / np.sqrt(3),
    "diabetes progression": lambda rng, shape: _resample_standardized(rng, shape, _DIABETES.target),
    "diabetes HDL": lambda rng, shape: _resample_standardized(rng, shape, _DIABETES.data[:, 6]),
}
MEANS_SETTINGS = {
    "threshold, no effect": (np.zeros(200), cj.Threshold(1.96), False),
    "threshold, effect 0.4": (np.full(10, 0.4), cj.Threshold(1.96), False),
    "top 2 of 10": (np.linspace(0, 0.3, 10), cj.TopK(2), False),
    "BH": (np.repeat([0.0, 0.6], [40, 10]), cj.BH(0.1), False),
    "two samples, threshold": (np.full(40, 0.3), cj.Threshold(1.96), True),
}


def _resample_standardized(rng, shape, values):
    return rng.choice((values - values.mean()) / values.std(), shape)


def score_intervals(table, truth, draw_index, prefixes):
    scores = {"draw": np.full(len(truth), draw_index)}
    for name, prefix in prefixes.items():
        lower, upper = (table[f"{prefix}{limit}"].to_numpy() for limit in ("lower", "upper"))
        scores |= {name: (lower <= truth) & (truth <= upper), f"{name} length": upper - lower}
    return scores


def measure_coverage(name, score_draw, min_interval_count, seed):
    """Call `score_draw` until there are `min_interval_count` intervals and a tenth as many draws."""
    rng, draws, interval_count, failed_count = np.random.default_rng([seed, *name.encode()]), [], 0, 0
    while interval_count < min_interval_count or len(draws) < min_interval_count / 10:
        try:
            draws.append(score_draw(rng, len(draws)))
            interval_count += len(draws[-1]["draw"])
        except cj.InputError, cj.SolverError:
            failed_count += 1
    scores = pd.DataFrame({key: np.concatenate([draw[key] for draw in draws]) for key in draws[0]})
    residuals_by_draw = (scores["carved"] - scores["carved"].mean()).groupby(scores["draw"]).sum()
    bounded = scores[np.isfinite(scores["split length"] + scores["carved length"])]
    return {
        "Data": name,
        "Intervals": f"{interval_count:,}",
        "Carved": f"**{scores['carved'].mean():.3f}**",
        "Error": f"{np.linalg.norm(residuals_by_draw) / interval_count:.3f}",
        **{
            key.capitalize(): f"{scores[key].mean():.3f}" if key in scores else ""
            for key in ("usual", "naive", "split")
        },
        "Mean length / split's": f"{bounded['carved length'].mean() / bounded['split length'].mean():.2g}",
        "Median ratio": f"{(bounded['carved length'] / bounded['split length']).median():.2f}",
        "Split unbounded": f"{1 - len(bounded) / interval_count:.0%}",
        "Failed draws": failed_count,
    }


def measure_regression_coverage(data_directory, min_interval_count, seed, name):
    population = (SIMULATED_POPULATIONS | ROW_POPULATIONS | get_real_populations(data_directory))[name]()

    def score_draw(rng, draw_index):
        data = population.draw_sample(rng) | {"seed": draw_index}
        fit = cj.carve_lasso(**data)
        truth = population.compute_coefficients(fit.selected) if len(fit) else np.zeros(0)
        scores = score_intervals(
            fit.summary(LEVEL), truth, draw_index, {"carved": "", "naive": "naive_", "split": "split_"}
        )
        if not _OPTIONS_EXCLUDING_PAPER_RECIPE & set(data):
            penalty = {"penalty": fit.details["penalty"]} if data.get("penalty") == "cv" else {}
            paper_fit = cj.carve_lasso(**data | penalty, recipe="paper")
            scores |= score_intervals(paper_fit.summary(LEVEL), truth, draw_index, {"usual": ""})
        return scores

    with warnings.catch_warnings(action="ignore", category=cj.CarvingWarning):
        return measure_coverage(name, score_draw, min_interval_count, seed)


def measure_means_coverage(min_interval_count, seed, names):
    (effects, rule, two_samples), draw_errors = MEANS_SETTINGS[names[0]], ERROR_SAMPLERS[names[1]]

    def score_draw(rng, draw_index):
        control = draw_errors(rng, (50, len(effects))) if two_samples else None
        fit = cj.carve_means(
            effects + draw_errors(rng, (50, len(effects))), 0.5, rule, control=control, seed=draw_index
        )
        prefixes = {"carved": "", "naive": "naive_", "split": "split_"}
        return score_intervals(fit.summary(LEVEL), effects[fit.selected], draw_index, prefixes)

    record = measure_coverage(", ".join(names), score_draw, min_interval_count, seed)
    return {key: value for key, value in record.items() if key not in ("Usual", "Split unbounded")}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "parts",
        nargs="*",
        default=["simulated", "rows", "real", "means"],
        help="simulated, rows, real or means",
    )
    parser.add_argument(
        "--data", type=Path, help="the directory of public tables; without it, scikit-learn's only"
    )
    parser.add_argument("--only", default="", help="run the rows whose names contain this")
    parser.add_argument("--intervals", type=int, default=10_000)
    parser.add_argument("--seed", type=int, default=2027)
    args = parser.parse_args()
    measure_population = partial(measure_regression_coverage, args.data, args.intervals, args.seed)
    parts = {
        "simulated": (measure_population, list(SIMULATED_POPULATIONS)),
        "rows": (measure_population, list(ROW_POPULATIONS)),
        "real": (measure_population, list(get_real_populations(args.data))),
        "means": (
            partial(measure_means_coverage, args.intervals, args.seed),
            list(product(MEANS_SETTINGS, ERROR_SAMPLERS)),
        ),
    }
    with ProcessPoolExecutor(mp_context=get_context("spawn")) as pool:
        for measure, names in map(parts.get, args.parts):
            print_table(pool.map(measure, [name for name in names if args.only in str(name)]))


if __name__ == "__main__":
    main()
