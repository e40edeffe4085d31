"""The headers that a dead letter carries after its own. See docs/internals/formats.md."""

from faust_ext.core.scheduling.job import Job

HEADER_PREFIX = "faust-ext-"
VERSION = 1


def dead_letter_headers(job: Job, agent: str) -> list[tuple[str, bytes | None]]:
    assert job.failure is not None
    facts = {
        "version": VERSION,
        "topic": job.origin.topic,
        "partition": job.origin.partition,
        "offset": job.record.offset,
        "timestamp": -1 if job.record.timestamp is None else job.record.timestamp,
        "agent": agent,
        "error": job.failure.error,
        "attempts": job.failure.attempts,
    }
    own = [header for header in job.record.headers if not header[0].startswith(HEADER_PREFIX)]
    return own + [(HEADER_PREFIX + name, str(fact).encode()) for name, fact in facts.items()]
