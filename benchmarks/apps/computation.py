"""Pure Python that holds the GIL, as a body's own computing does."""


def compute(value, steps):
    total = 0
    for step in range(steps):
        total += step * step % 7
    return {"n": value["n"], "score": total}
