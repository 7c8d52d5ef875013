"""Coverage and length of 90% intervals from `carve_selection`, for built-in and scikit-learn selectors."""

import argparse
import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import product
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import sklearn
from sklearn.ensemble import RandomForestRegressor
from sklearn.feature_selection import RFE, SelectFromModel, SelectKBest, f_regression
from sklearn.linear_model import Lasso, LinearRegression
from sklearn.tree import DecisionTreeRegressor

import carvejax as cj
from bench.coverage import LEVEL, measure_coverage, score_intervals
from bench.measure import print_table
from bench.populations import get_real_populations, simulate_population

SIMULATED_POPULATIONS = {
    "skewed errors": lambda: simulate_population(200, 24, "skewed"),
    "heteroskedastic": lambda: simulate_population(200, 24, "heteroskedastic"),
    "binomial": lambda: simulate_population(300, 24, family="binomial"),
    "poisson, overdispersed": lambda: simulate_population(200, 24, "overdispersed", family="poisson"),
    "cox": lambda: simulate_population(200, 24, family="cox"),
    "no signal": lambda: simulate_population(200, 24, strength=0.0),
    "clustered": lambda: simulate_population(300, 24, "clustered"),
    "correlation 0.8": lambda: simulate_population(200, 24, rho=0.8),
}
REAL_POPULATIONS = ("diabetes", "SA heart, binomial", "prostate", "HIV 3TC", "epilepsy, poisson")
SELECTORS = {
    "Stepwise": lambda _: cj.Stepwise(),
    "GroupLasso": lambda column_count: cj.GroupLasso(groups=np.arange(column_count) // 3),
    "SelectKBest": lambda _: SelectKBest(f_regression, k=5),
    "Lasso": lambda _: SelectFromModel(Lasso(0.02), max_features=5),
    "RFE": lambda _: RFE(LinearRegression(), n_features_to_select=5, step=0.4),
    "tree": lambda _: SelectFromModel(
        DecisionTreeRegressor(max_leaf_nodes=8, random_state=0), threshold=0.01
    ),
    "forest": lambda _: SelectFromModel(
        RandomForestRegressor(5, max_depth=3, max_features=0.5, random_state=0)
    ),
}


def select_on_log_rank_scores(estimator, X, y):
    """Select for survival data by regressing the null model's martingale residuals."""
    time, event = y
    is_at_risk = time[:, None] >= time
    return estimator.fit(X, event - is_at_risk @ (event / is_at_risk.sum(0))).get_support()


def measure_selection_coverage(data_directory, min_interval_count, seed, names):
    population = (SIMULATED_POPULATIONS | get_real_populations(data_directory))[names[1]]()
    selector = SELECTORS[names[0]](population.X.shape[1])
    if population.options.get("family") == "cox" and not isinstance(selector, cj.Selector):
        selector = partial(select_on_log_rank_scores, selector)

    def score_draw(rng, draw_index):
        fit = cj.carve_selection(selector=selector, seed=draw_index, workers=1, **population.draw_sample(rng))
        truth = population.compute_coefficients(fit.selected) if len(fit) else np.zeros(0)
        prefixes = {"carved": "", "naive": "naive_", "split": "split_"}
        return score_intervals(fit.summary(LEVEL), truth, draw_index, prefixes)

    with (
        warnings.catch_warnings(action="ignore"),
        sklearn.config_context(assume_finite=True, skip_parameter_validation=True),
    ):
        record = measure_coverage(names[1], score_draw, min_interval_count, seed)
    columns = ("Data", "Intervals", "Carved", "Error", "Naive", "Split", "Median ratio", "Failed draws")
    return {"Selector": names[0]} | {column: record[column] for column in columns}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("selectors", nargs="*", default=list(SELECTORS), help=", ".join(SELECTORS))
    parser.add_argument("--data", type=Path, help="the directory of public tables")
    parser.add_argument(
        "--only", nargs="+", default=[""], help="run the data whose names contain one of these"
    )
    parser.add_argument("--intervals", type=int, default=3000)
    parser.add_argument("--seed", type=int, default=2027)
    parser.add_argument("--workers", type=int)
    args = parser.parse_args()
    real_names = [name for name in REAL_POPULATIONS if name in get_real_populations(args.data)]
    names = [
        name for name in [*SIMULATED_POPULATIONS, *real_names] if any(part in name for part in args.only)
    ]
    measure = partial(measure_selection_coverage, args.data, args.intervals, args.seed)
    with ProcessPoolExecutor(args.workers, get_context("spawn")) as pool:
        print_table(pool.map(measure, product(args.selectors, names)))


if __name__ == "__main__":
    main()
