import ast
import doctest
import importlib
import re
import subprocess
import sys
from pathlib import Path

import jax
import matplotlib
import pytest

import carvejax as cj

matplotlib.use("Agg")
ROOT = Path(__file__).parents[1]
SOURCES = sorted((ROOT / "carvejax").rglob("*.py"))
LAYERS = """errors numerics orthant laws events models selectors sampling covariance pipeline data results api
io applications simulate cli"""


def test_imports_are_lazy_and_analysis_changes_no_jax_setting():
    script = """
import sys, carvejax as cj
assert not {"jax", "pandas", "numpy"} & set(sys.modules)
import jax
initial_config = dict(jax.config.values)
cj.carve_summaries([3.0], 1.0, [2.0], 1.0).summary()
assert not {"matplotlib", "sklearn", "optax", "duckdb"} & set(sys.modules)
[getattr(cj, name) for name in cj.__all__]
assert initial_config.items() <= jax.config.values.items()
"""
    subprocess.run([sys.executable, "-c", script], check=True, cwd=ROOT)


def test_no_layer_imports_from_a_higher_layer():
    layers = LAYERS.split()
    for source in SOURCES:
        source_layer = source.relative_to(ROOT / "carvejax").parts[0]
        for node in ast.walk(ast.parse(source.read_text())):
            if (
                source_layer in layers
                and isinstance(node, ast.ImportFrom)
                and node.module.startswith("carvejax.")
            ):
                assert layers.index(node.module.split(".")[1]) <= layers.index(source_layer), (
                    source,
                    node.module,
                )


@pytest.mark.parametrize("source", [s for s in SOURCES if ">>>" in s.read_text()], ids=lambda s: s.stem)
@pytest.mark.usefixtures("unoptimized")
def test_docstring_examples_pass(source):
    name = ".".join(source.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")
    assert doctest.testmod(importlib.import_module(name), extraglobs={"jax": jax}).failed == 0


PAGES = [
    page
    for page in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
    if "```python" in page.read_text()
]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
@pytest.mark.usefixtures("unoptimized")
def test_manual_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "__main__"}
    for block in re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL):
        exec(block, namespace)
    assert not jax.config.jax_enable_x64


def test_every_public_name_is_in_the_reference():
    reference = (ROOT / "docs" / "api.md").read_text()
    assert [name for name in cj.__all__ if f"`{name}" not in reference] == []
