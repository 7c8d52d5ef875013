"""`carve_selection` beside lassoinf and sicore. Each `measure_` function yields the rows of one table."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

import carvejax as cj
from bench import workloads
from bench.measure import time_call
from bench.peers import select_forward

_SELECTED_COUNT = 10
_BUILT_IN_SELECTORS = {
    "Stepwise(steps=10)": cj.Stepwise(steps=_SELECTED_COUNT),
    'Stepwise(criterion="bic")': cj.Stepwise(criterion="bic"),
    'Stepwise("backward", "bic")': cj.Stepwise("backward", "bic"),
    "Stepwise()": cj.Stepwise(),
    "GroupLasso()": cj.GroupLasso(),
    "GroupLasso(groups=pairs)": cj.GroupLasso(groups=np.arange(100) // 2),
}


def _summarize_selection(*arguments, **options):
    return cj.carve_selection(*arguments, **options).summary(0.9)


def measure_built_in_selectors(rng, worker, round_count=7):
    """Warm, from arrays to the table, at n = 500 and p = 100, beside lassoinf with 10 selected: medians."""
    for family in ("gaussian", "binomial"):
        times, counts = ({name: [] for name in ("peer", *_BUILT_IN_SELECTORS)} for _ in range(2))
        for _ in range(round_count + 1):
            X, y = workloads.draw_regression(rng, 500, 100, _SELECTED_COUNT, family)
            pilot = np.arange(500) < 250
            select = partial(cj.carve_lasso, X, y, pilot, family=family, intercept=False, standardize=False)
            penalty = workloads.find_penalty(_SELECTED_COUNT, select)
            times["peer"].append(worker.time_call("lassoinf", X, y, pilot, penalty, family=family)[0])
            for name, selector in _BUILT_IN_SELECTORS.items():
                seconds, table = time_call(_summarize_selection, X, y, selector, family=family)
                times[name].append(seconds)
                counts[name].append(len(table))
        medians = {name: 1e3 * np.median(values[1:]) for name, values in times.items()}
        for name in _BUILT_IN_SELECTORS:
            yield {
                "Family": family,
                "Selector": f"`{name}`",
                "Selected": int(np.median(counts[name])),
                "carvejax, ms": medians[name],
                "lassoinf, ms": medians["peer"],
                "Ratio": medians["peer"] / medians[name],
            }


@jax.jit
def _select_forward_in_jax(X, y):
    gram = X.T @ X

    def add_column(state, index):
        scores, squares, loadings = state
        best = (scores**2 / squares).argmax()
        loading = (gram[best] - loadings[:, best] @ loadings) / jnp.sqrt(squares[best])
        scores = scores - loading * scores[best] / jnp.sqrt(squares[best])
        return (scores, (squares - loading**2).at[best].set(jnp.inf), loadings.at[index].set(loading)), best

    start = y @ X, gram.diagonal(), jnp.zeros((_SELECTED_COUNT, len(gram)))
    return jax.lax.scan(add_column, start, jnp.arange(_SELECTED_COUNT))[1]


def measure_user_selectors(rng, worker, round_count=3):
    """Ten steps of forward stepwise at n = 500 and p = 100, warm, beside sicore on the same code: medians."""
    call_count = 0

    def select_in_numpy(X, y):
        nonlocal call_count
        call_count += 1
        return select_forward(X, y, _SELECTED_COUNT)[0]

    selectors = {
        "NumPy function": select_in_numpy,
        "JAX function": _select_forward_in_jax,
        "`Stepwise`": cj.Stepwise(steps=_SELECTED_COUNT),
    }
    times, peer_call_counts = {name: [] for name in ("sicore", *selectors)}, []
    for _ in range(round_count):
        X, y = workloads.draw_regression(rng, 500, 100, _SELECTED_COUNT)
        seconds, (_, calls) = worker.time_call("sicore", X, y, rng.normal(size=500) / 3**0.5, _SELECTED_COUNT)
        times["sicore"].append(seconds)
        peer_call_counts.append(calls)
        for name, selector in selectors.items():
            run = partial(time_call, _summarize_selection, X, y, selector, intercept=False, workers=1)
            times[name].append([run(), run()][1][0])
    target_count = round_count * _SELECTED_COUNT
    calls = {"sicore": sum(peer_call_counts) / target_count, "NumPy function": call_count / 2 / target_count}
    for name, values in times.items():
        yield {
            "Selector": name,
            "ms": 1e3 * np.median(values),
            "Calls a target": calls.get(name, ""),
            "Ratio": np.median(times["sicore"]) / np.median(values),
        }
