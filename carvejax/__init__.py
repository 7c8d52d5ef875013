"""Data carving: intervals that use all the data and allow for selection on a pilot sample.

The imports are lazy, so importing this package imports neither JAX nor pandas.
"""

lazy from carvejax import simulate
lazy from carvejax.api.batch import carve_lasso_batch
lazy from carvejax.api.estimator import CarvedLasso, CarvedLassoClassifier
lazy from carvejax.api.formula import carve_formula
lazy from carvejax.api.intervals import compute_lasso_intervals
lazy from carvejax.api.lasso import carve_lasso
lazy from carvejax.api.means import carve_means
lazy from carvejax.api.multisplit import carve_multisplit
lazy from carvejax.api.selection import carve_selection
lazy from carvejax.api.stages import carve_stages
lazy from carvejax.api.summaries import carve_summaries
lazy from carvejax.applications.arms.arms import carve_arms
lazy from carvejax.applications.arms.result import ArmsResult
lazy from carvejax.applications.gwas.gwas import carve_gwas
lazy from carvejax.applications.gwas.result import GwasResult
lazy from carvejax.applications.mr.causal_effect import estimate_causal_effect
lazy from carvejax.applications.mr.result import CausalEffect
lazy from carvejax.covariance.base import CovarianceEstimator, VarianceEstimate
lazy from carvejax.errors import CarvingWarning, InputError, SolverError
lazy from carvejax.events.affine import affine_law
lazy from carvejax.events.base import SelectionEvent
lazy from carvejax.events.methods import Bivariate
lazy from carvejax.events.pilot import TargetStatistics
lazy from carvejax.io.source import TableFile
lazy from carvejax.io.tables import read_table
lazy from carvejax.io.writing import write_table
lazy from carvejax.laws.law import Law
lazy from carvejax.laws.one_stage import one_stage_law
lazy from carvejax.laws.two_stage import two_stage_law
lazy from carvejax.models.base import Model, Outcome
lazy from carvejax.numerics.status import Status
lazy from carvejax.orthant.barrier import Barrier
lazy from carvejax.orthant.ep import EP
lazy from carvejax.orthant.probability import log_orthant
lazy from carvejax.orthant.qmc import QMC
lazy from carvejax.pipeline.coefficients import LassoIntervals
lazy from carvejax.results.batch import BatchResult
lazy from carvejax.results.multisplit import MultisplitResult
lazy from carvejax.results.result import Result
lazy from carvejax.sampling.base import SamplingDesign, Stages
lazy from carvejax.selectors.base import Selection, SelectionProblem, Selector
lazy from carvejax.selectors.bh import BH
lazy from carvejax.selectors.group_lasso import GroupLasso
lazy from carvejax.selectors.rule import Rule
lazy from carvejax.selectors.score import ScoreSelector
lazy from carvejax.selectors.stepwise import Stepwise
lazy from carvejax.selectors.threshold import Threshold
lazy from carvejax.selectors.top_k import TopK

__version__ = "0.1.0"

__all__ = [
    "BH",
    "EP",
    "QMC",
    "ArmsResult",
    "Barrier",
    "BatchResult",
    "Bivariate",
    "CarvedLasso",
    "CarvedLassoClassifier",
    "CarvingWarning",
    "CausalEffect",
    "CovarianceEstimator",
    "GroupLasso",
    "GwasResult",
    "InputError",
    "LassoIntervals",
    "Law",
    "Model",
    "MultisplitResult",
    "Outcome",
    "Result",
    "Rule",
    "SamplingDesign",
    "ScoreSelector",
    "Selection",
    "SelectionEvent",
    "SelectionProblem",
    "Selector",
    "SolverError",
    "Stages",
    "Status",
    "Stepwise",
    "TableFile",
    "TargetStatistics",
    "Threshold",
    "TopK",
    "VarianceEstimate",
    "affine_law",
    "carve_arms",
    "carve_formula",
    "carve_gwas",
    "carve_lasso",
    "carve_lasso_batch",
    "carve_means",
    "carve_multisplit",
    "carve_selection",
    "carve_stages",
    "carve_summaries",
    "compute_lasso_intervals",
    "estimate_causal_effect",
    "log_orthant",
    "one_stage_law",
    "read_table",
    "simulate",
    "two_stage_law",
    "write_table",
]
