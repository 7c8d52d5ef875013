import numpy as np
from scipy import integrate, stats

from carvejax.laws.lattice import LatticeLaw


def test_pivot_matches_quadrature(x64):
    points, point_mask = np.array([[-1.0, 0.2, 0.8]] * 2), np.array([[True, False, True]] * 2)
    limits, ones = np.array([[[2.0], [0.0]], [[np.inf], [0.0]]]), np.ones(2)
    law = LatticeLaw(0.3 * ones, 2 * ones, 1.7 * ones, *limits, 0.6 * ones, points, point_mask)

    def compute_density(d, has_interval):
        probability = 0.6 * stats.norm.pdf([-1.0, 0.8], d, 1 / 1.7).sum()
        return stats.norm.pdf(d, (-1.5 - 0.3) / 2) * (
            probability + has_interval * stats.norm.sf(2, d, 1 / 1.7)
        )

    masses = [
        [integrate.quad(compute_density, *side, (has_interval,))[0] for side in ((0, 10), (-10, 0))]
        for has_interval in (True, False)
    ]
    np.testing.assert_allclose(law.pivot(-1.5), [above / (above + below) for above, below in masses], 1e-7)
