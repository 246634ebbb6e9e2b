"""Works the job table while workers, the relay and PostgreSQL are killed, then audits the result.

The seed fixes the transactions and the order of the faults, but not how processes interleave.
"""

import argparse
import sys
from pathlib import Path


def main():
    sys.path[0] = str(Path(__file__).resolve().parents[1])
    from benchmarks.soaking.run import soak
    from tests.redis_server import running_redis

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=100_000)
    parser.add_argument("--rounds", type=int, default=10, help="each kills 3 workers and 2 relays")
    parser.add_argument("--crashes", type=int, default=3, help="of PostgreSQL")
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    with running_redis() as redis_url:
        figures, faults = soak(redis_url, **vars(options))
    for name, count in (figures | faults).items():
        print(f"{count:>9,}  {name}")
    return 1 if any(faults.values()) else 0


if __name__ == "__main__":
    sys.exit(main())
