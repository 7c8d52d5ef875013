"""What is shown of a result, as text or as HTML."""

from collections.abc import Sequence
from html import escape
from typing import NamedTuple

lazy import pandas as pd


def _format_element(tag: str, text: object, style: str = "") -> str:
    return f"<{tag}{f' style="{style}"' if style else ''}>{escape(str(text))}</{tag}>"


def _format_html_table(table: pd.DataFrame) -> str:
    headings = [*[""] * table.index.nlevels, *table.columns]
    rows = [
        [_format_element("th", label, "text-align: left") for label in labels]
        + [_format_element("td", cell, "text-align: right; white-space: nowrap") for cell in cells]
        for labels, cells in zip(table.index.to_frame().to_numpy(), table.to_numpy(), strict=True)
    ]
    header = "".join(_format_element("th", heading) for heading in headings)
    body = "\n".join(f"<tr>{''.join(cells)}</tr>" for cells in rows)
    return f"<table>\n<thead><tr>{header}</tr></thead>\n<tbody>\n{body}\n</tbody>\n</table>"


class Display(NamedTuple):
    title: str
    settings: Sequence[str]
    table: pd.DataFrame | None
    """The cells as text."""
    footer: Sequence[str]
    warning: str | None = None

    def format_text(self) -> str:
        warning = [f"WARNING: {self.warning}", ""] if self.warning else []
        table = [] if self.table is None else [self.table.to_string(index_names=False)]
        return "\n".join([*warning, self.title, *self.settings, *table, *self.footer])

    def format_html(self) -> str:
        """Every name and note is escaped, and the classes stop MathJax from reading dollar signs."""
        warning = [_format_element("div", f"Warning: {self.warning}", "color: #D55E00; font-weight: bold")]
        settings, footer = (
            [_format_element("div", line, "font-size: 90%") for line in lines if line]
            for lines in (self.settings, self.footer)
        )
        table = [] if self.table is None else [_format_html_table(self.table)]
        parts = [
            *(warning if self.warning else []),
            _format_element("strong", self.title),
            *settings,
            *table,
            *footer,
        ]
        return "\n".join(['<div class="tex2jax_ignore mathjax_ignore">', *parts, "</div>"])
