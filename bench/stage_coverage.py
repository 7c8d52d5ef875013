"""Coverage at the 90% level with one, several and overlapping stages, and the bias of the UMVCUE.

    python -m bench.stage_coverage summaries rows

Every replicate is drawn here with NumPy, and analysed by the function that users call.
"""

import argparse
import warnings

import numpy as np
import pandas as pd
from scipy.special import ndtri

import carvejax as cj
from bench.measure import print_table

LEVEL, INTERVAL_COUNT = 0.9, 10_000
EQUAL, SPREAD = np.zeros(10), np.linspace(0, 3, 10)
UNEQUAL_SE = np.geomspace(0.5, 2, 10)
FUTILITY = cj.Threshold(0.5, two_sided=False)


def draw_many_effects(rng):
    """The effects have one sign, so that errors towards the selected side do not cancel."""
    return abs(rng.normal(0, 2, 5000)) * (rng.random(5000) < 0.3)


def analyse_one_stage(rng, effects, rule, se=1.0, correlation=0.0, **options):
    """Return the result of one replicate, and the true effects."""
    effects = effects(rng) if callable(effects) else effects
    errors = np.sqrt(correlation) * rng.normal() + np.sqrt(1 - correlation) * rng.normal(size=len(effects))
    corr = correlation + (1 - correlation) * np.eye(len(effects)) if correlation else None
    return cj.carve_summaries(effects + se * errors, se, rule=rule, corr=corr, **options), effects


def analyse_two_stages(rng, effects, rule, se=1.0, correlation=0.0, fresh_se=1.0, stage_correlation=0.0):
    effects = effects(rng) if callable(effects) else effects
    shared, own = rng.normal(size=(2, 1)), rng.normal(size=(2, len(effects)))
    pilot_errors, errors = np.sqrt(correlation) * shared + np.sqrt(1 - correlation) * own
    overlap = fresh_se / se if stage_correlation == "nested" else stage_correlation
    fresh = effects + fresh_se * (overlap * pilot_errors + np.sqrt(1 - overlap**2) * errors)
    corr = correlation + (1 - correlation) * np.eye(len(effects)) if correlation else None
    stages = effects + se * pilot_errors, se, fresh, fresh_se
    return cj.carve_summaries(*stages, rule, corr, stage_correlation=stage_correlation), effects


def analyse_stages(rng, effects, standard_errors, rules, **options):
    effects, se = effects(rng) if callable(effects) else effects, np.array(standard_errors)[:, None]
    estimates, survivors = rng.normal(effects, se), np.arange(len(effects))
    z = (estimates / se**2).cumsum(0) / np.sqrt((se**-2.0).cumsum(0))
    for stage, look_rules in enumerate(rules):
        if len(survivors):
            survivors = survivors[np.all([rule.select(z[stage, survivors]) for rule in look_rules], 0)]
        estimates[stage + 1, np.setdiff1d(np.arange(len(effects)), survivors)] = np.nan
    return cj.carve_stages(estimates, se, rules, **options), effects


def analyse_rows(rng, row_count, draw_errors, effects, rule):
    effects = (effects(rng) if callable(effects) else effects) / np.sqrt(row_count)
    rows = effects + draw_errors(rng, (row_count, len(effects)))
    return cj.carve_means(rows, 1, rule, independent=isinstance(rule, cj.Threshold)), effects


def analyse_leaderboard(rng, row_count, accuracies):
    """A model is right where a uniform draw, shared for 70% of the items, is below its accuracy."""
    draws = np.where(
        rng.random((row_count, 1)) < 0.7, rng.random((row_count, 1)), rng.random((row_count, len(accuracies)))
    )
    return cj.carve_means(draws < accuracies, 1, cj.TopK(1, by="estimate")), accuracies


def bind_design(analyse, *arguments, **options):
    return lambda rng: analyse(rng, *arguments, **options)


THREE_LOOKS = [[cj.TopK(3)], [cj.TopK(1)]]
SUMMARY_DESIGNS = {
    "One stage, threshold": bind_design(analyse_one_stage, draw_many_effects, cj.Threshold(1.96)),
    "One stage, BH": bind_design(analyse_one_stage, draw_many_effects, cj.BH(0.1)),
    "One stage, best of ten equal, conditional": bind_design(
        analyse_one_stage, EQUAL, cj.TopK(1), interval_type="conditional"
    ),
    "One stage, best of ten equal, hybrid": bind_design(analyse_one_stage, EQUAL, cj.TopK(1)),
    "One stage, best three of ten unequal, hybrid": bind_design(analyse_one_stage, SPREAD, cj.TopK(3)),
    "One stage, correlation 0.7, lowest estimate, conditional": bind_design(
        analyse_one_stage,
        EQUAL,
        cj.TopK(1, by="estimate", lowest=True),
        UNEQUAL_SE,
        0.7,
        interval_type="conditional",
    ),
    "One stage, correlation 0.7, highest estimate, hybrid": bind_design(
        analyse_one_stage, SPREAD, cj.TopK(1, by="estimate"), UNEQUAL_SE, 0.7
    ),
    "Two stages, threshold": bind_design(analyse_two_stages, draw_many_effects, cj.Threshold(1.96)),
    "Two stages, correlation 0.7, highest two estimates": bind_design(
        analyse_two_stages, EQUAL, cj.TopK(2, by="estimate"), UNEQUAL_SE, 0.7
    ),
    **{
        f"Overlap {value}": bind_design(
            analyse_two_stages, draw_many_effects, cj.Threshold(3.0), stage_correlation=value
        )
        for value in (-0.3, 0.3, 0.7)
    },
    "A meta-analysis that contains the pilot": bind_design(
        analyse_two_stages, draw_many_effects, cj.Threshold(3.0), fresh_se=0.7, stage_correlation="nested"
    ),
    "8, 3 and 1 effects": bind_design(analyse_stages, EQUAL[:8], [1, 1, 1], THREE_LOOKS),
    '8, 3 and 1 effects, `"bivariate"`': bind_design(
        analyse_stages, EQUAL[:8], [1, 1, 1], THREE_LOOKS, method="bivariate"
    ),
    "10, 4, 2 and 1 effects, with futility": bind_design(
        analyse_stages, SPREAD / 3, [1, 1, 1, 0.7], [[cj.TopK(k), FUTILITY] for k in (4, 2, 1)]
    ),
    "Two-sided thresholds at two looks": bind_design(
        analyse_stages, draw_many_effects, [1, 1, 1], [[cj.Threshold(2)], [cj.Threshold(3)]]
    ),
    "Futility at nine looks": bind_design(analyse_stages, np.full(5000, 0.3), [1] * 10, [[FUTILITY]] * 9),
}
ERRORS = {
    "normal": lambda rng, shape: rng.normal(size=shape),
    "t(5)": lambda rng, shape: rng.standard_t(5, shape) * 0.6**0.5,
    "exponential": lambda rng, shape: rng.exponential(size=shape) - 1,
}
ROW_DESIGNS = {
    **{
        f"{row_count} rows, {name}, {rule_name}": bind_design(
            analyse_rows, row_count, draw_errors, effects, rule
        )
        for row_count in (50, 200)
        for name, draw_errors in ERRORS.items()
        for rule_name, effects, rule in (
            ("threshold", draw_many_effects, cj.Threshold(1.96)),
            ("highest of ten", SPREAD / 2, cj.TopK(1, by="estimate")),
        )
    },
    "Leaderboard, 2,000 items": bind_design(analyse_leaderboard, 2000, np.linspace(0.8, 0.82, 10)),
}


def measure_design(analyse, rng):
    batches, count = [], 0
    while count < INTERVAL_COUNT:
        fit, effects = analyse(rng)
        if len(fit):
            truth, count = effects[fit.selected], count + len(fit)
            umvcue = fit.umvcue if fit.has_fresh_stage else np.nan * truth
            errors = np.array([*fit.interval(LEVEL), umvcue, fit.naive.estimate]) - truth
            batches.append(np.vstack([errors, fit.split.se]) / fit.naive.se)
    lower, upper, umvcue_error, naive_error, split_se = np.hstack(batches)
    length, critical_value, bias = upper - lower, ndtri((1 + LEVEL) / 2), pd.Series(umvcue_error)
    return {
        "Intervals": count,
        "Coverage": f"{np.mean((lower <= 0) & (upper >= 0)):.3f}",
        "Naive": f"{np.mean(abs(naive_error) <= critical_value):.3f}",
        "Median length, se": np.median(length),
        "95th percentile": np.quantile(length, 0.95),
        "Mean over the last stage's": np.mean(length / (2 * critical_value * split_se))
        if fit.has_fresh_stage
        else "",
        "UMVCUE's bias, se": f"{bias.mean():.3f} ± {bias.sem():.3f}" if fit.has_fresh_stage else "",
    }


PARTS = {"summaries": SUMMARY_DESIGNS, "rows": ROW_DESIGNS}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("parts", nargs="+", choices=list(PARTS))
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    warnings.simplefilter("ignore", cj.CarvingWarning)
    for part in args.parts:
        rng = np.random.default_rng([args.seed, *part.encode()])
        print_table({"Design": name, **measure_design(analyse, rng)} for name, analyse in PARTS[part].items())
