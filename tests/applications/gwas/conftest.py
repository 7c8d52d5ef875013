import numpy as np
import pandas as pd
import pytest

import carvejax as cj


@pytest.fixture(scope="session")
def study():
    """Sixty variants in GWAS-SSF's columns, of which the first twelve are hits. None is palindromic."""
    rng, variant_count = np.random.default_rng(1), 60
    true_effects = np.where(np.arange(variant_count) < 12, rng.choice([-0.09, 0.09], variant_count), 0)
    effect, other = np.array([["A", "C"], ["A", "G"], ["T", "C"], ["G", "T"]])[np.arange(variant_count) % 4].T
    variants = pd.DataFrame(
        {
            "chromosome": 1 + np.arange(variant_count) % 23,
            "base_pair_location": 10_000_000 * (1 + np.arange(variant_count) // 23),
            "effect_allele": effect,
            "other_allele": other,
            "effect_allele_frequency": 0.2,
            "rsid": [f"rs{i}" for i in range(variant_count)],
        }
    )
    variants.loc[11, "chromosome"] = 23
    variants.loc[11, "base_pair_location"] = 77
    return tuple(
        variants.assign(beta=true_effects + se * rng.standard_normal(variant_count), standard_error=se)
        for se in (0.0115, 0.02)
    )


@pytest.fixture(scope="session")
def expected(study):
    """The aligned variants of `study`."""
    return cj.carve_gwas(*study).variants
