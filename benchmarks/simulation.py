"""100,000 simulated runs, half of them of effects. It fails if any breaks a guarantee."""

import os
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

# In place of this folder, where this file would hide the package of the same name.
sys.path[0] = str(Path(__file__).resolve().parents[1])

from simulation.campaign import EFFECTS, Tally, campaign  # noqa: E402

RUNS, BATCH = 100_000, 500


def main(runs):
    halves = range(runs // 2), range(EFFECTS, EFFECTS + runs - runs // 2)
    batches = [half[at : at + BATCH] for half in halves for at in range(0, len(half), BATCH)]
    started = time.monotonic()
    with ProcessPoolExecutor() as pool:
        tally = sum(pool.map(campaign, batches), Tally())
    seconds, used = time.monotonic() - started, os.times()
    cpu = used.children_user + used.children_system
    print(tally)
    print(f"{seconds:.0f} s on {os.cpu_count()} cores, {cpu / runs * 1000:.1f} ms of CPU a run.")
    return bool(tally.violations)


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1]) if sys.argv[1:] else RUNS))
