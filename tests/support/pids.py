"""Whether a process that is not the test's own child is still there."""

import psutil


def has_ended(pid):
    """It shows as a zombie once its first thread ends, but keeps its files until the last does."""
    try:
        process = psutil.Process(pid)
        return process.status() == psutil.STATUS_ZOMBIE and process.num_threads() <= 1
    except psutil.NoSuchProcess:
        return True
