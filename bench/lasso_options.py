"""Coverage of 90% intervals for the adaptive lasso, the one-standard-error rule and full-model targets.

python -m bench.lasso_options [adaptive] [fixed] [cv] [full] [cox]
"""

import sys

import numpy as np

from bench.measure import print_table
from carvejax import simulate
from carvejax.selectors.adaptive_lasso import AdaptiveLassoSelector
from carvejax.selectors.lasso import LassoSelector

_MIN_INTERVAL_COUNT = 3000
# The variance of five signals together, and about how many columns a replicate selects.
_SIGNALS = {"none": (0.0, 1.3), "weak": (0.15, 2), "strong": (1.0, 4)}


class FixedWeightSelector(AdaptiveLassoSelector):
    """The adaptive lasso with the event of a lasso whose weights are known in advance."""

    build_event = LassoSelector.build_event


_CASES = {
    "adaptive": [
        (300, 30, {"adaptive": True}, ("none", "weak", "strong")),
        (100, 150, {"adaptive": True}, ("none", "strong")),
        (300, 15, {"adaptive": True, "family": "binomial"}, ("none", "strong")),
    ],
    "fixed": [
        (300, 30, {"selector": FixedWeightSelector("theory", np.ones(()))}, ("none", "weak", "strong"))
    ],
    "cv": [
        (200, 20, {"penalty": "cv_1se"}, ("weak", "strong")),
        (200, 20, {"penalty": "cv", "adaptive": True}, ("none", "strong")),
    ],
    "full": [
        (300, 30, {"target": "full", "rho": 0.8, "errors": "exponential"}, ("none", "weak", "strong")),
        (80, 40, {"target": "full"}, ("none", "strong")),
        *(
            (300, 15, {"target": "full", "family": family}, ("none", "strong"))
            for family in ("binomial", "poisson")
        ),
    ],
    "cox": [(300, 15, {"target": "full", "family": "cox"}, ("none", "strong"))],
}


def measure_coverage(name):
    for row_count, column_count, options, signals in _CASES[name]:
        settings = ", ".join(f"{key}={value}" for key, value in options.items() if key != "selector")
        for signal in signals:
            snr, selected_count = _SIGNALS[signal]
            design = simulate.Lasso(row_count, column_count, 5, snr, capacity=23, **options)
            replicates = int(_MIN_INTERVAL_COUNT / min(selected_count, 2.5) * 1.2)
            table = simulate.study(design, replicates=replicates, level=0.9, seed=0).set_index("method")
            carved = table.loc["carve"]
            yield {
                "Options": settings or "fixed weights",
                "n": row_count,
                "p": column_count,
                "Signal": signal,
                "Intervals": int(carved.intervals),
                "Coverage": carved.coverage,
                "Naive": table.coverage["naive"],
                "Length over split": carved.length / table.length["split"],
                "Failed": int(carved.failed + carved.over_capacity),
            }


if __name__ == "__main__":
    for case_name in sys.argv[1:] or _CASES:
        print_table(measure_coverage(case_name))
