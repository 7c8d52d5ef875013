import os
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

NOTEBOOK_DIRECTORY = Path(__file__).parents[1] / "notebooks"
# A lasso study sets its own optimisation level, which would override JAX_DISABLE_MOST_OPTIMIZATIONS.
UNOPTIMIZED_LASSO_SOURCE = """
from carvejax.numerics.compiling import FAST_COMPILE_OPTIONS
FAST_COMPILE_OPTIONS.pop("xla_backend_optimization_level", None)
"""
# For each notebook, the source of its parameters cell, and an expression that must be true after it has run.
NOTEBOOK_CASES = {
    "01_first_analysis": ("", "'bmi' in fit.names and (winners.estimate < winners.naive.estimate).all()"),
    "02_the_paper": (
        f"replicates, lasso_replicates, sizes = 500, 40, (50,)\n{UNOPTIMIZED_LASSO_SOURCE}",
        "len(table) == len(lasso) == 45 and 0.87 < lasso.query('method == \"carve\"').coverage.mean() < 0.96",
    ),
    "03_batching_and_gradients": (
        "experiments = 4000",
        "abs(carved[selected].mean() - 0.5) < 0.03 and naive[selected].mean() < 0.35 and "
        "jnp.allclose(jnp.diff(value) / jnp.diff(observed), (slope[1:] + slope[:-1]) / 2, rtol=1e-3)",
    ),
    "04_designing_a_study": (
        "replicates = 1000",
        "plan.pilot > 0.5 and table.query('method == \"carve\"').coverage.min() > 0.92",
    ),
}


@pytest.mark.parametrize("name", sorted(path.stem for path in NOTEBOOK_DIRECTORY.glob("*.ipynb")))
def test_notebook_runs_at_reduced_size(name, tmp_path, monkeypatch):
    # At these sizes nearly all the time would go to optimising the programs.
    monkeypatch.setenv("JAX_DISABLE_MOST_OPTIMIZATIONS", "1")
    monkeypatch.setenv("PYTHONPATH", str(NOTEBOOK_DIRECTORY.parent), prepend=os.pathsep)
    notebook, (parameters, assertion) = (
        nbformat.read(NOTEBOOK_DIRECTORY / f"{name}.ipynb", 4),
        NOTEBOOK_CASES[name],
    )
    for cell in notebook.cells:
        if "parameters" in cell.metadata.get("tags", []):
            cell.source = parameters
    notebook.cells.append(nbformat.v4.new_code_cell(f"bool({assertion})"))
    NotebookClient(notebook, timeout=600, resources={"metadata": {"path": tmp_path}}).execute()
    outputs = [output.get("data", {}) for cell in notebook.cells for output in cell.get("outputs", [])]
    assert outputs[-1]["text/plain"] == "True"
    assert any("image/png" in output for output in outputs)
