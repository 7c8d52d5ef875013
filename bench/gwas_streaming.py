"""Time and memory of `carve_gwas` on two large files, against DuckDB's time to scan them.

    python bench/gwas_streaming.py --rows 10000000

Every measurement is the best of several interleaved processes, with a warm page cache and compiled code.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import duckdb
import numpy as np

# The p-value is a closed-form approximation of the normal tail, because DuckDB has no error function.
WRITE_SQL = """COPY (
    SELECT 1 + i % 22 AS chromosome, 1000 + 13 * i AS base_pair_location,
        ['A', 'C', 'G', 'T'][1 + i % 4] AS effect_allele, ['C', 'T', 'A', 'G'][1 + i % 4] AS other_allele,
        round(0.01 * z, 7) AS beta,
        round(0.01 + random() / 1e4, 7) AS standard_error, round(random(), 4) AS effect_allele_frequency,
        printf('%.2e', least(0.7979 * exp(-z * z / 2) / (0.661 * abs(z) + 0.339 * sqrt(z * z + 5.51)), 1))
            AS p_value, 'rs' || i AS rsid, concat_ws('_', chromosome, base_pair_location,
        other_allele, effect_allele) AS variant_id
    FROM (SELECT i, $null_sd * sqrt(-2 * ln(random())) * cos(2 * pi() * random()) + 6 * (i % 5000 = 0)::INT
        AS z FROM range($rows) AS numbers(i))) TO $path (DELIMITER '\t')"""
BIM_SQL = """COPY (SELECT chromosome, rsid, 0, base_pair_location, effect_allele, other_allele
    FROM read_csv($source)) TO $path (DELIMITER '\t', HEADER false)"""
PANEL_SIZE = 200
# Each prints the wall and CPU seconds spent after its imports, and for the analysis after a first small call.
SCAN_SCRIPT = """
import sys, time, duckdb
duckdb.execute("SET enable_progress_bar = false")
start_time, start_cpu = time.perf_counter(), time.process_time()
for path in sys.argv[1:3]:
    duckdb.execute("SELECT count({columns}) FROM read_csv(?)", [path]).fetchall()
print(time.perf_counter() - start_time, time.process_time() - start_cpu)"""
CARVE_SCRIPT = """
import sys, time, carvejax as cj
cj.carve_gwas(*sys.argv[3:5], cj.TopK(1500)).summary()
start_time, start_cpu = time.perf_counter(), time.process_time()
cj.carve_gwas(*sys.argv[1:3], {options}).summary()
print(time.perf_counter() - start_time, time.process_time() - start_cpu)"""


def measure_process(arguments):
    """Return the wall and CPU seconds that a script prints, or else the process's, and peak megabytes."""
    start_time = time.perf_counter()
    process = subprocess.Popen([sys.executable, *arguments], stdout=subprocess.PIPE, text=True)
    output = process.stdout.read()
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"failed: {arguments}")
    seconds = time.perf_counter() - start_time, usage.ru_utime + usage.ru_stime
    return *(map(float, output.split()) if arguments[0] == "-c" else seconds), usage.ru_maxrss / 1024


def write_panel(prefix, source, variant_count):
    """Write a panel of every variant in `source`, with independent genotypes."""
    duckdb.execute(BIM_SQL, {"source": source, "path": f"{prefix}.bim"})
    Path(f"{prefix}.fam").write_text("".join(f"{index} {index} 0 0 0 -9\n" for index in range(PANEL_SIZE)))
    rng = np.random.default_rng(0)
    with Path(f"{prefix}.bed").open("wb") as stream:
        stream.write(b"\x6c\x1b\x01")
        for _ in range(PANEL_SIZE // 4):
            stream.write(rng.bytes(variant_count))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--null-sd", type=float, default=1.0, help="of the null z-scores")
    parser.add_argument("--gzip", action="store_true")
    parser.add_argument("--all-rules", action="store_true", help="also BH and top-K")
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary_directory:
        paths = [str(Path(temporary_directory, f"{name}.tsv" + ".gz" * args.gzip)) for name in "abcd"]
        for path, row_count in zip(paths, [args.rows, args.rows, 5000, 5000], strict=True):
            duckdb.execute(WRITE_SQL, {"rows": row_count, "path": path, "null_sd": args.null_sd})
        panel = str(Path(temporary_directory, "panel"))
        write_panel(panel, paths[0], args.rows)
        settings = {"threshold": "", "distance": "clump_kb=500", "panel": f"genotypes={panel!r}"}
        settings |= {"BH": "cj.BH(0.05)", "top-K": "cj.TopK(1000)"} if args.all_rules else {}
        command = ["-m", "carvejax", "gwas", "--discovery", paths[0], "--replication", paths[1]]
        jobs = {
            "DuckDB, every column": ["-c", SCAN_SCRIPT.format(columns="COLUMNS(*)"), *paths],
            **{
                f"carve_gwas, {name}": ["-c", CARVE_SCRIPT.format(options=options), *paths]
                for name, options in settings.items()
            },
            "the command, distance, start to exit": [*command, "--clump-kb", "500"],
        }
        rounds = [[measure_process(arguments) for arguments in jobs.values()] for _ in range(args.rounds)]
    best = [min(runs) for runs in zip(*rounds, strict=True)]
    for name, (seconds, cpu_seconds, megabytes) in zip(jobs, best, strict=True):
        wall = f"{seconds:7.2f} s{seconds / best[0][0]:6.2f}x"
        cpu = f"{cpu_seconds:7.2f} CPU s{cpu_seconds / best[0][1]:6.2f}x"
        print(f"{name:45}{wall}{cpu}{megabytes:7.0f} MB")


if __name__ == "__main__":
    main()
