"""From a selected regression model to a Result, for its coefficients or for contrasts of them."""

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np

from carvejax.events.methods import Method
from carvejax.laws.lattice import LatticeLaw
from carvejax.numerics.devices import get_host_device, use_device
from carvejax.numerics.status import Status
from carvejax.orthant.ep import EP
from carvejax.pipeline.baselines import UnadjustedFit, fit_naive, fit_split
from carvejax.pipeline.regression import SelectedModel, Targets
from carvejax.results.inference import LawBuilder, Wald
from carvejax.results.metadata import select_contrast_details
from carvejax.results.padded_dispatch import build_padded_law, dispatch_padded_law, take_targets
from carvejax.results.result import Result

_MAX_LISTED_NAMES = 20


def format_names(names: Sequence[Any]) -> str:
    omitted_count = len(names) - _MAX_LISTED_NAMES
    return ", ".join(map(str, names[:_MAX_LISTED_NAMES])) + (
        f" and {omitted_count} more" if omitted_count > 0 else ""
    )


def describe_unbounded_intervals(names: np.ndarray, naive_se: np.ndarray, split_se: np.ndarray) -> list[str]:
    """Return notes on the targets that the fresh rows, and then all the rows, cannot estimate."""
    notes, is_estimable = [], np.isfinite(naive_se)
    if without_split := names[is_estimable & ~np.isfinite(split_se)].tolist():
        notes.append(
            f"The fresh rows alone cannot estimate {format_names(without_split)}, so splitting gives no "
            "bounds there."
        )
    if not is_estimable.all():
        notes.append(
            f"{format_names(names[~is_estimable].tolist())} cannot be estimated: the outcomes are separated "
            "(perfectly predicted) along it, so the likelihood has no maximum. Merge rare levels, "
            "drop it, or select fewer columns."
        )
    return notes


def has_split_fallback(method: Method) -> bool:
    """Return whether a table that fails gives the split interval. A method that the caller tuned raises."""
    return method == EP()


def describe_split_fallback(names: Sequence[Any], is_line_search: bool) -> str:
    if is_line_search:
        return (
            f"The split interval is reported for {format_names(names)}: the selection cannot be repeated on "
            "a slightly different pilot."
        )
    return (
        f"The selection event is numerically singular for {format_names(names)}, so the split interval is "
        "reported. The model has many terms for its rows; a higher penalty avoids this."
    )


class ResultBuilder:
    def __init__(self, model: SelectedModel, method: Method) -> None:
        self.model, self._method, self.naive_fit = model, method, fit_naive(model)

    @cached_property
    def split_fit(self) -> UnadjustedFit:
        return fit_split(self.model, self.naive_fit)

    def _dispatch_law(self, targets: Targets, mask: np.ndarray) -> tuple[LawBuilder | None, Callable, Any]:
        """Start the masked targets' law. Return its builder, a function that waits for it, and the df."""
        if not mask.any():
            return None, lambda: None, np.inf
        with use_device(get_host_device()):
            event, df = self.model.build_event(Targets(*(field[mask] for field in targets)))
        fetch_law = dispatch_padded_law(event, self._method, np.zeros(len(event.se)))
        return partial(build_padded_law, event, self._method), fetch_law, df

    def build_result(
        self, weights: np.ndarray, names: np.ndarray, selected: np.ndarray | None = None, **metadata: Any
    ) -> Result:
        """Return the result for the rows of `weights`. `selected` is None for contrasts."""
        targets = self.model.build_targets(weights)
        naive = Wald(*self.naive_fit.compute_wald_statistics(targets))
        is_estimable = np.isfinite(naive.se)
        build_law, fetch_law, df = self._dispatch_law(targets, is_estimable)
        # The table is built on another core meanwhile.
        with use_device(get_host_device()):
            split = Wald(*self.split_fit.compute_wald_statistics(targets))
        law, is_carved = fetch_law(), is_estimable.copy()
        notes = describe_unbounded_intervals(names, naive.se, split.se)
        if law is not None and has_split_fallback(self._method) and np.any(law.status):
            is_carved[is_estimable] = law.status == Status.OK
            is_line_search, is_ok = isinstance(law, LatticeLaw), law.status == Status.OK
            notes.insert(
                0, describe_split_fallback(names[is_estimable & ~is_carved].tolist(), is_line_search)
            )
            if is_line_search:
                law, df = take_targets((law, df), is_ok)
            else:
                build_law, fetch_law, df = self._dispatch_law(targets, is_carved)
                law = fetch_law()
        metadata["notes"] = [*metadata.get("notes", []), *notes]
        if selected is None:
            selected = np.arange(len(names))
        else:
            metadata["contrasts"] = partial(
                self.build_result,
                title="Carved contrasts",
                details=select_contrast_details(metadata["details"]),
                ratio=metadata["ratio"],
                event_label=metadata["event_label"],
            )
        return Result(
            build_law, selected, names, naive, split, df=df, first_law=law, carved_mask=is_carved, **metadata
        )
