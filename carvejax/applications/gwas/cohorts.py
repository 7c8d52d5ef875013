"""The meta-analysis of the replication cohorts, and its separation from the discovery."""

from collections.abc import Sequence
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import chdtrc

from carvejax.applications.gwas.ld.clumping import compute_coordinates
from carvejax.applications.gwas.overlap import MAX_CORRELATION, estimate_overlap
from carvejax.applications.gwas.reading import Cohort
from carvejax.data import validation
from carvejax.data.overlap import NESTED
from carvejax.errors import InputError, Parameter
from carvejax.events.two_stage import TwoStageEstimates
from carvejax.pipeline.overlap import remove_overlap

ESTIMATE = "estimate"


class StudyCorrelations(NamedTuple):
    """The correlations between the estimates of the discovery, which is first, and of each cohort."""

    matrix: np.ndarray
    is_nested: bool
    """Whether the one cohort contains the discovery, so that each variant has its own correlation."""
    is_assumed: list[bool]
    """Whether each cohort is taken as independent only because its overlap could not be estimated."""
    notes: list[str]


def validate_stage_correlation(value: Any, cohort_count: int) -> list[Any]:
    """Return "estimate", "nested" or a number for each cohort."""
    values = list(value) if isinstance(value, list | tuple) or np.ndim(value) else [value]
    for index, item in enumerate(values):
        if isinstance(item, str):
            validation.validate_choice("stage_correlation", item, (ESTIMATE, NESTED))
        else:
            values[index] = validation.validate_open_interval("stage_correlation", item, -1, 1)
    if NESTED in values and cohort_count > 1:
        raise InputError(
            Parameter("stage_correlation", NESTED),
            f" needs one replication; got {cohort_count}. Give the analysis that contains the others alone.",
        )
    if not cohort_count and values not in ([ESTIMATE], [0], []):
        raise InputError(Parameter("stage_correlation"), " needs a replication; give one, or omit it")
    if len(values) not in (1, cohort_count):
        raise InputError(
            Parameter("stage_correlation"),
            f" must have one value, or one for each of the {cohort_count} cohorts; got {len(values)}",
        )
    return values * cohort_count if len(values) == 1 else values


def _stack_estimates(first: pd.DataFrame, matches: Sequence[pd.DataFrame]) -> tuple[np.ndarray, np.ndarray]:
    beta, se = (
        np.array([first[name], *(match[f"fresh_{name}"] for match in matches)], float)
        for name in ("beta", "se")
    )
    return beta, se


def _stack_along_genome(first: pd.DataFrame, matches: Sequence[pd.DataFrame]) -> np.ndarray:
    return np.array(_stack_estimates(first, matches))[
        ..., np.argsort(compute_coordinates(first), stable=True)
    ]


def resolve_correlations(
    values: list[Any], sample: pd.DataFrame, variants: pd.DataFrame, cohorts: Sequence[Cohort]
) -> StudyCorrelations:
    """Estimate the correlation of each pair of studies from the random `sample`, unless `values` give it.

    Two cohorts that hold only hits are compared on `variants`, which neither of them selected.
    """
    matrix, notes, is_assumed = np.eye(len(cohorts) + 1), [], [False] * len(cohorts)
    names = ["the first stage", *(cohort.label for cohort in cohorts)]
    for pair in combinations(range(len(matrix)), 2):
        if pair[0] == 0 and (value := values[pair[1] - 1]) != ESTIMATE:
            matrix[pair] = matrix[pair[::-1]] = 0 if value == NESTED else value
            continue
        sampled = _stack_along_genome(sample, [cohort.sample_matches for cohort in cohorts])
        overlap = estimate_overlap(*sampled[:, pair])
        if overlap is None and pair[0]:
            strongest = _stack_along_genome(variants, [cohort.matches for cohort in cohorts])
            overlap = estimate_overlap(strongest[0, pair], strongest[1, pair], may_select=False)
        subject = f"the correlation between {names[pair[0]]} and {names[pair[1]]}"
        if overlap is None:
            is_assumed[pair[1] - 1] |= pair[0] == 0
            remedy = "" if pair[0] else ", so state the correlation if their samples overlap"
            notes.append(
                f"{subject} could not be estimated, since they share only hits or few variants; they are "
                f"taken as independent{remedy}"
            )
            continue
        if overlap.estimate >= MAX_CORRELATION:
            raise InputError(
                f"{names[pair[0]]} and {names[pair[1]]} have nearly the same estimates; they must be "
                "different samples",
                parameter="replication",
            )
        matrix[pair] = matrix[pair[::-1]] = overlap.correlation
        if pair[0] == 0 or overlap.correlation:
            notes.append(f"{subject} is estimated as {overlap.describe_estimate()}")
    if validation.find_indefinite_row(matrix, -1e-6) is not None:
        raise InputError(
            Parameter("stage_correlation"),
            f": the cohorts cannot all have the correlations {np.round(matrix[0, 1:], 2).tolist()} with the "
            "first stage; leave out a cohort that contains another",
        )
    return StudyCorrelations(matrix, NESTED in values, is_assumed, notes)


def combine_cohorts(
    variants: pd.DataFrame, cohorts: Sequence[Cohort], correlations: StudyCorrelations
) -> pd.DataFrame:
    """Return each variant's fixed-effect meta-analysis of the cohorts that have it, and their heterogeneity.

    The columns are `fresh_beta`, `fresh_se`, their `stage_correlation` with the discovery, and `alignment`.
    Several cohorts add `cohort_count` and `heterogeneity_pvalue`.
    """
    matches = [cohort.matches for cohort in cohorts]
    if len(cohorts) == 1:
        nested = matches[0]["fresh_se"] / variants["se"]
        return matches[0].assign(
            stage_correlation=nested if correlations.is_nested else correlations.matrix[0, 1]
        )
    estimates, standard_errors = (values[1:].T for values in _stack_estimates(variants, matches))
    has_estimate, columns = ~np.isnan(estimates), np.full((4, len(variants)), np.nan)
    for pattern in np.unique(has_estimate[has_estimate.any(1)], axis=0):
        rows, matrix = (has_estimate == pattern).all(1), correlations.matrix[1:, 1:][np.ix_(pattern, pattern)]
        precisions, inverse = 1 / standard_errors[np.ix_(rows, pattern)], np.linalg.inv(matrix)
        z, loadings = estimates[np.ix_(rows, pattern)] * precisions, precisions @ inverse
        information = (loadings * precisions).sum(1)
        beta = (loadings * z).sum(1) / information
        residuals = z - beta[:, None] * precisions
        pvalue = (
            chdtrc(pattern.sum() - 1, (residuals @ inverse * residuals).sum(1))
            if pattern.sum() > 1
            else np.nan * beta
        )
        columns[:, rows] = (
            beta,
            information**-0.5,
            loadings @ correlations.matrix[0, 1:][pattern] / information**0.5,
            pvalue,
        )
    combined = pd.DataFrame(
        columns.T, variants.index, ["fresh_beta", "fresh_se", "stage_correlation", "heterogeneity_pvalue"]
    )
    # A variant has the alignment of the first cohort that has it, or else the first cohort's reason.
    alignments = np.array([match["alignment"] for match in matches])[
        has_estimate.argmax(1), np.arange(len(variants))
    ]
    return combined.assign(alignment=alignments, cohort_count=has_estimate.sum(1))


def separate_stages(variants: pd.DataFrame) -> TwoStageEstimates:
    """Return the discovery's estimates, and the part of any replication's that is independent of them."""
    if "fresh_beta" not in variants:
        return TwoStageEstimates(*variants[["beta", "se"]].to_numpy(float).T)
    stages = TwoStageEstimates(*variants[["beta", "se", "fresh_beta", "fresh_se"]].to_numpy(float).T)
    correlation = variants["stage_correlation"].to_numpy(float)
    return remove_overlap(stages, correlation) if correlation.any() else stages
