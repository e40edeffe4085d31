"""How long a periodic check may sleep. Waking up is most of what an idle worker costs."""

from faust_ext.settings import Settings


def rest_seconds(settings: Settings, quiet_for: float, usual: float, longest: float = 1.0) -> float:
    """It grows with the time since anything happened, and stays far below every time limit."""
    if quiet_for <= 4 * usual:
        return usual
    limit = min(
        settings.ext_slow_record_timeout,
        settings.ext_stall_timeout,
        settings.ext_loop_block_timeout,
    )
    return max(usual, min(quiet_for / 4, limit / 20, longest))
