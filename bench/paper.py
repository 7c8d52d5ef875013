"""Regenerate the paper's tables and figures, in docs/paper.md and docs/images."""

import argparse
import re
import shutil
import time
from pathlib import Path

import matplotlib
import numpy as np
import pandas as pd
lazy import matplotlib.pyplot as plt

from bench.measure import format_markdown_table
from bench.study_decay import compute_decay_table
from bench.study_published import get_published_cells
from carvejax import simulate

DOCS_DIRECTORY = Path(__file__).parents[1] / "docs"
TCGA_TABLES = {
    "glioblastoma": ("tcga_gbm.csv.gz", ["sample", "status"]),
    "glioma": ("tcga_glioma_integ.csv.gz", ["patient", "censored"]),
}


def run_tables(replicates=None, seed=0):
    """Return every table's rows, with a `table` and a `recipe` column."""
    runs = [*((number, "robust") for number in range(1, 7)), (3, "paper"), (6, "paper")]
    frames = [
        simulate.paper_table(number, replicates, seed, recipe=recipe).assign(table=number, recipe=recipe)
        for number, recipe in runs
    ]
    return pd.concat(frames, ignore_index=True)


def format_comparison(cells, number):
    """Format a table's cells as coverage / length, with the paper's in brackets."""
    rows = [["snr" if number in (3, 6) else "mu", "method", *simulate.ERRORS]]
    variants = [("carve", "robust", "carve"), ("split", "robust", "split")]
    if number in (3, 6):
        variants.insert(1, ("carve", "paper", "carve, paper's recipe"))
    for setting_index, (setting, group) in enumerate(cells[cells.table == number].groupby("setting")):
        for method, recipe, label in variants:
            measured = group[(group.method == method) & (group.recipe == recipe)].itertuples()
            published = get_published_cells(number, method)[5 * setting_index : 5 * setting_index + 5]
            texts = [
                f"{100 * cell.coverage:.1f} / {cell.length:.3f} ({100 * coverage:.1f} / {length:.2f})"
                for cell, (coverage, length) in zip(measured, published, strict=True)
            ]
            rows.append([f"{setting:g}", label, *texts])
    return format_markdown_table(rows)


def format_overview(cells):
    rows = [
        [
            "Table",
            "Carved coverage",
            "Naive coverage",
            "Carved / split length",
            "Least P(selection)",
            "Failed",
        ]
    ]
    for (recipe, number), group in cells.groupby(["recipe", "table"], sort=False):
        carve, split, naive = (group[group.method == method] for method in ("carve", "split", "naive"))
        ranges = carve.coverage, naive.coverage, carve.length.to_numpy() / split.length.to_numpy()
        rows.append(
            [
                f"{number}, paper's recipe" if recipe == "paper" else number,
                *(f"{values.min():.3f} to {values.max():.3f}" for values in ranges),
                f"{carve.selection_probability.min():.2g}",
                carve.failed.sum() + carve.over_capacity.sum(),
            ]
        )
    return format_markdown_table(rows)


def draw_figure_1(image_directory, replicates=None, seed=0):
    table, figure = simulate.paper_figure(1, replicates=replicates or 10_000, seed=seed)
    figure.savefig(image_directory / "paper_figure_1.png", dpi=80)
    rows = [["n", *table.errors.unique(), "Least P(selection)"]]
    for n, group in table[table.method == "carve"].groupby("setting"):
        rows.append(
            [
                n,
                *(f"{distance:.3f}" for distance in group.ks_distance),
                f"{group.selection_probability.min():.1g}",
            ]
        )
    return format_markdown_table(rows)


def draw_figure_2(image_directory, data_directory, splits=100, seed=0):
    figure, panels = plt.subplots(1, len(TCGA_TABLES), figsize=(9.6, 3.4), layout="constrained")
    rows = [
        [
            "Table",
            "Pilot share",
            "Empty, failed splits",
            "Intervals",
            "Median carved length",
            "Median split length",
        ]
    ]
    for panel, (name, (file, metadata_columns)) in zip(panels, TCGA_TABLES.items(), strict=True):
        frame = pd.read_csv(data_directory / file).query("time_days > 0")
        X, y = (
            frame.drop(columns=["time_days", *metadata_columns]).to_numpy(float),
            np.log(frame["time_days"].to_numpy()),
        )
        column_sd = X.std(0)
        lengths = simulate.split_lengths(
            X / np.where(column_sd > 0, column_sd, 1), y, splits=splits, level=0.9, seed=seed
        )
        simulate.plot_split_lengths(lengths, panel).set_title(f"TCGA {name}, {len(X)} by {X.shape[1]}")
        for fraction, group in lengths.groupby("pilot"):
            carve, split = (group.length[group.method == method] for method in ("carve", "split"))
            counts = ", ".join(str((group.method == outcome).sum()) for outcome in ("empty", "failed"))
            medians = (f"{values.median():.2f}" if len(values) else "-" for values in (carve, split))
            rows.append([name, fraction, counts, len(carve), *medians])
    figure.savefig(image_directory / "paper_figure_2.png", dpi=80)
    return format_markdown_table(rows)


def format_proposition_4():
    rows = [
        [f"{a:g}", *(f"{value:.3f}" for value in values)] for a, *values in compute_decay_table().to_numpy()
    ]
    return format_markdown_table([["a", "log probability", "log of the product", "its limit"], *rows])


def regenerate_page(output_directory=DOCS_DIRECTORY, data_directory=None, replicates=None, seed=0):
    """Write the page and its images. Return the tables' cells and the seconds taken."""
    start = time.perf_counter()
    image_directory, page = output_directory / "images", output_directory / "paper.md"
    image_directory.mkdir(parents=True, exist_ok=True)
    if not page.exists():
        shutil.copy(DOCS_DIRECTORY / page.name, page)
    cells = run_tables(replicates, seed)
    blocks = {f"table {number}": format_comparison(cells, number) for number in range(1, 7)}
    blocks |= {
        "overview": format_overview(cells),
        "figure 1": draw_figure_1(image_directory, replicates, seed),
    }
    blocks["proposition 4"] = format_proposition_4()
    if data_directory is not None:
        blocks["figure 2"] = draw_figure_2(image_directory, data_directory, seed=seed)
    text = page.read_text()
    for name, block in blocks.items():
        text = re.sub(
            f"(<!-- {name} -->\n).*?(<!-- end -->)", f"\\1\n{block}\n\n\\2", text, count=1, flags=re.S
        )
    page.write_text(text)
    return cells, time.perf_counter() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="the directory of the two TCGA tables, for Figure 2")
    parser.add_argument(
        "--out", type=Path, default=DOCS_DIRECTORY, help="the directory to write into (default: docs)"
    )
    parser.add_argument("--csv", type=Path, help="also write every cell, with all its columns, here")
    parser.add_argument(
        "--replicates", type=int, help="replicates per cell (default: 10,000; 2,000 in Tables 3 and 6)"
    )
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    missing_files = [
        file for file, _ in TCGA_TABLES.values() if args.data and not (args.data / file).is_file()
    ]
    if missing_files:
        parser.error(f"{args.data} has no {missing_files[0]}")
    matplotlib.use("Agg")
    cells, seconds = regenerate_page(args.out, args.data, args.replicates, args.seed)
    if args.csv:
        cells.to_csv(args.csv, index=False)
    note = "" if args.data else " Figure 2 was left as it is, since it needs --data."
    print(f"{format_overview(cells)}\n\nWrote {args.out / 'paper.md'} in {seconds:.0f} s.{note}")


if __name__ == "__main__":
    main()
