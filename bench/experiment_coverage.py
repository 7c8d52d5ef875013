"""Coverage of `carve_arms` at the 90% level, with any number of stages and in every form of outcome.

    python -m bench.experiment_coverage stages outcomes estimates
    python -m bench.experiment_coverage --archive upworthy_exploratory.csv

The second analyses the one-stage tests of the Upworthy archive (Matias et al., CC BY 4.0) in one call,
and then measures coverage on copies that are simulated from its click rates and sizes.
"""

import argparse
import warnings
from dataclasses import replace

import numpy as np
import pandas as pd

import carvejax as cj
from bench.arms_designs import find_covered
from bench.experiment_designs import Experiment, simulate_experiments
from bench.measure import print_table, time_call
from carvejax.results.padded_dispatch import take_targets

LEVEL, INTERVAL_COUNT, BATCH_SIZE = 0.9, 10_000, 4000
SPREAD = (0.0, 0.5, 1.0, 1.5)
ONE_STAGE = Experiment(sizes=(1.0,))
THREE_STAGES = Experiment(effects=(0.0,) * 8, counts=(3, 1), sizes=(1.0, 1.0, 1.0))
CONTINUED = Experiment(effects=SPREAD, continuation_z=1.96)
# Each design, and further options of `carve_arms`.
STAGE_DESIGNS = {
    "One stage, four equal arms": (ONE_STAGE, {}),
    "One stage, the lowest two of four": (replace(ONE_STAGE, effects=SPREAD, counts=(2,), lowest=True), {}),
    "One stage, conditional": (replace(ONE_STAGE, effects=SPREAD), {"interval_type": "conditional"}),
    "One stage, shipped at z = 1.96": (replace(ONE_STAGE, effects=(1.5,), continuation_z=1.96), {}),
    "Continued at z = 1.96": (CONTINUED, {}),
    "The same with no effect, drift and a small control": (
        replace(CONTINUED, effects=(0.0,) * 4, drift=4.0, control_sizes=(1.0, 0.25)),
        {},
    ),
    "The same with `stage_effects=False` and no drift": (CONTINUED, {"stage_effects": False}),
    "8, 3 and 1 arms": (THREE_STAGES, {}),
    "The same with drift and a changing allocation": (
        replace(THREE_STAGES, effect_sd=0.7, drift=3.0, control_sizes=(3.0, 1.5, 1.0)),
        {},
    ),
    "4, 3, 2 and 1 arms, futility at z = 0.5": (
        Experiment(effects=SPREAD, counts=(3, 2, 1), sizes=(1.0,) * 4, continuation_z=0.5),
        {},
    ),
}
OUTCOME_DESIGNS = {
    "One stage": replace(ONE_STAGE, effects=SPREAD),
    "Two stages": Experiment(effects=SPREAD, drift=2.0),
    "Three stages": Experiment(effects=SPREAD, counts=(2, 1), sizes=(1.0, 1.0, 1.0)),
}


def analyse_batches(design, rng, interval_count=INTERVAL_COUNT, **options):
    """Yield results and their true values, until there are `interval_count` winners."""
    while interval_count > 0:
        table, estimands = simulate_experiments(design, BATCH_SIZE, rng)
        result = cj.carve_arms(table, **design.options | options)
        interval_count -= len(result)
        yield result, estimands


def measure_design(design, rng, **options):
    summaries, covered = [], []
    for result, estimands in analyse_batches(design, rng, **options):
        summaries.append(result.summary(LEVEL))
        covered.append(find_covered(summaries[-1], estimands))
        truth = estimands.loc[summaries[-1].index, "lift"]
        covered[-1]["naive"] = truth.between(
            *(summaries[-1][f"naive_lift_{end}"] for end in ("lower", "upper"))
        )
    summary, coverage = pd.concat(summaries), pd.concat(covered).mean()
    length, split_length = (
        summary[f"{name}_upper"] - summary[f"{name}_lower"] for name in ("lift", "split_lift")
    )
    names = {"own": "Own mean", "lift": "Lift", "relative": "Relative lift", "naive": "Naive lift"}
    return {
        "Intervals": len(summary),
        **{name: f"{coverage[key]:.3f}" for key, name in names.items()},
        "Length over split": f"{length.mean() / split_length.mean():.2f}" if len(design.sizes) > 1 else "",
    }


def measure_stages(rng):
    for name, (design, options) in STAGE_DESIGNS.items():
        for form in ("means", "rates"):
            yield {
                "Design": name,
                "Input": form,
                **measure_design(replace(design, form=form), rng, **options),
            }


def measure_outcomes(rng):
    for form in ("rows", "exposure", "ratios", "clusters", "cuped"):
        designs = OUTCOME_DESIGNS | (
            {
                "Two stages, ranked before adjustment": replace(
                    OUTCOME_DESIGNS["Two stages"], ranks_unadjusted=True
                )
            }
            if form == "cuped"
            else {"Continued at z = 1.96": CONTINUED}
        )
        for name, design in designs.items():
            yield {"Input": form, "Design": name, **measure_design(replace(design, form=form), rng)}


def _split_totals(result, true_lifts, group_size):
    """Yield the total lift and its true value for each group of experiments, from one analysis."""
    experiments, naive = result._experiments, result._analysis.estimate_naive()
    unbiased = None if result.agreement_pvalue is None else result._analysis.estimate_unbiased()
    for first in range(0, experiments.codes.max() + 2 - group_size, group_size):
        start, stop = np.searchsorted(experiments.codes, [first, first + group_size])
        winners = slice(*np.searchsorted(experiments.winners, [start, stop]))
        group = take_targets(experiments, slice(start, stop))
        group = group._replace(
            codes=group.codes - first,
            controls=group.controls - start,
            winners=experiments.winners[winners] - start,
        )
        yield (
            group.estimate_total(*take_targets((naive, unbiased), winners), LEVEL),
            true_lifts[winners].sum(),
        )


def _measure_totals(design, group_size, rng):
    covered = []
    while len(covered) < INTERVAL_COUNT:
        table, estimands = simulate_experiments(design, 100_000, rng)
        result = cj.carve_arms(table, **design.options)
        for total, truth in _split_totals(
            result, estimands.loc[result.arms.index, "lift"].to_numpy(), group_size
        ):
            covered.append((total.lower <= truth <= total.upper, truth, total.estimate, total.naive_estimate))
    coverage, truth, estimate, naive = np.mean(covered, 0)
    return {"Total's coverage": f"{coverage:.3f}", "True total": truth, "Corrected": estimate, "Naive": naive}


def measure_estimates(rng):
    """Errors of the lift, in standard errors of one arm in the first stage, and totals of 100 tests."""
    varied = Experiment(effect_sd=1.0)
    shipped = replace(ONE_STAGE, effects=(0.5,), effect_sd=1.5, continuation_z=1.96)
    for name, design in {
        "Two stages": varied,
        "Two stages, two winners": replace(varied, counts=(2,)),
        "Continued at z = 1.96": replace(varied, continuation_z=1.96),
        "8, 3 and 1 arms": replace(THREE_STAGES, effect_sd=0.5),
        "One stage": replace(varied, sizes=(1.0,)),
        "One stage, shipped at z = 1.96": shipped,
    }.items():
        errors = []
        for result, estimands in analyse_batches(design, rng):
            estimates = result.point_estimates.join(result.summary()[["lift", "naive_lift"]])
            errors.append(estimates.sub(estimands.loc[estimates.index, "lift"], axis=0))
        errors = pd.concat(errors)
        rmse, bias = (errors**2).mean() ** 0.5, errors.get("lift_umvcue")
        yield {
            "Design": name,
            "UMVCUE's bias": "" if bias is None else f"{bias.mean():.3f} ± {bias.sem():.3f}",
            "RMSE: naive": rmse["naive_lift"],
            "Median-unbiased": rmse["lift"],
            "Shrinkage": rmse["lift_shrinkage_estimate"],
            **_measure_totals(design, 100, rng),
        }


def measure_archive(path, rng):
    archive = pd.read_csv(path)
    for call in ("first", "warm"):
        seconds, summary = time_call(lambda: cj.carve_arms(path).summary(LEVEL))
        test_count = summary.index.get_level_values("experiment").nunique()
        print(f"{test_count:,} tests and {len(summary):,} winners in {seconds:.2f} s, {call}")
    rates = archive["clicks"] / archive["impressions"]
    for name, truth in {
        "Observed rates": rates,
        "All arms alike": rates.groupby(archive["test_id"]).transform("mean"),
    }.items():
        copies = pd.concat(
            archive.assign(test_id=archive["test_id"] + f"-{copy}", truth=truth) for copy in range(3)
        )
        copies["clicks"] = rng.binomial(copies["impressions"], copies["truth"])
        true_rates = copies.astype({"arm": str}).set_index(["test_id", "arm"])["truth"]
        for interval_type in ("hybrid", "conditional"):
            summary = cj.carve_arms(copies.drop(columns="truth"), interval_type=interval_type).summary(LEVEL)
            expected = true_rates.loc[summary.index].set_axis(summary.index)
            coverages = {
                label: f"{expected.between(summary[f'{prefix}lower'], summary[f'{prefix}upper']).mean():.3f}"
                for label, prefix in (("Coverage", ""), ("Naive", "naive_"))
            }
            yield {"Truth": name, "Type": interval_type, "Intervals": len(summary), **coverages}


PARTS = {"stages": measure_stages, "outcomes": measure_outcomes, "estimates": measure_estimates}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("parts", nargs="*", choices=list(PARTS))
    parser.add_argument("--archive", metavar="FILE")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    warnings.simplefilter("ignore", cj.CarvingWarning)
    for part in args.parts:
        print_table(PARTS[part](np.random.default_rng([args.seed, *part.encode()])))
    if args.archive:
        print_table(measure_archive(args.archive, np.random.default_rng(args.seed)))
