"""Simulated genotypes with realistic LD, and the summary statistics of studies of them."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from bed_reader import to_bed

_FOUNDER_COUNT, _POPULATION_SIZE, _MIN_FREQUENCY = 24, 5000, 0.02
_REGION_SPACING, _REGION_LENGTH = 3_000_000, 450_000
_ALLELES = np.array([["A", "C"], ["A", "G"], ["T", "C"], ["G", "T"], ["C", "A"], ["G", "A"]])


def simulate_founders(rng, variant_count):
    """Return haplotypes whose variants are mutations on genealogies that change along the region."""
    founders, clades = np.zeros((_FOUNDER_COUNT, variant_count), bool), []
    for index in range(variant_count):
        if not clades or rng.random() < 0.03:
            lineages, clades, lengths = [([leaf], 0.0) for leaf in range(_FOUNDER_COUNT)], [], []
            time = 0.0
            while (count := len(lineages)) > 1:
                time += rng.exponential(2 / (count * (count - 1)))
                pair = [lineages.pop(rng.integers(len(lineages))) for _ in range(2)]
                clades += [leaves for leaves, _ in pair]
                lengths += [time - start for _, start in pair]
                lineages.append((pair[0][0] + pair[1][0], time))
        founders[clades[rng.choice(len(clades), p=np.divide(lengths, sum(lengths)))], index] = True
    return founders


def simulate_genotypes(rng, sample_count, variant_count):
    """Return allele counts of haplotypes that are mosaics of the founders, with recombination hotspots."""
    founders, shape = simulate_founders(rng, variant_count), (2 * sample_count, variant_count)
    switches = rng.random(shape) < np.where(rng.random(variant_count) < 0.02, 0.4, 0.003)
    last_switch = np.maximum.accumulate(switches * np.arange(variant_count), axis=1)
    copied = np.take_along_axis(rng.integers(_FOUNDER_COUNT, size=shape), last_switch, 1)
    haplotypes = founders[copied, np.arange(variant_count)] ^ (rng.random(shape) < 0.004)
    haplotypes ^= rng.random(variant_count) < 0.5
    return haplotypes.reshape(sample_count, 2, -1).sum(1, dtype=np.int8)


class Genome(NamedTuple):
    """Unlinked regions. Each has one of the LD patterns, which repeat along the genome."""

    variants: pd.DataFrame
    correlations: np.ndarray
    """The population's, for each pattern."""
    factors: np.ndarray
    """Square roots of `correlations`."""
    panel: np.ndarray
    """The genotypes of a sample from the population, for each pattern."""

    @property
    def shape(self):
        return -1, *self.correlations.shape[:2]

    def apply_matrices(self, matrices, values):
        return (matrices @ values.reshape(self.shape).transpose(1, 2, 0)).transpose(2, 0, 1).ravel()

    def draw_errors(self, rng):
        return self.apply_matrices(self.factors, rng.standard_normal(len(self.variants)))

    def draw_effects(self, rng, causal_count, causal_sd):
        """Return the marginal effects, in standard errors, of about `causal_count` variants a region."""
        is_causal = rng.random(len(self.variants)) < causal_count / self.shape[-1]
        return self.apply_matrices(self.correlations, is_causal * rng.normal(0, causal_sd, len(is_causal)))

    def tabulate_study(self, z, relative_se=1.0):
        """Return summary statistics. `z` is in the discovery's standard errors, as is `relative_se`."""
        se = self.variants["se"]
        return self.variants.assign(beta=z * se, se=relative_se * se)

    def write_panel(self, path):
        variants, genotypes = self.variants, np.hstack(self.panel)
        properties = {
            "chromosome": variants["chromosome"].astype(str),
            "sid": variants["rsid"],
            "bp_position": variants["position"],
            "allele_1": variants["effect_allele"],
            "allele_2": variants["other_allele"],
        }
        properties = {name: column.tolist() for name, column in properties.items()}
        to_bed(path, np.tile(genotypes, len(variants) // genotypes.shape[1]), properties)


def simulate_genome(rng, region_count, pattern_count=25, region_size=150, panel_size=500):
    populations = [
        simulate_genotypes(rng, _POPULATION_SIZE + panel_size, region_size) for _ in range(pattern_count)
    ]
    panel, populations = np.split(np.array(populations), [panel_size], axis=1)
    regions, indices = np.divmod(np.arange(region_count * region_size), region_size)
    frequency = np.resize(populations.mean(1) / 2, len(regions))
    effect_allele, other_allele = _ALLELES[rng.integers(len(_ALLELES), size=len(regions))].T
    regions_per_chromosome = -(-region_count // 22)
    variants = pd.DataFrame(
        {
            "rsid": [f"rs{index}" for index in range(1, len(regions) + 1)],
            "chromosome": 1 + regions // regions_per_chromosome,
            "position": 1
            + regions % regions_per_chromosome * _REGION_SPACING
            + indices * (_REGION_LENGTH // region_size),
            "effect_allele": effect_allele,
            "other_allele": other_allele,
            "eaf": frequency,
            "se": 0.002 / np.sqrt(2 * np.maximum(frequency * (1 - frequency), _MIN_FREQUENCY)),
        }
    )
    correlations = np.array([np.corrcoef(population.T) for population in populations])
    values, vectors = np.linalg.eigh(correlations)
    return Genome(variants, correlations, vectors * np.sqrt(values.clip(0))[:, None], panel)
