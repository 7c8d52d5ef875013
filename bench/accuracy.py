"""Each method's distance from the reference values in tests/reference."""

import json

import jax
import numpy as np

import carvejax as cj
from bench.measure import ROOT, print_table


def load_reference_cases(name):
    return json.loads((ROOT / "tests" / "reference" / f"{name}.json").read_text())


def _compute_limit_errors(interval, case):
    return np.abs((np.array(interval) - [case["lower"], case["upper"]]) / case["se"]).ravel()


def _compute_lasso_errors(case, method):
    data = (case[key] for key in ("X", "y", "pilot", "penalty"))
    fit = cj.carve_lasso(*data, sigma=case["sigma"], intercept=False, standardize=False, method=method)
    return _compute_limit_errors(fit.interval(case["level"]), case)


def _compute_affine_errors(case, method):
    problem = (case[key] for key in ("z", "cov", "P", "Q", "r", "randomization_cov", "targets"))
    return _compute_limit_errors(cj.affine_law(*problem, method).interval(case["level"]), case)


def _compute_orthant_errors(case, method):
    return [abs(float(cj.log_orthant(case["mean"], case["cov"], method)) - case["log_probability"])]


def measure_method_errors():
    for method in ("ep", "qmc", "barrier"):
        row = {"Method": method}
        for name, compute_errors in {
            "lasso": _compute_lasso_errors,
            "affine": _compute_affine_errors,
            "orthant": _compute_orthant_errors,
        }.items():
            errors = np.concatenate([compute_errors(case, method) for case in load_reference_cases(name)])
            row[name] = f"{np.median(errors):.2g}, {errors.max():.2g}"
        yield row


def measure_two_stage_errors():
    errors = []
    for case in load_reference_cases("two_stage"):
        stages = ([case[key]] for key in ("pilot_estimate", "pilot_se", "fresh_estimate", "fresh_se"))
        fit = cj.carve_summaries(*stages, cj.Threshold(case["cutoff"], case["two_sided"]))
        limit_error = _compute_limit_errors(np.ravel(fit.interval(case["level"])), case).max()
        log_pvalue_error = abs(fit.log_pvalue()[0] - case["log_pvalue"]) / max(abs(case["log_pvalue"]), 1e-6)
        errors.append([limit_error, abs(fit.estimate[0] - case["median"]) / case["se"], log_pvalue_error])
    names = ("Ends, se", "Estimate, se", "log p, relative to itself or 1e-6")
    yield dict(zip(names, np.max(errors, 0), strict=True))


if __name__ == "__main__":
    with jax.enable_x64(True):
        print_table(measure_two_stage_errors())
        print_table(measure_method_errors())
