"""Coverage of 90% intervals in the designs of `carve_gwas` and `estimate_causal_effect`.

python -m bench.gwas_coverage [leads] [studies] [causal]
"""

import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import stats

import carvejax as cj
from bench.genomes import simulate_genome
from bench.measure import print_table
from carvejax.applications.mr.ivw import fit_debiased_ivw, fit_plain_ivw
from carvejax.results.inference import Wald

LEVEL, FRESH_SE, CAUSAL_EFFECT = 0.9, np.sqrt(2), 0.3
# The causal variants in a region, and the standard deviation of their effects in standard errors.
ARCHITECTURES = [(1, 4.0), (3, 3.0), (5, 4.0), (20, 1.0)]
THRESHOLD = cj.Threshold.from_pvalue(5e-8).z


def flag_covered(table, truth, prefix=""):
    return (table[f"{prefix}lower"] <= truth) & (truth <= table[f"{prefix}upper"])


def summarize_hits(tables):
    table = pd.concat(tables)
    lengths = table["upper"] - table["lower"]
    return {
        "intervals": len(table),
        "coverage": flag_covered(table, table["truth"]).mean(),
        "naive": flag_covered(table, table["truth"], "naive_").mean(),
        "median length in se": (lengths / table["discovery_se"]).median(),
    }


def carve_with_truth(truth, *studies, **options):
    table = cj.carve_gwas(*studies, **options).summary(LEVEL)
    return table.assign(truth=truth[table.index])


def draw_regions_with_hits(rng, genome, causal_count, causal_sd):
    """Return effects and z-scores. A region without a hit adds no interval, so it is drawn again."""
    regions = np.zeros((2, len(genome.variants) // genome.shape[-1], genome.shape[-1]))
    while (is_empty := np.abs(regions[1]).max(1) < THRESHOLD).mean() > 0.2:
        effects = genome.draw_effects(rng, causal_count, causal_sd)
        draws = np.reshape([effects, effects + genome.draw_errors(rng)], regions.shape)
        regions[:, is_empty] = draws[:, is_empty]
    return regions.reshape(2, -1)


def measure_leads(panel_path, seed=11):
    """A lead's target is its own marginal effect. The panel is a sample of 500 from the population."""
    rng = np.random.default_rng(seed)
    genome = simulate_genome(rng, 5000, region_size=100)
    genome.write_panel(panel_path)
    for causal_count, causal_sd in ARCHITECTURES:
        effects, z = draw_regions_with_hits(rng, genome, causal_count, causal_sd)
        truth, discovery = genome.tabulate_study(effects).set_index("rsid")["beta"], genome.tabulate_study(z)
        replication = genome.tabulate_study(effects + FRESH_SE * genome.draw_errors(rng), FRESH_SE)
        for source, options in {"panel": {"genotypes": panel_path}, "distance": {"clump_kb": 500}}.items():
            both = carve_with_truth(truth, discovery, replication, **options)
            alone = carve_with_truth(truth, discovery, **options)
            yield {
                **{"causal variants": causal_count, "their sd": causal_sd, "LD": source},
                **summarize_hits([both]),
                "discovery only": summarize_hits([alone])["coverage"],
            }


def tabulate_unlinked(z, se):
    indices = np.arange(len(z))
    return pd.DataFrame({"rsid": indices, "ea": "A", "oa": "G", "beta": z, "se": se}).assign(
        rsid=lambda table: "rs" + table["rsid"].astype(str)
    )


def draw_polygenic_effects(rng, variant_count, strong_fraction=0.08):
    """Every variant has an effect, so that the mean squared z-score is above 1.5."""
    return rng.normal(0, np.where(rng.random(variant_count) < strong_fraction, 3.0, 0.6))


def measure_studies(seed=2, genome_count=5):
    designs = {
        "discovery only": [],
        **{f"overlap {correlation}": [(correlation, FRESH_SE)] for correlation in (0, 0.3, 0.7)},
        "replication contains the discovery": [(0.8, 0.8)],
        "three cohorts": [(0, 1.5), (0, 2.0), (0, 3.0)],
        "three cohorts, one overlapping": [(0.4, 1.5), (0, 2.0), (0, 3.0)],
    }
    for name, cohorts in designs.items():
        rng, tables, known = np.random.default_rng([seed, len(name)]), [], []
        for _ in range(genome_count):
            effects = draw_polygenic_effects(rng, 300_000)
            errors = rng.standard_normal((len(cohorts) + 1, len(effects)))
            discovery = tabulate_unlinked(effects + errors[0], 1.0)
            replications = [
                discovery.assign(beta=effects + se * (r * errors[0] + np.sqrt(1 - r**2) * own), se=se)
                for (r, se), own in zip(cohorts, errors[1:], strict=True)
            ]
            if len(cohorts) > 1:
                replications = [table.sample(frac=0.8, random_state=rng) for table in replications]
            truth = pd.Series(effects, discovery["rsid"])
            tables.append(carve_with_truth(truth, discovery, replications))
            options = {"stage_correlation": [r for r, _ in cohorts]} if cohorts else {}
            known.append(carve_with_truth(truth, discovery, replications, **options))
        lengths = [pd.concat(parts).eval("upper - lower").mean() for parts in (tables, known)]
        yield {"design": name, **summarize_hits(tables), "length over known overlap": np.divide(*lengths)}


def fit_studies(instruments, leads, study_indices):
    """Return each study's corrected and plain estimates, and whether their intervals cover.

    One call takes about a second, so the unlinked parts of one large genome serve as the studies.
    """
    plain_groups, rows = dict(list(leads.groupby(study_indices[leads.index]))), []
    for index, table in instruments.groupby(study_indices[instruments.index]):
        exposure, outcome, plain_outcome = (
            Wald(*frame[[f"{name}_beta", f"{name}_se"]].to_numpy().T)
            for frame, name in ((table, "corrected"), (table, "outcome"), (plain_groups[index], "outcome"))
        )
        row = {"instruments": len(table)}
        try:
            fits = {"": fit_debiased_ivw(exposure, outcome).effect}
        except cj.InputError:
            fits = {}
        fits["plain IVW "] = fit_plain_ivw(plain_groups[index]["discovery_beta"].to_numpy(), plain_outcome)
        for prefix, (estimate, se, df) in fits.items():
            is_covered = abs(estimate - CAUSAL_EFFECT) <= stats.t.ppf((1 + LEVEL) / 2, df) * se
            row |= {f"{prefix}mean": estimate.item(), f"{prefix}coverage": float(is_covered.item())}
        rows.append(row | {"refused": float("" not in fits)})
    return rows


def measure_causal_effect(panel_path, seed=3, study_count=1000):
    rng = np.random.default_rng(seed)
    genome = simulate_genome(rng, 12_000, region_size=40)
    genome.write_panel(panel_path)
    # The variants in a study, the number of exposure studies, the sd of pleiotropy, and any clumping.
    designs = {
        "unlinked": (2000, 1, 0.0, {}),
        "unlinked, few": (400, 1, 0.0, {}),
        "unlinked, balanced pleiotropy": (2000, 1, 0.7, {}),
        "unlinked, replicated": (2000, 2, 0.0, {}),
        "LD, panel": (2400, 1, 0.0, {"genotypes": panel_path}),
        "LD, distance": (2400, 1, 0.0, {"clump_kb": 500}),
        "LD, panel, replicated": (2400, 2, 0.0, {"genotypes": panel_path}),
    }
    for name, (study_size, count, pleiotropy_sd, options) in designs.items():
        rows = []
        while len(rows) < study_count:
            effects = genome.draw_effects(rng, 4, 3.0) if options else draw_polygenic_effects(rng, 10**6, 0.4)
            outcome_effects = CAUSAL_EFFECT * effects + rng.normal(0, pleiotropy_sd, len(effects))
            exposure, outcome, *replications = (
                genome.tabulate_study(mean + se * genome.draw_errors(rng), se)
                if options
                else tabulate_unlinked(rng.normal(mean, se), se)
                for mean, se in [(effects, 1.0), (outcome_effects, 1.0), (effects, FRESH_SE)][: count + 1]
            )
            result = cj.estimate_causal_effect(exposure, outcome, replications, seed=len(rows), **options)
            leads = cj.carve_gwas(exposure, **options).variants
            leads = leads.join(outcome.set_index("rsid")[["beta", "se"]].add_prefix("outcome_"))
            study_indices = pd.Series(np.arange(len(effects)) // study_size, exposure["rsid"])
            rows += fit_studies(result.instruments, leads, study_indices)
        yield {"design": name, "studies": len(rows), **pd.DataFrame(rows).mean()}


def main():
    # The test of agreement rejects in 1% of the studies.
    warnings.simplefilter("ignore", cj.CarvingWarning)
    with tempfile.TemporaryDirectory() as directory:
        panel_path = Path(directory, "panel.bed")
        tables = {
            "leads": measure_leads(panel_path),
            "studies": measure_studies(),
            "causal": measure_causal_effect(panel_path),
        }
        for name in sys.argv[1:] or tables:
            print_table(tables[name])


if __name__ == "__main__":
    main()
