"""Populations to draw regression data from, with the exact coefficients of any set of columns."""

from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.signal import lfilter
from scipy.special import expit
from sklearn import datasets

from carvejax.api.options import LassoOptions
from carvejax.data.frames import convert_predictors
from carvejax.data.regression import validate_regression_data
from carvejax.models.refit import RefitProblem, refit_model
from carvejax.numerics.arrays import find_subset


@dataclass
class Population:
    """A table whose rows, or groups of rows, are drawn with replacement."""

    X: np.ndarray
    y: np.ndarray
    sample_size: int
    """The number of rows, or of groups, in a sample."""
    options: dict = field(default_factory=dict)
    row_arguments: dict = field(default_factory=dict)
    """Further arguments with a value for each row, such as event, offset or groups."""
    unit_name: str = "groups"
    """The row argument, if it is given, whose rows are drawn together."""

    def __post_init__(self):
        self._coefficient_cache = {}
        if (labels := self.row_arguments.get(self.unit_name)) is not None:
            self._rows_by_group = list(pd.Series(labels).groupby(labels).indices.values())

    def draw_sample(self, rng):
        if self.unit_name in self.row_arguments:
            group_rows = [
                self._rows_by_group[group]
                for group in rng.integers(len(self._rows_by_group), size=self.sample_size)
            ]
            rows = np.concatenate(group_rows)
            groups = {self.unit_name: np.repeat(np.arange(self.sample_size), list(map(len, group_rows)))}
        else:
            rows, groups = rng.integers(len(self.X), size=self.sample_size), {}
        row_arguments = {name: values[rows] for name, values in self.row_arguments.items()}
        return {"X": self.X[rows], "y": self.y[rows], **self.options, **row_arguments, **groups}

    @cached_property
    def _model_and_outcome(self):
        model = LassoOptions(family=self.options.get("family", "gaussian")).model
        arguments = {"y": self.y, **self.row_arguments}
        data = validate_regression_data(convert_predictors(self.X), arguments, model, "raise")
        return model, model.take_rows(data.dataset.outcome, find_subset(data.row_mask))

    def compute_coefficients(self, selected):
        key = tuple(selected)
        if key not in self._coefficient_cache:
            model, outcome = self._model_and_outcome
            columns = self.X[:, selected]
            scale = columns.std(0)
            design = (columns - columns.mean(0)) / scale
            if model.has_intercept:
                design = np.column_stack([design, np.ones(len(design))])
            problem = RefitProblem(model, design, outcome, np.ones(design.shape[1], bool))
            self._coefficient_cache[key] = (
                refit_model(problem, np.zeros(design.shape[1])).coefficients[: len(selected)] / scale
            )
        return self._coefficient_cache[key]


def draw_autoregressive(rng, row_count, column_count, rho):
    noise = rng.standard_normal((row_count, column_count))
    noise[:, 1:] *= np.sqrt(1 - rho**2)
    return lfilter([1.0], [1.0, -rho], noise, axis=1)


def simulate_population(n, p, errors="normal", rho=0.4, signal_count=5, strength=4.0, **options):
    """Return a population of 20,000 rows. Each signal is `strength` standard errors in a sample of n."""
    rng, row_count = np.random.default_rng(1), 20_000
    X = np.asfortranarray(draw_autoregressive(rng, row_count, p, rho))
    signal_indices = rng.choice(p, signal_count, replace=False)
    eta = X[:, signal_indices] @ rng.choice([-1.0, 1.0], signal_count) * strength / np.sqrt(n)
    family, row_arguments = options.get("family", "gaussian"), {}
    if errors == "clustered":
        row_arguments["groups"] = np.arange(row_count) // 5
        X = np.asfortranarray(
            (X + draw_autoregressive(rng, row_count // 5, p, rho)[row_arguments["groups"]]) / np.sqrt(2)
        )
        eta = X[:, signal_indices] @ rng.choice([-1.0, 1.0], signal_count) * 1.5 * strength / np.sqrt(n)
        y = eta + (
            rng.standard_normal(row_count) + rng.standard_normal(row_count // 5)[row_arguments["groups"]]
        ) / np.sqrt(2)
        return Population(X, y, n // 5, options, row_arguments)
    if family == "binomial":
        y = 1.0 * (rng.random(row_count) < expit(2 * eta - (2.0 if errors == "rare" else 0.0)))
    elif family == "poisson":
        row_arguments["offset"] = np.log(rng.uniform(0.5, 3, row_count))
        frailty = rng.gamma(1.5, 1 / 1.5, row_count) if errors == "overdispersed" else 1.0
        y = 1.0 * rng.poisson(np.exp(eta + row_arguments["offset"]) * frailty)
    elif family == "cox":
        time, censoring = rng.exponential(np.exp(-1.3 * eta)), rng.exponential(2.0, row_count)
        y, row_arguments["event"] = np.minimum(time, censoring), 1.0 * (time < censoring)
        y = np.ceil(8 * y) if errors == "tied" else y
    else:
        samplers = {
            "normal": lambda: rng.standard_normal(row_count),
            "skewed": lambda: rng.exponential(size=row_count) - 1,
            "heavy": lambda: rng.standard_t(3, row_count) / np.sqrt(3),
            "heteroskedastic": lambda: (
                rng.standard_normal(row_count) * np.sqrt(0.2 + 0.4 * (X[:, signal_indices[:2]] ** 2).sum(1))
            ),
        }
        y = eta + samplers[errors]()
    return Population(X, y, n, options, row_arguments)


SIMULATED_POPULATIONS = {
    "n 100, p 50": lambda: simulate_population(100, 50),
    "n 100, p 300": lambda: simulate_population(100, 300),
    "n 200, p 500": lambda: simulate_population(200, 500),
    "skewed errors": lambda: simulate_population(100, 50, "skewed"),
    "t3 errors": lambda: simulate_population(100, 50, "heavy"),
    "heteroskedastic": lambda: simulate_population(100, 50, "heteroskedastic"),
    "correlation 0.8": lambda: simulate_population(100, 50, rho=0.8),
    "pilot 50%": lambda: simulate_population(100, 50, pilot=0.5),
    "pilot 90%": lambda: simulate_population(100, 50, pilot=0.9),
    "n 500, pilot 90%": lambda: simulate_population(500, 100, pilot=0.9, signal_count=10),
    "no signal, low penalty": lambda: simulate_population(100, 200, strength=0.0, penalty=0.2),
    "weak signals, t3, pilot 50%": lambda: simulate_population(100, 50, "heavy", strength=1.5, pilot=0.5),
    "penalty cv": lambda: simulate_population(100, 50, penalty="cv"),
    "elastic net": lambda: simulate_population(100, 50, rho=0.8, l1_ratio=0.5),
    "positive, kept column": lambda: simulate_population(100, 50, positive=True, keep=[0]),
    "screening": lambda: simulate_population(100, 200, screen=6),
    "randomized": lambda: simulate_population(100, 50, randomization=1 / 3),
    "clustered": lambda: simulate_population(300, 50, "clustered"),
    "binomial": lambda: simulate_population(300, 50, family="binomial"),
    "binomial, rare events": lambda: simulate_population(500, 50, "rare", strength=5.0, family="binomial"),
    "poisson, offset": lambda: simulate_population(200, 50, family="poisson"),
    "poisson, overdispersed": lambda: simulate_population(200, 50, "overdispersed", family="poisson"),
    "cox, censored": lambda: simulate_population(200, 50, family="cox"),
    "cox, tied times": lambda: simulate_population(200, 50, "tied", family="cox"),
}


def _build_population(frame, response, drop=(), log=False, event=None, groups=None, **options):
    frame = frame[frame[response] > 0] if log else frame
    y = frame[response].to_numpy(float)
    row_arguments = {} if event is None else {"event": event(frame).to_numpy(float)}
    if groups:
        row_arguments["groups"] = frame[groups].to_numpy()
    X = pd.get_dummies(frame.drop(columns=[response, *drop]), drop_first=True).to_numpy(float)
    sample_size = frame[groups].nunique() if groups else len(X)
    return Population(X, np.log(y) if log else y, sample_size, options, row_arguments)


def get_real_populations(data_directory: Path | None):
    factories = {
        "diabetes": lambda: _build_population(datasets.load_diabetes(as_frame=True).frame, "target"),
        "wine (alcohol)": lambda: _build_population(datasets.load_wine(as_frame=True).data, "alcohol"),
        "breast cancer (texture)": lambda: _build_population(
            datasets.load_breast_cancer(as_frame=True).data, "mean texture"
        ),
    }
    if data_directory is None:
        return factories

    def defer_read(name, *arguments, **options):
        return lambda: _build_population(pd.read_csv(data_directory / name), *arguments, **options)

    gbm, glioma = ("tcga_gbm.csv.gz", "time_days"), ("tcga_glioma_integ.csv.gz", "time_days")
    return factories | {
        "prostate": defer_read("prostate.csv", "lpsa"),
        "eyedata": defer_read("eyedata.csv", "y"),
        "riboflavin": defer_read("riboflavin.csv.gz", "y", ["sample"]),
        "HIV 3TC": defer_read("nrti_3tc_design.csv", "log_3TC", ["patient"]),
        "TCGA GBM (log time)": defer_read(*gbm, ["sample", "status"], log=True),
        "TCGA glioma (log time)": defer_read(*glioma, ["patient", "censored"], log=True),
        "SA heart, binomial": defer_read("saheart.csv", "chd", family="binomial"),
        "epilepsy, poisson": defer_read("epil.csv", "y", ["subject"], family="poisson"),
        "epilepsy, poisson, groups": defer_read(
            "epil.csv", "y", ["subject"], groups="subject", family="poisson"
        ),
        "TCGA GBM, cox": defer_read(
            *gbm, ["sample", "status"], event=lambda frame: frame.status, family="cox"
        ),
        "TCGA glioma, cox": defer_read(
            *glioma, ["patient", "censored"], event=lambda frame: 1 - frame.censored, family="cox"
        ),
    }
