"""Works the job table while workers, relays, PostgreSQL and RabbitMQ are killed, then audits it.

The seed fixes the transactions and the order of the faults, but not how processes interleave.
"""

import argparse
import sys
from pathlib import Path


def main():
    sys.path[0] = str(Path(__file__).resolve().parents[1])
    from benchmarks.soaking.run import soak
    from racekit.postgres.signals import unwind_on_termination
    from tests.rabbitmq_server import running_rabbitmq

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=1_000_000)
    parser.add_argument("--rounds", type=int, default=10, help="each kills 3 workers and 2 relays")
    parser.add_argument("--crashes", type=int, default=3, help="of PostgreSQL")
    parser.add_argument("--outages", type=int, default=9, help="kills and alarms of RabbitMQ")
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    with unwind_on_termination(), running_rabbitmq() as rabbitmq:
        figures, faults = soak(rabbitmq, **vars(options))
    for name, count in (figures | faults).items():
        print(f"{count:>9,}  {name}")
    return 1 if any(faults.values()) else 0


if __name__ == "__main__":
    sys.exit(main())
