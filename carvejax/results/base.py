"""The interface that the results of all analyses share."""

from abc import ABC, abstractmethod
from typing import Any

lazy import pandas as pd

from carvejax.results.display import Display


class BaseResult(ABC):
    """A result with a summary table, a plot and a printed form."""

    @abstractmethod
    def summary(self, level: float = 0.95) -> pd.DataFrame:
        """Return a table with one row for each selected effect."""

    @abstractmethod
    def plot(self, level: float = 0.95) -> Any:
        """Draw the intervals, and return the matplotlib axes."""

    @abstractmethod
    def _build_display(self, summary: pd.DataFrame, level: float, table_source: str) -> Display:
        """Return what `describe` and a notebook show."""

    def describe(
        self,
        level: float = 0.95,
        summary: pd.DataFrame | None = None,
        table_source: str = "summary()",
        **options: Any,
    ) -> str:
        """Return the printed form of `summary`, which is `self.summary(level, **options)` by default.

        A long table is truncated, with a line that refers to `table_source` for the other rows.
        """
        summary = self.summary(level, **options) if summary is None else summary
        return self._build_display(summary, summary.attrs.get("level", level), table_source).format_text()

    def __repr__(self) -> str:
        return self.describe()

    def _repr_html_(self) -> str:
        return self._build_display(self.summary(0.95), 0.95, "summary()").format_html()
