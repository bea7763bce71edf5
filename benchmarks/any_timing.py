"""The engine's timing property test over many seeds. Odd seeds partition every trace.

python -m benchmarks.any_timing FIRST_SEED SEED_COUNT
"""

import sys
import traceback
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

from collector.engine.partitioning import MAX_RUNS_PER_STATE
from tests.support.engine_simulation import check_seed


def main() -> None:
    first_seed, seed_count = map(int, sys.argv[1:])
    run_count, failed_seeds = 0, []
    for seed in range(first_seed, first_seed + seed_count):
        max_runs = 0 if seed % 2 else MAX_RUNS_PER_STATE
        with TemporaryDirectory() as directory, patch("collector.engine.engine.MAX_RUNS_PER_STATE", max_runs):
            try:
                run_count += check_seed(seed, Path(directory, "runs.sqlite"), long_count=seed % 4 // 2)
            except AssertionError as error:
                print(f"seed {seed}: {traceback.extract_tb(error.__traceback__)[-1].line}", flush=True)
                failed_seeds.append(seed)
    print(f"{seed_count} seeds, {run_count} runs, failed seeds: {failed_seeds or 'none'}")
    sys.exit(bool(failed_seeds))


if __name__ == "__main__":
    main()
