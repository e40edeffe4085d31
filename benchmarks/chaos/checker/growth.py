"""A soak's verdict: do the workers that lived through it hold as much at the end as early on?"""

from statistics import median

#: Each gauge's unit, and how far it may rise: a share of its early value, and a fixed amount.
_GAUGES = {
    "memory, MiB": (2**20, 0.05, 0),
    "threads": (1, 0, 2),
    "tasks": (1, 0, 5),
    "file handles": (1, 0, 3),
    "Python's memory blocks, thousands": (1000, 0.03, 0),
}


def check_flat(evidence, report):
    """Compares the medians of the second and last quarters. The first is for warming up."""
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
        for column, (name, (unit, share, amount)) in enumerate(_GAUGES.items(), 1):
            medians = [median(sample[column] for sample in each) / unit for each in quarters]
            peak = max(sample[column] for sample in worker.gauges) / unit
            shown = ", ".join(f"{value:.4g}" for value in medians)
            line = f"{worker.log} {name} by quarter: {shown}; peak {peak:.4g}"
            report.growth.append(line)
            if medians[3] > medians[1] * (1 + share) + amount:
                report.broken("growth", line)
