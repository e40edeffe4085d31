"""The ``faust ext`` commands."""
