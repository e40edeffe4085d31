"""The benchmark's grid, for what does not depend on a machine's speed."""

import pytest

from benchmarks import causal_grid


@pytest.mark.parametrize("run", [causal_grid.run_indexed, causal_grid.run_retrying])
@pytest.mark.parametrize(("width", "height"), [(1, 1), (1, 50), (50, 1), (60, 40)])
def test_the_grid_takes_as_many_steps_as_its_longest_path(run, width, height):
    assert run(causal_grid.grid(width, height)) == (width + height - 1, width * height)


def test_a_quick_measurement_stays_within_the_bound_on_steps():
    result = causal_grid.measure(quick=True)
    assert result["steps_over_bound"] <= 1
