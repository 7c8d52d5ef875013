"""Time everything that users call, on inputs drawn afresh, beside the peers. It uses a GPU if JAX has one."""

import argparse
import os
import secrets
import warnings
from contextlib import closing
from pathlib import Path

import numpy as np

# Child processes need the GPU's memory too.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

import jax

from bench import (
    against_peers,
    batches,
    floors,
    one_stage_speed,
    responses,
    selection_speed,
    study_speed,
    sweep,
)
from bench.measure import print_table
from bench.peer_worker import PeerWorker

# Each part's function, and the names of its arguments after the random generator.
PARTS = {
    "lasso": (against_peers.measure_lasso, "worker"),
    "selectors": (selection_speed.measure_built_in_selectors, "worker"),
    "user-selectors": (selection_speed.measure_user_selectors, "worker"),
    "two-stage": (against_peers.measure_two_stage, "worker"),
    "one-stage": (one_stage_speed.measure_one_stage,),
    "batches": (batches.measure_batches,),
    "responses": (responses.measure_responses, "data", "only"),
    "start-up": (against_peers.measure_start_up, "worker"),
    "wide": (against_peers.measure_wide_data,),
    "summaries": (against_peers.measure_summaries,),
    "lasso-study": (study_speed.measure_lasso_study, "worker"),
    "cores": (study_speed.measure_core_scaling,),
    "long-studies": (study_speed.measure_long_studies,),
    "compiles": (sweep.measure_compilations,),
    "floors": (floors.measure_floors,),
    "calls": (sweep.measure_calls, "only"),
    "commands": (sweep.measure_commands, "only"),
}


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of {', '.join(PARTS)}; by default all")
    parser.add_argument("--seed", type=int, default=secrets.randbelow(2**31))
    parser.add_argument(
        "--data", type=Path, metavar="DIR", help="a directory with riboflavin.csv.gz, for responses"
    )
    parser.add_argument(
        "--only",
        default="",
        metavar="TEXT",
        help="in responses, calls and commands, the rows whose names contain TEXT",
    )
    parser.add_argument(
        "--peer-python",
        # Resolving the symbolic link would leave the virtual environment.
        type=lambda text: Path(text).absolute(),
        metavar="PATH",
        help="an interpreter that has bench/peer-requirements.txt; by default one is created in bench/.venv",
    )
    args = parser.parse_args()
    if unknown_parts := set(args.parts) - set(PARTS):
        parser.error(f"no such part: {', '.join(unknown_parts)}")
    for flag, path in (
        ("--data", args.data and args.data / "riboflavin.csv.gz"),
        ("--peer-python", args.peer_python),
    ):
        if path and not path.is_file():
            parser.error(f"{flag}: {path} does not exist")
    return args


def main():
    args = parse_arguments()
    warnings.simplefilter("ignore")
    device_kind, core_count = jax.devices()[0].device_kind, os.process_cpu_count()
    print(f"JAX {jax.__version__} on {device_kind}, {core_count} cores, seed {args.seed}\n")
    with closing(PeerWorker(args.peer_python)) as worker:
        arguments = vars(args) | {"worker": worker}
        for name in args.parts or PARTS:
            measure, *argument_names = PARTS[name]
            print(f"## {name}\n\n{measure.__doc__.splitlines()[0]}\n")
            rng = np.random.default_rng([args.seed, *name.encode()])
            print_table(measure(rng, *map(arguments.get, argument_names)))


if __name__ == "__main__":
    main()
