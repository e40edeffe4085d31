"""Finds the value that makes a call fail, without blaming good values for an outage.

An error that ``outage=`` does not list may come of either. The batch is tried once more, and is
then halved, first half first, until one value fails alone. After ``attempts`` such failures a
later value is written as a probe. Only if that is stored, and the suspect then fails again, is
the suspect rejected. While the destination is down no probe is stored, so nothing is rejected.
Where there is no probe, or it would pass its own lane, lesser signs may blame a single value.
The last resort is to repeat the value that was stored last, as a probe that is known to be good.

No I/O and no clock.
"""

from collections.abc import Hashable
from itertools import islice
from typing import NamedTuple

from faust_ext.common.faults import causes_of
from faust_ext.errors import RejectedValue
from faust_ext.sinks.batch.backlog import Backlog, Batch, Entry, claims_on

#: Errors that are seldom about anything but the data.
_DATA_ERRORS = (ValueError, TypeError, LookupError, ArithmeticError, AttributeError)
#: After so many have failed, the values that wait may be a long run of bad ones.
_PROBES_BEFORE_REPEAT = 3
#: How far to look for a probe.
_MOST_LOOKED_AT = 2000


class Next(NamedTuple):
    """What follows a failed call. By default, the next call at once."""

    rejected: Entry | None = None
    #: It stays in doubt, and must make way so that other values can come.
    unproven: Entry | None = None
    probe: Entry | None = None
    backs_off: bool = False
    #: The buffer is full of suspects, and only another value can bring proof.
    needs_room: bool = False


class Blame:
    """Puts the entries of failed calls back into the backlog, but for one that is to blame."""

    def __init__(self, backlog: Backlog, attempts: int) -> None:
        self._backlog = backlog
        self._attempts = attempts
        self._successes = 0
        #: With no probe to be had, one value may be blamed for each call that succeeds.
        self._may_blame_without_probe = True
        #: Entries that have failed alone, and how many calls had succeeded by then.
        self._suspects: dict[Entry, int] = {}
        self._probes: list[Entry] = []
        self._failed_probes = 0
        #: The next probe passes a value of its own lane, whose next call may overwrite it.
        self._overtakes = False
        #: The sink's newest write, so that to repeat it changes nothing.
        self._last_stored: Entry | None = None
        #: The destination is down, or refuses repeats. Either way other probes now come first.
        self._repeat_failed = False

    def succeeded(self, entries: list[Entry]) -> None:
        self._successes += 1
        self._may_blame_without_probe = True
        self._note_stored(entries[-1])
        if self._suspects and any(entry in self._suspects for entry in entries):
            # It was good after all, so what went ahead of it is written again, in its turn.
            for probe in self._probes:
                probe.stored_early = False
            self._probes.clear()

    def _note_stored(self, entry: Entry) -> None:
        self._last_stored, self._failed_probes, self._repeat_failed = entry, 0, False

    def is_repeat(self, probe: Entry) -> bool:
        return probe is self._last_stored

    def forget_last_stored(self) -> None:
        """It may no longer be the newest write of its row, so it must not be repeated."""
        self._last_stored = None

    def probe_succeeded(self, probe: Entry) -> bool:
        """Whether the probe now counts as stored, and need not be written again in its turn."""
        self._successes += 1
        if self.is_repeat(probe):
            self._repeat_failed = False
            return False
        self._note_stored(probe)
        if not self._overtakes:
            probe.stored_early = True
            self._probes.append(probe)
        return probe.stored_early

    def probe_failed(self, probe: Entry) -> None:
        if self.is_repeat(probe):
            self._repeat_failed = True
        else:
            probe.failures += 1
            self._failed_probes += 1
            self._suspects[probe] = self._successes

    def forget(self, entries: list[Entry]) -> None:
        """They have been settled."""
        if self._suspects:
            for entry in entries:
                self._suspects.pop(entry, None)
        if not self._suspects:
            self._probes.clear()

    def failed(self, batch: Batch, error: BaseException, *, flaky: bool) -> Next:
        """While the destination is ``flaky``, to fail a few times proves nothing."""
        batch.has_failed = True
        entries, retries = batch.entries, self._backlog.retries
        causes = causes_of(error)
        certain = any(isinstance(cause, RejectedValue) for cause in causes)
        if len(entries) == 1:
            # A parked record comes round again and again, and must not hold up the sink each time.
            if certain or entries[0].output.rejected_before:
                return Next(rejected=entries[0])
            about_data = any(isinstance(cause, _DATA_ERRORS) for cause in causes)
            outcome = self._failed_alone(batch, about_data, flaky)
            if outcome.rejected is None and outcome.unproven is None:
                retries.appendleft(batch)
            return outcome
        if batch.failing_since is None:
            batch.failing_since = self._successes
            if not certain:
                retries.appendleft(batch)
                return Next(backs_off=True)
        half = len(entries) // 2
        for part in (entries[half:], entries[:half]):
            retries.appendleft(Batch(part, batch.failing_since))
        return Next()

    def _failed_alone(self, batch: Batch, about_data: bool, flaky: bool) -> Next:
        (entry,) = batch.entries
        entry.failures += 1
        others_work = self._suspects.get(entry, self._successes) < self._successes
        self._suspects[entry] = self._successes
        if entry.failures < self._attempts or flaky:
            return Next(backs_off=True)
        if others_work:
            return Next(rejected=entry)
        return self._seek_proof(batch, about_data)

    def _seek_proof(self, batch: Batch, about_data: bool) -> Next:
        (entry,) = batch.entries
        repeat = self._last_stored
        if repeat is not None and not repeat.output.is_owned():
            repeat = None
        if repeat and self._failed_probes >= _PROBES_BEFORE_REPEAT and not self._repeat_failed:
            return Next(probe=repeat)
        probe, self._overtakes = self._find_probe(entry)
        if probe is not None and not self._overtakes:
            return Next(probe=probe)
        rest_stored = batch.failing_since is not None and batch.failing_since < self._successes
        likely = len(self._suspects) == 1 and (about_data or rest_stored)
        if likely and self._may_blame_without_probe:
            self._may_blame_without_probe = False
            return Next(rejected=entry)
        if probe or repeat:
            return Next(probe=probe or repeat)
        # An attempt that waits keeps its lane from bringing a probe, perhaps for ever.
        # A buffer full of suspects lets no probe in either. Parking their records empties it.
        crowded = self._backlog.full and entry.output.place is not None
        if not (entry.output.awaited or crowded):
            return Next(backs_off=True, needs_room=self._backlog.full)
        if about_data:
            self._may_blame_without_probe = False  # or its retry would be blamed with no new proof
        return Next(unproven=entry)

    def _find_probe(self, suspect: Entry) -> tuple[Entry | None, bool]:
        """Best is one that passes no value of its own lane. The flag says that it would."""
        passed: set[Hashable] = {suspect.output.lane}
        in_a_run = self._failed_probes >= _PROBES_BEFORE_REPEAT
        found: list[tuple[Entry, bool]] = []
        entries = list(islice(self._backlog.waiting(), _MOST_LOOKED_AT))
        claims = claims_on(entries)
        for entry in entries:
            untried = not entry.stored_early and entry not in self._suspects
            if untried and claims[entry.output] == "ours":
                overtakes = entry.output.lane in passed
                if not (overtakes or in_a_run):
                    return entry, False
                found.append((entry, overtakes))
            passed.add(entry.output.lane)
        if not found:
            return None, True
        # Strides that double get past a long run in a few calls.
        return found[pow(2, self._failed_probes, len(found)) if in_a_run else 0]
