"""Host code that accumulates replicate metrics in constant memory, and computes the table's columns."""

from typing import Any, NamedTuple

import numpy as np
from scipy import special

from carvejax.numerics import student
from carvejax.numerics.status import Status
from carvejax.simulate.metrics import METHODS, SUM_NAMES, ReplicateMetrics

PIVOT_BIN_COUNT = 10_000
"""Binning changes `ks_distance` by at most one bin width, 1e-4."""
ECDF_STEP_COUNT = 200
_SUMMATION_BLOCK_SIZE = 4096
"""Replicates are summed in blocks of this size, so that rounding does not depend on the chunk size."""
_RATIO_METRICS = {
    "coverage": ("covered_count", "interval_count"),
    "length": ("length", "bounded_count"),
    "power": ("true_positive_count", "non_null_count"),
    "rejection_rate": ("rejection_count", "interval_count"),
    "bias": ("error", "bounded_count"),
}
_NUMERATOR_INDICES = [SUM_NAMES.index(numerator) for numerator, _ in _RATIO_METRICS.values()]
_DENOMINATOR_INDICES = [SUM_NAMES.index(denominator) for _, denominator in _RATIO_METRICS.values()]


class MetricBatch(NamedTuple):
    """`ReplicateMetrics` on the host, with one row per replicate and binned pivots."""

    status: np.ndarray
    sums: np.ndarray
    pivot_bins: np.ndarray
    """Each pivot's histogram bin, or `PIVOT_BIN_COUNT` if it has none. Shape `(rows, methods, capacity)`."""

    @classmethod
    def from_metrics(cls, metrics: ReplicateMetrics) -> MetricBatch:
        status, sums, statistics, df = map(np.asarray, metrics)
        has_pivot, pivots = ~np.isnan(statistics), np.ones(statistics.shape)
        for method_index, method in enumerate(METHODS):
            mask = has_pivot[:, method_index]
            values, method_df = statistics[:, method_index][mask], df[:, method_index][mask]
            if method == "carve":
                probabilities = special.expit(student.calibrate_log_odds(values, method_df))
            elif np.isinf(method_df).all():
                probabilities = special.ndtr(values)
            else:
                probabilities = special.stdtr(method_df, values)
            pivots[:, method_index][mask] = probabilities
        pivot_bins = np.minimum(np.nan_to_num(pivots) * PIVOT_BIN_COUNT, PIVOT_BIN_COUNT - has_pivot)
        return cls(status, sums, pivot_bins.astype(np.int16))

    def take_rows(self, index: Any) -> MetricBatch:
        return MetricBatch(*(field[index] for field in self))

    def replace_rows(self, index: np.ndarray, replacement: MetricBatch) -> MetricBatch:
        """Return a copy with `replacement`, which may have a larger capacity, in the rows `index`."""
        capacity = max(replacement.pivot_bins.shape[-1], self.pivot_bins.shape[-1])
        merged = self._pad_to_capacity(capacity)
        for field, rows in zip(merged, replacement._pad_to_capacity(capacity), strict=True):
            field[index] = rows
        return merged

    def _pad_to_capacity(self, capacity: int) -> MetricBatch:
        padding = ((0, 0), (0, 0), (0, capacity - self.pivot_bins.shape[-1]))
        pivot_bins = np.pad(self.pivot_bins, padding, constant_values=PIVOT_BIN_COUNT)
        return MetricBatch(self.status.copy(), self.sums.copy(), pivot_bins)


class MetricAccumulator:
    """Running Monte Carlo sums over the selected replicates of one design."""

    def __init__(self) -> None:
        self.status_counts = np.zeros(len(Status), int)
        self._pivot_histogram = np.zeros((len(METHODS), PIVOT_BIN_COUNT + 1), int)
        self._totals = np.zeros((len(METHODS), len(SUM_NAMES)))
        self._cross_products = np.zeros((3, len(METHODS), len(_RATIO_METRICS)))
        self._buffer = np.zeros((0, len(METHODS), len(SUM_NAMES)))

    @property
    def replicate_count(self) -> int:
        return int(self.status_counts.sum())

    def add_batch(self, batch: MetricBatch) -> None:
        """Count every row's status, and add the rows that have `Status.OK` to the sums."""
        self.status_counts += np.bincount(batch.status, minlength=len(Status))
        successful = batch.take_rows(batch.status == Status.OK)
        for counts, bins in zip(self._pivot_histogram, successful.pivot_bins.swapaxes(0, 1), strict=True):
            counts += np.bincount(bins.ravel(), minlength=len(counts))
        self._buffer = np.concatenate([self._buffer, successful.sums])
        while len(self._buffer) >= _SUMMATION_BLOCK_SIZE:
            self._flush_block()

    def _flush_block(self) -> None:
        block, self._buffer = np.split(self._buffer, [_SUMMATION_BLOCK_SIZE])
        block = block.transpose(1, 2, 0).copy()
        numerators, denominators = block[:, _NUMERATOR_INDICES], block[:, _DENOMINATOR_INDICES]
        factor_pairs = ((numerators, numerators), (numerators, denominators), (denominators, denominators))
        self._totals += block.sum(-1)
        self._cross_products += [(left * right).sum(-1) for left, right in factor_pairs]

    def compute_ecdf(self, step_count: int = ECDF_STEP_COUNT) -> np.ndarray:
        """Return each method's pivot ECDF at 0, 1 / step_count, ..., 1. Shape `(methods, step_count + 1)`."""
        cumulative = np.pad(self._pivot_histogram[:, :-1].cumsum(1), ((0, 0), (1, 0)))
        return cumulative[:, :: PIVOT_BIN_COUNT // step_count] / cumulative[:, -1:].clip(min=1)

    def compute_columns(self) -> dict[str, np.ndarray]:
        """Return the table's metric columns, with one value per method. A mean over no intervals is NaN."""
        self._flush_block()
        totals, columns = dict(zip(SUM_NAMES, self._totals.T, strict=True)), {}
        interval_count, bounded_count = totals["interval_count"], totals["bounded_count"]
        with np.errstate(invalid="ignore", divide="ignore"):
            denominators = self._totals[:, _DENOMINATOR_INDICES]
            ratios = self._totals[:, _NUMERATOR_INDICES] / denominators
            # The delta method for a ratio of sums, clustered by replicate.
            products = self._cross_products
            residual_squares = products[0] - 2 * ratios * products[1] + ratios**2 * products[2]
            standard_errors = np.sqrt(np.maximum(residual_squares, 0)) / denominators
            for name, ratio, se in zip(_RATIO_METRICS, ratios.T, standard_errors.T, strict=True):
                columns[name], columns[f"{name}_se"] = ratio, se
            columns["outward_bias"] = totals["outward_error"] / bounded_count
            columns["rmse"] = np.sqrt(totals["squared_error"] / bounded_count)
        for suffix in ("", "_se"):
            power, rejection_rate = columns[f"power{suffix}"], columns.pop(f"rejection_rate{suffix}")
            columns[f"power{suffix}"] = np.where(totals["non_null_count"] > 0, power, rejection_rate)
        uniform_cdf = np.linspace(0, 1, PIVOT_BIN_COUNT + 1)
        ks_distance = np.abs(self.compute_ecdf(PIVOT_BIN_COUNT) - uniform_cdf).max(1)
        columns["length"] = np.where((bounded_count == 0) & (interval_count > 0), np.inf, columns["length"])
        return columns | {
            "ks_distance": np.where(bounded_count > 0, ks_distance, np.nan),
            "intervals": interval_count.astype(int),
            "unbounded": (interval_count - bounded_count).astype(int),
        }
