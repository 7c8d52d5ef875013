"""`carve_lasso_batch` must give each response what `carve_lasso` gives it."""

import os
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import carvejax as cj
from carvejax.api import batch_runner
from carvejax.numerics import devices

pytestmark = pytest.mark.usefixtures("unoptimized")
ROW_COUNT, COLUMN_COUNT, RESPONSE_COUNT = 100, 40, 30


def draw_responses(seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(ROW_COUNT, COLUMN_COUNT))
    return X, X[:, :RESPONSE_COUNT] - 0.6 * X[:, 5 : RESPONSE_COUNT + 5] + rng.normal(
        size=(ROW_COUNT, RESPONSE_COUNT)
    )


def assert_matches_analyses(batch, run_analysis, **summary_options):
    table = batch.summary(**summary_options)
    names = [name for name in batch.names if name not in batch.failures]
    summaries = {name: run_analysis(name).summary(**summary_options) for name in names}
    expected = pd.concat(
        {name: summary for name, summary in summaries.items() if len(summary)}, names=["response"]
    )
    assert len(expected) > len(names) / 2 and table.index.names == ["response", "name"]
    assert table.index.tolist() == expected.index.tolist()
    np.testing.assert_allclose(table, expected[table.columns], rtol=1e-4, atol=1e-6)
    assert batch.responses.selected_count[names].tolist() == list(map(len, summaries.values()))


def test_named_responses_match_single_analyses_for_any_query():
    X, Y = draw_responses()
    X, Y = pd.DataFrame(X).add_prefix("snp"), pd.DataFrame(Y).add_prefix("gene")
    batch = cj.carve_lasso_batch(X.join(Y), list(Y), keep="snp39", seed=4)

    def run_analysis(name):
        return cj.carve_lasso(X, Y[name], keep="snp39", seed=4)

    assert_matches_analyses(batch, run_analysis, level=0.9)
    assert_matches_analyses(batch, run_analysis, level=0.999, null=-30.0, alternative="greater")
    assert batch.responses.penalty["gene7"] == pytest.approx(run_analysis("gene7").details["penalty"])
    assert repr(batch[3]) == repr(batch["gene3"]) == repr(run_analysis("gene3"))
    assert repr(pickle.loads(pickle.dumps(batch))[3]) == repr(batch[3])
    assert "30 responses" in repr(batch) and "gene0: snp0" in repr(batch)
    assert len(batch.plot(most=7).get_yticks()) == 7


def test_failing_responses_are_named_and_do_not_stop_the_rest():
    X, Y = draw_responses()
    Y[3, 0], Y[4, 12], Y[:, 20], Y[:, 21] = np.nan, np.inf, 1.0, X[:, 0] + X[:, 1]
    with pytest.warns(cj.CarvingWarning, match=r"failed, and have no rows: 0, 12\..*Missing values"):
        batch = cj.carve_lasso_batch(X, Y)
    assert list(batch.failures) == batch.responses.error.dropna().index.tolist() == [0, 12]
    assert batch.failures[12].row == 4 and "exactly for 21," in batch.notes[0]
    assert set(batch.summary().index.get_level_values(0)) == set(range(RESPONSE_COUNT)) - {0, 12, 20}
    with pytest.raises(cj.InputError, match="y must be finite"):
        batch[12]


def test_each_response_drops_its_own_missing_rows():
    X, Y = draw_responses()
    X[0, 0], Y[np.arange(1, 11), np.arange(10)] = np.nan, np.nan
    batch = cj.carve_lasso_batch(X, Y, missing="drop")
    assert batch.responses.dropped_row_count.tolist() == [2] * 10 + [1] * 20
    assert_matches_analyses(batch, lambda index: cj.carve_lasso(X, Y[:, index], missing="drop"))


def test_responses_over_capacity_run_again(monkeypatch):
    X, Y = draw_responses()
    Y[:, np.arange(RESPONSE_COUNT) % 10 < 8] *= 6
    Y[:, 0] /= 6
    capacities, run_compiled = [], batch_runner.BatchRunner._run_compiled

    def record_capacity(runner, capacity, *arguments):
        capacities.append(capacity)
        return run_compiled(runner, capacity, *arguments)

    monkeypatch.setattr(batch_runner.BatchRunner, "_run_compiled", record_capacity)
    batch = cj.carve_lasso_batch(X, Y, penalty=0.35)
    assert sorted(set(capacities)) == [16, 32] and batch.responses.selected_count.max() > 16
    assert_matches_analyses(batch, lambda index: cj.carve_lasso(X, Y[:, index], penalty=0.35))


def test_separate_survival_data_sets_on_the_accelerator_strategy(monkeypatch):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(24, 80, 6))
    times, events = rng.exponential(np.exp(X[..., 1] - X[..., 0])).T, rng.random((80, 24)) < 0.8
    X[5, :, 2] = ~events[:, 5]
    options = {"family": "cox", "keep": [2], "groups": np.arange(80) // 2}
    with monkeypatch.context() as patch, pytest.warns(cj.CarvingWarning, match="5: 2 cannot be estimated"):
        patch.setattr(devices, "is_accelerator", lambda _: True)
        batch = cj.carve_lasso_batch(X, (times, events), seed=range(24), **options)
    with pytest.warns(cj.CarvingWarning, match="separated"):
        assert_matches_analyses(
            batch,
            lambda index: cj.carve_lasso(
                X[index], (times[:, index], events[:, index]), seed=index, **options
            ),
        )


def test_survival_responses_may_be_named_columns():
    X, Y = draw_responses()
    predictors = pd.DataFrame(X[:, :4]).add_prefix("x")
    outcomes = {"t0": np.exp(Y[:, 0]), "t1": np.exp(Y[:, 1]), "e0": X[:, 20] < 1, "e1": X[:, 21] < 1}
    batch = cj.carve_lasso_batch(predictors.assign(**outcomes), (["t0", "t1"], ["e0", "e1"]), family="cox")
    assert "t1" in batch and "e1" not in batch
    assert_matches_analyses(
        batch,
        lambda name: cj.carve_lasso(predictors, (outcomes[name], outcomes[f"e{name[1]}"]), family="cox"),
    )


def test_many_splits_of_one_response():
    X, Y = draw_responses()
    pilots = np.random.default_rng(0).random((ROW_COUNT, 6)) < 0.7
    batch = cj.carve_lasso_batch(X, Y[:, 0] > 0, pilots, family="binomial")
    assert_matches_analyses(
        batch,
        lambda index: cj.carve_lasso(X, Y[:, 0] > 0, pilots[:, index], family="binomial"),
        exponentiate=True,
    )


def test_later_changes_to_the_inputs_cannot_give_a_wrong_result(monkeypatch):
    X, Y = draw_responses()
    expected, copied = repr(cj.carve_lasso(X, Y[:, 1])), cj.carve_lasso_batch(X, Y[:, :2])
    monkeypatch.setattr("carvejax.data.batch._MAX_COPY_BYTES", 0)
    referenced = cj.carve_lasso_batch(X, Y[:, :2])
    Y[:, 1] = Y[:, 2]
    assert repr(copied[1]) == expected
    with pytest.raises(cj.InputError, match="has changed since"):
        referenced[1]


def test_batch_that_selects_nothing_has_an_empty_table():
    X, Y = draw_responses()
    batch = cj.carve_lasso_batch(X, Y[:, :3], penalty=50.0)
    assert batch.summary().empty and len(batch) == 3 and "0 selected" in repr(batch)


TWO_DEVICES = """
import jax, numpy as np
jax.config.update("jax_num_cpu_devices", 2)
import carvejax as cj
from carvejax.api.batch_runner import BatchRunner

run_compiled, device_ids = BatchRunner._run_compiled, set()
BatchRunner._run_compiled = lambda *arguments: (device_ids.add(arguments[-1].id), run_compiled(*arguments))[1]
rng = np.random.default_rng(0)
X = rng.normal(size=(60, 8))
Y = X[:, :1] + rng.normal(size=(60, 40))
table = cj.carve_lasso_batch(X, Y, screen=2, progress=True).summary()
assert device_ids == {0, 1}
for index in range(40):
    expected = cj.carve_lasso(X, Y[:, index], screen=2).summary()
    np.testing.assert_allclose(table.loc[index], expected, rtol=1e-6)
"""


def test_batch_uses_every_local_device_and_shows_progress():
    environment = os.environ | {"JAX_PLATFORMS": "cpu"}
    process = subprocess.run(
        [sys.executable, "-c", TWO_DEVICES],
        cwd=Path(__file__).parents[2],
        env=environment,
        capture_output=True,
        text=True,
    )
    assert process.returncode == 0, process.stderr
    assert "/40" in process.stderr


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            {"Y": np.ones((RESPONSE_COUNT, ROW_COUNT))},
            r"Y must have shape \(100,\) or \(100, response_count\)",
        ),
        ({"Y": np.ones((ROW_COUNT, 0))}, "Y has no columns"),
        ({"Y": pd.DataFrame(np.ones((ROW_COUNT, 2)), columns=["a", "a"])}, "several responses called 'a'"),
        ({"X": np.ones((3, ROW_COUNT, 2))}, "Y is for 30 responses, but X is for 3"),
        ({"X": np.full((ROW_COUNT, 2), np.nan)}, "Missing values"),
        ({"seed": [1, 2]}, "seed is for 2 responses"),
        ({"seed": -1}, "seed must be"),
        ({"family": "cox"}, r"tuple \(times, events\)"),
        ({"penalty": "aic"}, "penalty must be"),
        ({"penalti": 1.0}, "penalti is not an option"),
        ({"X": [pd.DataFrame({"site": list(levels) * 50}) for levels in ("ab", "bc")]}, "the same levels"),
    ],
)
def test_errors_that_all_responses_share_are_raised(change, message):
    X, Y = draw_responses()
    with pytest.raises(cj.InputError, match=message):
        cj.carve_lasso_batch(**{"X": X, "Y": Y} | change)


def test_riboflavin_genes_regressed_on_the_others(shared_data):
    genes = pd.read_csv(shared_data / "riboflavin.csv.gz", index_col=0).drop(columns="y")
    Y, X = genes.iloc[:, :40], genes.iloc[:, 500:]
    batch = cj.carve_lasso_batch(X, Y)
    assert not batch.failures
    assert_matches_analyses(batch, lambda name: cj.carve_lasso(X, Y[name]))
