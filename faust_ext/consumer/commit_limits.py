"""How large a commit may be. The broker does not say, so its refusals teach us."""

import logging
import sys
import time

from faust_ext.consumer.partition import Partition
from faust_ext.core.offsets.checkpoint import Commit

log = logging.getLogger("faust_ext.transport.commits")

#: What Kafka stores for a partition beside its names and metadata, and a size that always fits.
_ENTRY_BYTES, _SMALL_BYTES = 50, 512
#: An unknown error may have had another cause, so larger requests are tried again after this.
_SPLIT_SECONDS = 60.0

Commits = dict[Partition, Commit]


class CommitLimits:
    """The longest checkpoint, and the largest request, that the broker is believed to take."""

    def __init__(self, group: str, checkpoint_chars: int) -> None:
        self._group = group
        self._checkpoint_chars = checkpoint_chars
        self._request_bytes = sys.maxsize
        self._split_until = 0.0

    @property
    def checkpoint_chars(self) -> int:
        return min(self._checkpoint_chars, self._request_bytes)

    def expire(self) -> None:
        """Allow requests of any size again, if the last refusal was long enough ago."""
        if time.monotonic() >= self._split_until:
            self._request_bytes = sys.maxsize

    def split(self, commits: Commits) -> list[Commits]:
        """Into requests that should fit."""
        parts: list[Commits] = []
        room = 0
        for partition, commit in commits.items():
            size = self._stored_bytes(partition, commit)
            if size > room:
                parts.append({})
                room = self._request_bytes
            parts[-1][partition] = commit
            room -= size
        return parts

    def _stored_bytes(self, partition: Partition, commit: Commit) -> int:
        return _ENTRY_BYTES + len(self._group) + len(partition.tp.topic) + len(commit.metadata)

    def lower_request_size(self, refused: Commits) -> bool:
        """Whether a smaller request can be made, and might fare better."""
        size = sum(self._stored_bytes(*entry) for entry in refused.items())
        if size <= _SMALL_BYTES or self._request_bytes <= _SMALL_BYTES // 2:
            return False
        self._request_bytes = min(self._request_bytes, size) // 2
        self._split_until = time.monotonic() + _SPLIT_SECONDS
        log.warning(
            "The broker refused a commit of about %d bytes, so it is sent in parts of %d. If this "
            "recurs, raise max.message.bytes of __consumer_offsets or lower "
            "ext_max_checkpoint_chars.",
            size,
            self._request_bytes,
        )
        return True

    def lower_checkpoint_size(self, refused: Commits) -> None:
        longest = max(len(commit.metadata) for commit in refused.values())
        if not longest:
            raise RuntimeError("The broker refuses a commit as too large even with no metadata.")
        self._checkpoint_chars = min(self._checkpoint_chars, longest) // 2
        log.warning(
            "The broker refused %d characters of commit metadata, so checkpoints are now cut to "
            "%d and more records may run twice. Set ext_max_checkpoint_chars to the broker's "
            "offset.metadata.max.bytes.",
            longest,
            self._checkpoint_chars,
        )
