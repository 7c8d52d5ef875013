"""Seeded calls of the public API, whose outputs are stored in `outputs.json`.

`python -m tests.recorded.cases NAME ...` records the named cases, and with no name, all of them.
"""

import json
import sys
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import carvejax as cj
from carvejax import simulate

OUTPUT_PATH = Path(__file__).with_name("outputs.json")
FAMILIES = ("gaussian", "binomial", "poisson", "cox")
ROW_COUNT = 240
PILOT_MASK = np.arange(ROW_COUNT) % 4 != 0
GROUP_LABELS = np.arange(ROW_COUNT) % 60


def generate_regression(family="gaussian", row_count=ROW_COUNT, column_count=20, groups=None):
    """Return `X`, with correlated columns on unequal scales, and `y`, which depends on columns 0 to 4."""
    rng = np.random.default_rng([FAMILIES.index(family), row_count, column_count])
    X = rng.normal(size=(row_count, column_count))
    for index in range(1, column_count):
        X[:, index] = 0.4 * X[:, index - 1] + np.sqrt(0.84) * X[:, index]
    predictor = X[:, :5] @ [0.7, 0.3, -0.6, -0.25, 0.35]
    if groups is not None:
        predictor += 0.4 * rng.normal(size=groups.max() + 1)[groups]
    match family:
        case "gaussian":
            y = 3 + 2 * predictor + 2 * rng.standard_t(6, row_count)
        case "binomial":
            y = (rng.logistic(2 * predictor) > 0.3).astype(float)
        case "poisson":
            y = rng.poisson(np.exp(0.5 + 0.6 * predictor) * rng.gamma(8, 1 / 8, row_count)).astype(float)
        case "cox":
            event_time, censoring_time = rng.exponential(np.exp(-predictor)), rng.exponential(3, row_count)
            y = np.minimum(event_time, censoring_time), event_time <= censoring_time
    return X * rng.uniform(0.5, 3, column_count) + rng.normal(size=column_count), y


def encode_numbers(values):
    """Round to 10 significant digits. JSON has no infinity or NaN, so those become strings."""
    return [float(f"{v:.10g}") if np.isfinite(v) else str(v) for v in np.asarray(values, float).ravel()]


def encode_table(table):
    """Return the numeric columns and the other columns of a frame, as two mappings from names to lists."""
    numeric = table.select_dtypes("number")
    return {
        "columns": {name: encode_numbers(numeric[name]) for name in numeric},
        "labels": {name: [str(v) for v in table[name]] for name in table if name not in numeric},
    }


def encode_result(result, level=0.9, **summary_options):
    return {
        "selected": np.asarray(result.selected).tolist(),
        "names": [str(name) for name in result.names],
        "note_count": len(result.notes),
        "penalty": encode_numbers(result.details.get("penalty", [])),
        "scale": encode_numbers(result.naive.se),
        **encode_table(result.summary(level, **summary_options)),
    }


def run_lasso(family="gaussian", data=None, **options):
    X, y = data or generate_regression(family, groups=options.get("groups"))
    return encode_result(cj.carve_lasso(X, y, family=family, **options))


def run_sized_lasso(row_count, column_count, family="gaussian", **options):
    return run_lasso(family, generate_regression(family, row_count, column_count), **options)


def run_offset(family):
    return run_lasso(family, offset=np.random.default_rng(1).uniform(-0.5, 0.5, ROW_COUNT))


def run_tied_times(**options):
    X, (time, event) = generate_regression("cox")
    return run_lasso("cox", (X, np.ceil(4 * time)), event=event, **options)


def run_missing_values():
    X, y = generate_regression()
    X[[3, 50, 51], [0, 7, 19]] = np.nan
    y[[8, 50]] = np.nan
    return run_lasso(data=(X, y), missing="drop")


def run_text_columns(**options):
    X, y = generate_regression(column_count=8)
    site = np.random.default_rng(2).choice(["east", "north", "south", "west"], ROW_COUNT)
    frame = pd.DataFrame(X).add_prefix("x").assign(site=site, outcome=y + 2 * (site == "south"))
    return run_lasso(data=(frame, "outcome"), **options)


def run_constant_columns(family="gaussian", **options):
    X, y = generate_regression(family, column_count=10)
    constants = np.tile(np.arange(40.0), (ROW_COUNT, 1))
    return run_lasso(family, (np.hstack([constants[:, :25], X, constants[:, 25:]]), y), **options)


def run_duplicated_columns(**options):
    X, y = generate_regression()
    X[:, 10], X[:, 11] = X[:, 0], 1 - 2 * X[:, 2]
    return run_lasso(data=(X, y), **options)


def run_collinear_columns(**options):
    X, y = generate_regression()
    X[:, 10] = X[:, 0] / X[:, 0].std() - X[:, 2] / X[:, 2].std()
    return run_lasso(data=(X, y), **options)


def run_kept_column_constant_on_pilot():
    X, y = generate_regression()
    X[PILOT_MASK, 12] = 1.0
    return run_lasso(data=(X, y), pilot=PILOT_MASK, keep=[12, 13])


def run_dummy_absent_from_fresh_rows():
    X, y = generate_regression()
    X[:, 12] = PILOT_MASK & (np.arange(ROW_COUNT) < 16)
    return run_lasso(data=(X, y + 4 * X[:, 12]), pilot=PILOT_MASK)


def run_separation():
    X, y = generate_regression("binomial")
    X[:, 12] = (y == 1) & (np.arange(ROW_COUNT) < 90)
    return run_lasso("binomial", (X, y), pilot=PILOT_MASK)


def run_contrasts(family):
    result = cj.carve_lasso(*generate_regression(family), family=family)
    contrasts = result.contrast(np.random.default_rng(3).normal(size=(3, len(result.selected))))
    # The penalty is that of `result`, which has its own case.
    return encode_result(contrasts) | {"penalty": []}


def run_summary_options(**summary_options):
    return encode_result(cj.carve_lasso(*generate_regression()), **summary_options)


def build_correlation(size):
    return 0.5 ** np.abs(np.subtract.outer(np.arange(size), np.arange(size)))


def run_summaries(rule, correlated=False, **options):
    rng = np.random.default_rng(4)
    corr = build_correlation(12) if correlated else np.eye(12)
    effects = np.array([3.5, 2.5, 0, 0, -3, 0, 2, 0, 0, -2, 8, 0])
    pilot_se, fresh_se = rng.uniform(0.8, 1.2, 12), rng.uniform(1, 2, 12)
    pilot_noise, fresh_noise = rng.normal(size=(2, 12)) @ np.linalg.cholesky(corr).T
    stages = effects + pilot_se * pilot_noise, pilot_se, effects + fresh_se * fresh_noise, fresh_se
    return encode_result(cj.carve_summaries(*stages, rule, corr=corr if correlated else None, **options))


def run_means(rule, two_sample=False, **options):
    rng = np.random.default_rng(5)
    data, control = (rng.exponential(size=(2, 100, 8)) - 1) @ np.linalg.cholesky(build_correlation(8)).T
    data += [0.6, 0.3, 0, 0, -0.4, 0, 0.35, 0]
    if two_sample:
        options["control"] = control[:80]
    return encode_result(cj.carve_means(data, rule=rule, **options))


def run_arms(value_columns, **options):
    rng = np.random.default_rng(6)
    index = pd.MultiIndex.from_product(
        [["first", "second", "third"], ["original", "a", "b", "c"], ["pilot", "fresh"]],
        names=["experiment", "arm", "stage"],
    )
    trials = rng.integers(800, 1200, len(index))
    values = {"trials": trials, "successes": rng.binomial(trials, 0.08)}
    values |= {"mean": rng.normal(10, 0.5, len(index)), "se": rng.uniform(0.3, 0.6, len(index))}
    table = pd.DataFrame(values, index)[value_columns].reset_index()
    result = cj.carve_arms(table, control="original", stage_effects=False, **options)
    summary = result.summary(0.9).reset_index()
    naive_se = (summary["naive_upper"] - summary["naive_lower"]) / (2 * 1.645)
    summary = summary.drop(columns="index", errors="ignore")
    return {"note_count": len(result.notes), "scale": encode_numbers(naive_se), **encode_table(summary)}


def run_study(build_design, replicates):
    return encode_table(simulate.study(build_design(), replicates=replicates, level=0.9, seed=0))


PENALTY_WEIGHTS = np.r_[1, 0.5, 2, 1, np.inf, 0, np.linspace(0.3, 1.5, 14)]
NUMERIC_PENALTIES = {"gaussian": 0.25, "binomial": 0.04, "poisson": 0.15, "cox": 0.07}

ANALYSIS_CASES: dict[str, Callable[[], dict]] = {}
for name in FAMILIES:
    ANALYSIS_CASES |= {
        f"{name}_theory": partial(run_lasso, name),
        f"{name}_cv": partial(run_lasso, name, penalty="cv", seed=1),
        f"{name}_numeric_penalty": partial(run_lasso, name, penalty=NUMERIC_PENALTIES[name], pilot=0.6),
        f"{name}_pilot_mask_keep": partial(run_lasso, name, pilot=PILOT_MASK, keep=[1, 9]),
        f"{name}_groups": partial(run_lasso, name, groups=GROUP_LABELS),
        f"{name}_screen": partial(run_lasso, name, screen=4),
        f"{name}_screen_keep": partial(run_lasso, name, screen=3, keep=[0, 9]),
        f"{name}_elastic_net": partial(run_lasso, name, l1_ratio=0.5),
        f"{name}_paper_recipe": partial(run_lasso, name, recipe="paper"),
        f"{name}_offset": partial(run_offset, name),
    }
ANALYSIS_CASES |= {
    "pilot_mask": partial(run_lasso, pilot=PILOT_MASK),
    "groups_cv": partial(run_lasso, groups=GROUP_LABELS, penalty="cv"),
    "groups_pilot_mask": partial(run_lasso, groups=GROUP_LABELS, pilot=PILOT_MASK),
    "groups_singleton": partial(run_lasso, groups=np.arange(ROW_COUNT)),
    "groups_unequal_sizes": partial(run_lasso, groups=np.sqrt(4 * np.arange(ROW_COUNT)).astype(int)),
    "penalty_weights": partial(run_lasso, penalty_weights=PENALTY_WEIGHTS),
    "penalty_weights_cv": partial(run_lasso, "binomial", penalty_weights=PENALTY_WEIGHTS, penalty="cv"),
    "elastic_net_numeric_penalty": partial(run_lasso, l1_ratio=0.3, penalty=0.7),
    "elastic_net_cv": partial(run_lasso, l1_ratio=0.5, penalty="cv"),
    "positive": partial(run_lasso, positive=True),
    "positive_poisson_keep": partial(run_lasso, "poisson", positive=True, keep=[2]),
    "randomization": partial(run_lasso, randomization=1 / 3),
    "randomization_sigma": partial(run_lasso, randomization=0.5, sigma=2.4),
    "randomization_cv": partial(run_lasso, randomization=1 / 3, penalty="cv"),
    "sigma": partial(run_lasso, sigma=2.4),
    "sigma_paper_recipe": partial(run_lasso, sigma=2.4, recipe="paper", penalty=0.25),
    "no_intercept": partial(run_lasso, intercept=False),
    "no_intercept_binomial": partial(run_lasso, "binomial", intercept=False),
    "no_standardize": partial(run_lasso, standardize=False),
    "no_intercept_no_standardize": partial(run_lasso, intercept=False, standardize=False, penalty=0.6),
    "tied_times_efron": run_tied_times,
    "tied_times_breslow": partial(run_tied_times, ties="breslow"),
    "missing_drop": run_missing_values,
    "text_columns": run_text_columns,
    "text_columns_keep": partial(run_text_columns, keep=["x7"], penalty_weights={"x3": 0.2}),
    "constant_columns": run_constant_columns,
    "constant_columns_cv": partial(run_constant_columns, penalty="cv"),
    "constant_columns_binomial_keep": partial(run_constant_columns, "binomial", keep=[3]),
    "duplicated_columns": run_duplicated_columns,
    "duplicated_columns_elastic_net": partial(run_duplicated_columns, l1_ratio=0.5),
    "duplicated_columns_keep": partial(run_duplicated_columns, keep=[0, 10]),
    "collinear_columns": run_collinear_columns,
    "collinear_columns_elastic_net": partial(run_collinear_columns, l1_ratio=0.2),
    "collinear_columns_keep": partial(run_collinear_columns, keep=[0, 2, 10]),
    "kept_column_constant_on_pilot": run_kept_column_constant_on_pilot,
    "dummy_absent_from_fresh_rows": run_dummy_absent_from_fresh_rows,
    "more_selected_than_fresh_rows": partial(run_sized_lasso, 80, 30, pilot=0.9, penalty=0.25),
    "more_columns_than_rows": partial(run_sized_lasso, 120, 300),
    "more_columns_than_rows_binomial": partial(run_sized_lasso, 120, 300, "binomial", penalty=0.1),
    "separation": run_separation,
    "nothing_selected": partial(run_lasso, penalty=100.0),
    "contrasts": partial(run_contrasts, "gaussian"),
    "contrasts_cox": partial(run_contrasts, "cox"),
    "far_null": partial(run_summary_options, null=25.0),
    "extreme_level": partial(run_summary_options, level=1 - 1e-8),
    "one_sided": partial(run_summary_options, alternative="greater", null=0.1),
    "method_barrier": partial(run_lasso, method="barrier"),
    "method_bivariate": partial(run_lasso, method="bivariate"),
    "summaries_threshold": partial(run_summaries, cj.Threshold(1.96)),
    "summaries_one_sided_threshold": partial(run_summaries, cj.Threshold(1.5, two_sided=False)),
    "summaries_top_k": partial(run_summaries, cj.TopK(3)),
    "summaries_bh": partial(run_summaries, cj.BH(0.1)),
    "summaries_bh_set": partial(run_summaries, cj.BH(0.1), condition_on="set"),
    "summaries_top_k_corr": partial(run_summaries, cj.TopK(3, two_sided=True), correlated=True),
    "summaries_bh_corr": partial(run_summaries, cj.BH(0.1), correlated=True),
    "summaries_threshold_corr_set": partial(run_summaries, cj.Threshold(1.96), True, condition_on="set"),
    "means_threshold": partial(run_means, cj.Threshold(1.96)),
    "means_top_k": partial(run_means, cj.TopK(2), pilot=0.5),
    "means_bh_independent": partial(run_means, cj.BH(0.1), independent=True),
    "means_threshold_set": partial(run_means, cj.Threshold(1.96), condition_on="set"),
    "means_control": partial(run_means, cj.Threshold(1.5), two_sample=True),
    "means_sigma": partial(run_means, cj.Threshold(1.96), sigma=1.0),
    "arms_rates": partial(run_arms, ["successes", "trials"]),
    "arms_means_top_two": partial(run_arms, ["mean", "se"], top=2),
}
STUDY_CASES: dict[str, Callable[[], dict]] = {
    "study_two_stage": partial(
        run_study, lambda: simulate.TwoStage(np.array([0.0, 1.0, 2.0]), 1.0, 1.5, cj.TopK(1)), 500
    ),
    "study_means": partial(
        run_study, lambda: simulate.Means(0.2, 50, cj.Threshold(1.96), errors="exponential"), 500
    ),
    "study_lasso": partial(run_study, lambda: simulate.Lasso(80, 12, signals=3), 100),
}
CASES = ANALYSIS_CASES | STUDY_CASES


def run_case(name):
    with warnings.catch_warnings(action="ignore", category=cj.CarvingWarning):
        return CASES[name]()


def load_outputs():
    return json.loads(OUTPUT_PATH.read_text())


def record_outputs(names):
    """Replace the stored outputs of `names`. The file has one line for each case."""
    outputs = (load_outputs() if OUTPUT_PATH.exists() else {}) | {name: run_case(name) for name in names}
    lines = [f'"{name}":{json.dumps(outputs[name], separators=(",", ":"))}' for name in CASES]
    OUTPUT_PATH.write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    record_outputs(sys.argv[1:] or CASES)
