"""Coverage of `carve_arms` at the 90% level.

    python -m bench.arms_coverage drift cost users days limits
    python -m bench.arms_coverage --archive upworthy_exploratory.csv

The first simulates the designs of `STUDIES`. The second takes each test of the Upworthy archive (Matias et
al., CC BY 4.0): its observed click rates are the truth, and its impressions are split into two stages. One
arm, drawn at random, is the control, and only the control and the winners have a second stage.
"""

import argparse
import time
from dataclasses import replace
from itertools import product

import numpy as np
import pandas as pd

import carvejax as cj
from bench.arms_designs import Design, find_covered, simulate_experiments, summarize_experiments

LEVEL = 0.9
# Name, the pilot's fraction of the impressions, the winner count, the factor on the impressions, equal rates.
ARCHIVE_SETTINGS = [
    ("half pilot", 0.5, 1, 1.0, False),
    ("80% pilot", 0.8, 1, 1.0, False),
    ("20% pilot", 0.2, 1, 1.0, False),
    ("two winners", 0.5, 2, 1.0, False),
    ("all arms alike", 0.5, 1, 1.0, True),
    ("a fifth of the traffic", 0.5, 1, 0.2, False),
]

FORMS = {
    "rates": Design("rates"),
    "means": Design("means", pilot_size=400, fresh_size=800, variation=1.0),
    "rows": Design("rows", pilot_size=30, fresh_size=100, variation=0.3),
}
USERS = Design("users", pilot_size=200, fresh_size=500, variation=1.0)
DRIFTS = {"up": (0.05, 0.08), "down": (0.08, 0.05)}
ALLOCATIONS = {"equal": 0.5, "10/90": 0.1}
EFFECTS = {"null": (0.0, 0.0, 0.0), "unequal": (0.0, 0.1, 0.2)}
SCALES = {"additive": False, "multiplicative": True}


def build_drift_designs(forms):
    return {
        (form, drift, allocation, effects, scale): replace(
            forms[form],
            baselines=DRIFTS[drift],
            control_fraction=ALLOCATIONS[allocation],
            effects=EFFECTS[effects],
            is_multiplicative=SCALES[scale],
        )
        for form, drift, allocation, effects, scale in product(forms, DRIFTS, ALLOCATIONS, EFFECTS, SCALES)
        # With no effect the scales differ only in the variance, which a rate determines.
        if (effects, scale) != ("null", "additive")
    }


RAMP = Design(
    baselines=DRIFTS["up"], effects=EFFECTS["unequal"], is_multiplicative=True, control_fraction=0.1
)
SPARSE = Design(baselines=(0.003, 0.001), pilot_size=4000, fresh_size=8000, control_fraction=0.1)
# Each design, or each design with options of `carve_arms`.
STUDIES = {
    "drift": build_drift_designs(FORMS),
    "cost": {
        (form, allocation, effects): replace(
            FORMS[form], control_fraction=ALLOCATIONS[allocation], effects=EFFECTS[effects]
        )
        for form, allocation, effects in product(FORMS, ALLOCATIONS, EFFECTS)
    },
    "users": build_drift_designs({"users": USERS})
    | {
        ("users", "none", "equal", f"{count} users", ""): replace(
            USERS, pilot_size=count, fresh_size=2 * count
        )
        for count in (3, 10, 25, 50, 200)
    },
    "days": {
        (f"{count} days", name): replace(design, day_count=count)
        for count in (2, 7, 14)
        for name, design in {
            "binomial": Design(),
            "ramp": replace(RAMP, day_variation=0.2, day_trend=0.5),
        }.items()
    },
    "limits": {
        "two lowest of five": (replace(RAMP, effects=(0, -0.05, -0.1, 0, 0)), {"top": 2, "lowest": True}),
        "ten arms, 90/10": replace(RAMP, effects=(0.05,) * 10, control_fraction=0.9),
        "rates of 0.5 to 0.3": Design(
            baselines=(0.5, 0.3), effects=(0.1, 0.1), pilot_size=300, fresh_size=900
        ),
        "equal large effects, up": replace(RAMP, effects=(0.6,) * 3),
        "equal large effects, down": replace(RAMP, effects=(0.6,) * 3, baselines=DRIFTS["down"]),
        "four lifts of 30%, down": replace(
            RAMP, effects=(0.3,) * 4, baselines=DRIFTS["down"], pilot_size=5000, fresh_size=10_000
        ),
        "four lifts of 20%, up, small fresh stage": replace(
            RAMP, effects=(0.2,) * 4, pilot_size=50_000, control_fraction=0.5
        ),
        "eight lifts of 30%, down": replace(RAMP, effects=(0.3,) * 8, baselines=DRIFTS["down"]),
        "sparse": SPARSE,
        "sparse, doubled": replace(SPARSE, effects=(1.0, 1.0, 0.0), is_multiplicative=True),
        "1 pilot and 2 fresh rows": Design("rows", pilot_size=1, fresh_size=4),
        "5 rows": Design("rows", DRIFTS["up"], is_multiplicative=True, pilot_size=5, fresh_size=10),
        **{
            f"no control, {pilot} to {fresh}": (Design(baselines=(pilot, fresh)), {"control": None})
            for pilot, fresh in [(0.05, 0.05), (0.05, 0.06), (0.05, 0.08), (0.06, 0.05), (0.08, 0.05)]
        },
    },
}


def compare_lengths(summary, pooled):
    """Return the mean lengths of the intervals in `summary`, over the split and the pooled ones."""

    def compute_length(table, prefix):
        return (table[f"{prefix}upper"] - table[f"{prefix}lower"]).mean()

    ratios = {}
    for name, prefix in {"own": "", "lift": "lift_"}.items():
        if f"{prefix}lower" in summary:
            ratios[f"{name}/split"] = compute_length(summary, prefix) / compute_length(
                summary, f"split_{prefix}"
            )
            ratios[f"{name}/pooled"] = compute_length(summary, prefix) / compute_length(pooled, prefix)
    return ratios


def measure_design(setting, experiment_count, rng, with_pooled):
    design, options = setting if isinstance(setting, tuple) else (setting, {})
    options = {"control": 0, **options}
    chunk_size = 2000 if design.form in ("rows", "users") else experiment_count
    covered, pooled_covered, summaries, pooled_summaries = [], [], [], []
    for _ in range(0, experiment_count, chunk_size):
        table, estimands = simulate_experiments(design, chunk_size, rng)
        summaries.append(summarize_experiments(table, LEVEL, **options))
        covered.append(find_covered(summaries[-1], estimands))
        if with_pooled:
            pooled_summaries.append(summarize_experiments(table, LEVEL, stage_effects=False, **options))
            pooled_covered.append(find_covered(pooled_summaries[-1], estimands))
    summary = pd.concat(summaries)
    row = {"intervals": len(summary), **pd.concat(covered).mean()}
    row["disagree"] = (summary["agreement_pvalue"] < 0.01).mean()
    if with_pooled:
        row |= dict(pd.concat(pooled_covered).mean().add_prefix("pooled "))
        row |= compare_lengths(summary, pd.concat(pooled_summaries))
    return row


def simulate_archive(tests, pilot_fraction, top, rng):
    """Return the simulated input table, and every arm's true rate."""
    control = pd.Series(rng.random(len(tests))).groupby(tests["experiment"]).rank() == 1
    tests = tests.assign(arm=tests["arm"].astype(str).mask(control, "control"))
    pilot_trials = np.maximum((tests["size"] * pilot_fraction).round().astype(int), 1)
    pilot, fresh = (
        tests.assign(stage=stage, trials=trials, successes=rng.binomial(trials, tests["rate"]))
        for stage, trials in (("pilot", pilot_trials), ("fresh", np.maximum(tests["size"] - pilot_trials, 1)))
    )
    scores = (pilot["successes"] / pilot["trials"]).mask(control)
    has_fresh_stage = control | (
        scores.groupby(tests["experiment"]).rank(method="min", ascending=False) <= top
    )
    return pd.concat([pilot, fresh[has_fresh_stage]]), tests.set_index(["experiment", "arm"])["rate"]


def measure_archive(table, rates, top):
    start_time = time.perf_counter()
    result = cj.carve_arms(table, "control", top)
    summary = result.summary(LEVEL)
    seconds = time.perf_counter() - start_time
    pooled = summarize_experiments(table, LEVEL, control="control", top=top, stage_effects=False)
    rate = rates[summary.index].to_numpy()
    control_rate = rates.xs("control", level="arm")[summary.index.get_level_values("experiment")].to_numpy()

    def is_covered(prefix, truth):
        return (summary[f"{prefix}lower"] <= truth) & (truth <= summary[f"{prefix}upper"])

    with np.errstate(divide="ignore", invalid="ignore"):
        relative_covered = is_covered("relative_lift_", rate / control_rate - 1)[control_rate > 0]
    return {
        "winners": len(summary),
        "rate": is_covered("", rate).mean(),
        "lift": is_covered("lift_", rate - control_rate).mean(),
        "relative lift": relative_covered.mean(),
        "naive rate": is_covered("naive_", rate).mean(),
        **compare_lengths(summary, pooled),
        "agreement p": result.agreement_pvalue,
        "seconds": seconds,
    }


def run_archive(path, copy_count, rng):
    archive = cj.read_table(path)
    archive = archive[archive.groupby("test_id")["arm"].transform("size") > 1]
    copies = [archive.assign(experiment=archive["test_id"] + f"/{copy}") for copy in range(copy_count)]
    tests = pd.concat(copies, ignore_index=True)
    totals = tests.groupby("experiment")[["clicks", "impressions"]].transform("sum")
    rows = {}
    for name, pilot_fraction, top, impression_factor, equal_rates in ARCHIVE_SETTINGS:
        counts = totals if equal_rates else tests
        truth = tests[["experiment", "arm"]].assign(
            rate=counts["clicks"] / counts["impressions"],
            size=(tests["impressions"] * impression_factor).astype(int),
        )
        rows[name] = measure_archive(*simulate_archive(truth, pilot_fraction, top, rng), top)
    return rows


def print_rows(rows):
    print(pd.DataFrame.from_dict(rows, orient="index").round(3).to_string(), end="\n\n", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("studies", nargs="*", choices=list(STUDIES))
    parser.add_argument("--experiments", type=int, default=10_000, help="simulations of each design")
    parser.add_argument("--archive", help="columns test_id, arm, impressions, clicks")
    parser.add_argument("--copies", type=int, default=3, help="simulations of each test in the archive")
    args = parser.parse_args()
    for study in args.studies:
        rng, with_pooled = np.random.default_rng(0), study != "users"
        designs = STUDIES[study].items()
        print_rows(
            {name: measure_design(design, args.experiments, rng, with_pooled) for name, design in designs}
        )
    if args.archive:
        print_rows(run_archive(args.archive, args.copies, np.random.default_rng(0)))


if __name__ == "__main__":
    main()
