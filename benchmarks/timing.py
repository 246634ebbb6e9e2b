"""Times rivals in turn, so that a noisy machine treats them alike."""

import statistics
import time


def medians(rounds, **rivals):
    samples = {name: [] for name in rivals}
    for _ in range(rounds):
        for name, run in rivals.items():
            start = time.perf_counter()
            run()
            samples[name].append(time.perf_counter() - start)
    return {name: statistics.median(times) for name, times in samples.items()}
