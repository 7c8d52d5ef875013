"""Monte Carlo studies, in which a whole replicate (draw, select, infer) is one pure function."""

from carvejax.simulate.design import Design, Replicate
from carvejax.simulate.error_laws import ERRORS, ErrorLaw, Sampler
from carvejax.simulate.lasso import Lasso
from carvejax.simulate.means import Means, TwoStage
from carvejax.simulate.paper import paper_figure, paper_table
from carvejax.simulate.planning import Plan, plan
from carvejax.simulate.plots import plot_coverage, plot_length, plot_pivots, plot_split_lengths
from carvejax.simulate.regression import Regression, Sample
from carvejax.simulate.resample import Resample
from carvejax.simulate.splits import split_lengths
from carvejax.simulate.stages import MultiStage
from carvejax.simulate.studies import study

__all__ = [
    "ERRORS",
    "Design",
    "ErrorLaw",
    "Lasso",
    "Means",
    "MultiStage",
    "Plan",
    "Regression",
    "Replicate",
    "Resample",
    "Sample",
    "Sampler",
    "TwoStage",
    "paper_figure",
    "paper_table",
    "plan",
    "plot_coverage",
    "plot_length",
    "plot_pivots",
    "plot_split_lengths",
    "split_lengths",
    "study",
]
