"""`plan`, which recommends the fraction of a sample to use as the pilot."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
lazy import pandas as pd

from carvejax.data import validation
from carvejax.data.stage_tables import describe_stage_rules, validate_stage_rules
from carvejax.data.validation import validate_finite_vector, validate_integer
from carvejax.errors import InputError, Parameter
from carvejax.selectors.rule import Rule
from carvejax.selectors.threshold import DEFAULT_RULE, Threshold
from carvejax.selectors.top_k import TopK
from carvejax.simulate.design import Design
from carvejax.simulate.means import TwoStage
from carvejax.simulate.plots import METHOD_COLOURS, prepare_axes
from carvejax.simulate.stages import MultiStage
from carvejax.simulate.studies import study
from carvejax.simulate.validation import compute_pilot_row_count

MAX_CANDIDATES = 100_000
_DEFAULT_PILOT_FRACTIONS = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9)
_MIN_RELATIVE_POWER = 0.99
"""Powers this close to the maximum count as tied. At the default 20,000 replicates, the relative Monte Carlo
error of a probability of 1/2 is 0.7%."""


class Plan(NamedTuple):
    """`table` has a row for each pilot fraction, and `pilot` is the recommended fraction."""

    table: pd.DataFrame
    pilot: float

    def __repr__(self) -> str:
        recommended = self.table[self.table["pilot"] == self.pilot].iloc[0]
        return (
            f"{self.table.to_string(index=False, float_format='{:.3g}'.format)}\n\n"
            f"Recommended pilot share: {self.pilot:g} ({recommended['pilot_rows']:,.0f} rows). The effect is "
            f"then selected, and its interval excludes 0, with probability {recommended['power']:.3g}."
        )

    def plot(self, axes: Any = None) -> Any:
        """Plot selection probability, power and length against the pilot fraction, on three axes."""
        axes = prepare_axes(axes, 3.0, 9.6, 3)
        for ax, column in zip(axes, ("selection_probability", "power", "length"), strict=True):
            for method, method_column in (("carve", column), ("split", f"split_{column}")):
                if method_column in self.table:
                    ax.plot(
                        self.table["pilot"],
                        self.table[method_column],
                        "o-",
                        markersize=3,
                        color=METHOD_COLOURS[method],
                        label=method,
                    )
            ax.axvline(self.pilot, color="black", linewidth=0.6)
            ax.set(xlabel="pilot share", ylabel=column.replace("_", " "))
        axes[-1].legend(frameon=False)
        return axes


def _recommend_pilot_fraction(table: pd.DataFrame) -> float:
    """Return the fraction with the shortest intervals among those tied for the maximum power."""
    tied_rows = table[table["power"] >= _MIN_RELATIVE_POWER * table["power"].max()]
    return float(tied_rows["pilot"][tied_rows["length"].idxmin()])


def plan(
    n: int,
    effect: ArrayLike,
    rule: Rule | Sequence[Rule | Sequence[Rule]] = DEFAULT_RULE,
    *,
    sigma: float = 1.0,
    candidates: int | None = None,
    two_sample: bool = False,
    stage_correlation: float = 0.0,
    pilots: ArrayLike = _DEFAULT_PILOT_FRACTIONS,
    level: float = 0.95,
    replicates: int = 20_000,
    seed: int = 0,
    progress: bool | None = None,
) -> Plan:
    """Compare pilot fractions for one assumed effect with normal estimates, and recommend one.

    Parameters
    ----------
    n : int
        Rows for each effect, both stages together; in each sample if `two_sample`.
    effect : float or array
        The assumed mean, or difference in means. Of several, the first is planned for and the others
        compete with it.
    rule : Threshold, TopK, BH or another Rule
        Or the `rules` of `carve_stages`, whose selecting stages then share the pilot's rows equally.
    sigma : float
        The standard deviation of an observation.
    candidates : int, optional
        The number of effects that the rule selects among. Those that `effect` omits are 0.
    stage_correlation : float
        The correlation between two stages that share data, such as their controls.
    pilots : array
        The pilot fractions to compare. 1 is a single stage, with the rule's default interval.
    level, replicates, seed, progress
        As in `study`.

    Returns
    -------
    Plan
        In its table, `power` is the probability that the effect is selected and its interval excludes 0;
        `power_if_selected` and `length` are given selection. The recommended `pilot` has the shortest
        intervals among the fractions whose power is within 1% of the maximum.
    """
    n, effects = validate_integer("n", n, 4), validate_finite_vector("effect", effect)
    candidate_count = validate_integer(
        "candidates", len(effects) if candidates is None else candidates, len(effects), MAX_CANDIDATES
    )
    if effects[0] == 0:
        raise InputError(Parameter("effect"), " must have a nonzero first element to compute power; got 0.")
    stage_rules = validate_stage_rules(rule, len(rule) + 1 if isinstance(rule, Sequence) else 2, "rule")
    all_rules = [look_rule for look in stage_rules for look_rule in look]
    if all(isinstance(rule, TopK) and candidate_count <= rule.k for rule in all_rules):
        raise InputError(
            Parameter("candidates"),
            f" must be above {min(getattr(rule, 'k', 0) for rule in all_rules)}, or "
            f"{describe_stage_rules(stage_rules)} selects every effect; got {candidate_count}.",
        )
    # A threshold selects each effect independently of the others.
    is_separable = all(type(rule) is Threshold for rule in all_rules)
    effects = effects[:1] if is_separable else np.pad(effects, (0, candidate_count - len(effects)))
    if stage_correlation and (len(all_rules) > 1 or isinstance(stage_correlation, str)):
        raise InputError(
            Parameter("stage_correlation"),
            " must be a number, for two stages and one rule. Omit it for stages that divide the rows.",
        )
    if len(all_rules) > 1 and (validate_finite_vector("pilots", pilots) == 1).any():
        raise InputError(Parameter("pilots"), " has 1, which is one stage and needs one rule. Remove it.")
    row_sd = validation.validate_positive_number("sigma", sigma) * np.sqrt(1 + bool(two_sample))
    pilot_row_counts = {
        fraction: compute_pilot_row_count(n, fraction, allows_all_rows=True)
        for fraction in np.unique(validate_finite_vector("pilots", pilots)).tolist()
    }

    def build_design(row_count: int) -> Design:
        pilot_se = row_sd / np.sqrt(row_count / len(stage_rules))
        if row_count == n:
            return TwoStage(effects, pilot_se, None, all_rules[0], target=0)
        fresh_se = row_sd / np.sqrt(n - row_count)
        if len(all_rules) == 1:
            return TwoStage(
                effects, pilot_se, fresh_se, all_rules[0], stage_correlation=stage_correlation, target=0
            )
        return MultiStage(effects, [*[pilot_se] * len(stage_rules), fresh_se], stage_rules, target=0)

    designs = {fraction: build_design(row_count) for fraction, row_count in pilot_row_counts.items()}
    metrics = study(designs, replicates, level=level, seed=seed, progress=progress)
    carve, split = (metrics[metrics["method"] == method].reset_index() for method in ("carve", "split"))
    selection_probability = carve["selection_probability"]
    table = pd.DataFrame(
        {
            "pilot": list(pilot_row_counts),
            "pilot_rows": list(pilot_row_counts.values()),
            "selection_probability": selection_probability,
            "power": selection_probability * carve["power"],
            "power_se": np.hypot(
                selection_probability * carve["power_se"], carve["power"] * carve["selection_probability_se"]
            ),
            "power_if_selected": carve["power"],
            "length": carve["length"],
            "split_power": selection_probability * split["power"],
            "split_length": split["length"],
        }
    )
    return Plan(table, _recommend_pilot_fraction(table))
