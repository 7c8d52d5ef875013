"""The test that both stages have the same lift, or without a control the same mean of the winner."""

import numpy as np

from carvejax.applications.arms.contrasts import Contrasts
from carvejax.events.two_stage import TwoStageEstimates
from carvejax.numerics import student
from carvejax.results.agreement import (
    DISAGREEMENT_LEVEL,
    calibrate_log_pvalues,
    compute_log_agreement_pvalues,
)

# The Bonferroni test gets this fraction of the level, so it adds at most that much to the size.
_BONFERRONI_FRACTION = 0.1


def assess_agreement(contrasts: Contrasts, arm_counts: np.ndarray) -> tuple[np.ndarray, Contrasts]:
    """Return each winner's log p-value, and null models that allow for the disagreements that it shows.

    Given a narrow win, the conditional test takes any fall after the pilot for the winner's curse. A
    Bonferroni test over the `arm_counts` competing arms detects a fall that is too large for that.
    """
    cells, sign, leads = contrasts.cells, contrasts.sign, contrasts.leads
    stages = contrasts.compare_stages()
    pilot, discrepancy = sign * stages.contrasts[0], sign * stages.discrepancy
    pilot_variance, fresh_variance = stages.variances[0], stages.variances[1] + stages.change**2
    lead = leads.lift_rank * pilot_variance / stages.own_variances[0]
    lead = lead if leads.continuation is None else np.minimum(lead, leads.continuation)
    log_conditional_pvalues = compute_log_agreement_pvalues(
        TwoStageEstimates(pilot, np.sqrt(pilot_variance), pilot - discrepancy, np.sqrt(fresh_variance)),
        above=pilot - lead,
        below=np.full(len(lead), -np.inf),
    )
    df = cells.compute_df(
        (stages.winner_variances, stages.control_variances),
        (1 / cells.winner.size, contrasts.has_control / cells.control.size),
    )
    conditional = calibrate_log_pvalues(log_conditional_pvalues, df)
    marginal_z = discrepancy / np.sqrt(pilot_variance + fresh_variance)
    marginal = np.log(2) + student.compute_log_tail(np.abs(marginal_z), df)
    log_pvalues = np.minimum(conditional, marginal + np.log(arm_counts / _BONFERRONI_FRACTION))
    disagreement = np.where(log_pvalues < np.log(DISAGREEMENT_LEVEL), stages.discrepancy, 0.0)
    return log_pvalues, contrasts._replace(disagreement=disagreement)
