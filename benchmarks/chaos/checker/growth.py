"""A soak's verdict: do the workers that lived through it hold as much at the end as early on?"""

from statistics import median

#: Each gauge's unit, what stands for a quarter's samples, and how far that may rise: a share of
#: its early value, and a fixed amount.
_GAUGES = {
    "memory, MiB": (2**20, median, 0.05, 0),
    "threads": (1, median, 0, 2),
    "tasks": (1, median, 0, 5),
    # Each RocksDB partition brings seven or more, and takes them along when it moves. Only a leak
    # raises the fewest.
    "file handles, fewest": (1, min, 0, 3),
    "Python's memory blocks, thousands": (1000, median, 0.03, 0),
}


def check_flat(evidence, report):
    """Compares the second and last quarters. The first is for warming up."""
    quarter = (evidence.fed - evidence.began) / 4
    for worker in evidence.workers.values():
        if worker.first_assigned > evidence.began:
            continue
        quarters = [
            [sample for sample in worker.gauges if (sample[0] - evidence.began) // quarter == n]
            for n in range(4)
        ]
        if not all(quarters):
            report.broken("growth", f"{worker} was not sampled in every quarter")
            continue
        for column, (name, (unit, level, share, amount)) in enumerate(_GAUGES.items(), 1):
            levels = [level(sample[column] for sample in each) / unit for each in quarters]
            peak = max(sample[column] for sample in worker.gauges) / unit
            shown = ", ".join(f"{value:.4g}" for value in levels)
            line = f"{worker.log} {name} by quarter: {shown}; peak {peak:.4g}"
            report.growth.append(line)
            if levels[3] > levels[1] * (1 + share) + amount:
                report.broken("growth", line)
