"""Faust's assignor, made to hand over only what moves. docs/formats.md specifies the notes.

Members and the leader each add a note to Faust's JSON, which stock and released workers pass over.
Faust still chooses the balance, and ``core/handover.py`` keeps held partitions with their holders.
"""

import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Set
from typing import Any

from aiokafka.cluster import ClusterMetadata
from faust.assignor.client_assignment import ClientAssignment
from faust.assignor.partition_assignor import PartitionAssignor
from faust.types import TP

from faust_ext.adapters.aiokafka.peers import NOTE
from faust_ext.consumer.ports import Instructions
from faust_ext.core.handover import plan_handover

_VERSION = 1

#: Topics with as many partitions and the same subscribers. Faust keeps their numbers together.
_Family = tuple[int, frozenset[str]]


def extends_fausts(assignor: object) -> bool:
    return isinstance(assignor, PartitionAssignor)


class CooperativeAssignor:
    """Patches one app's assignor. It runs on the consumer thread.

    ``holds`` gives the partitions that this worker may be running while it joins.
    """

    def __init__(self, app: Any, holds: Callable[[], Set[TP]]) -> None:
        self._app = app
        self._assignor = assignor = app.assignor
        self._holds = holds
        self._joins = 0
        self._round: _Round | None = None
        self._leaving: frozenset[TP] = frozenset()
        #: From the last assignment. None if its leader does not know of hand-overs.
        self.instructions: Instructions | None = None
        # An app that is started again has a new consumer, and the same assignor.
        names = ("metadata", "assign", "on_assignment", "_global_table_standby_assignments")
        stock = vars(assignor).setdefault("_ext_stock", [getattr(assignor, n) for n in names])
        self._stock_metadata, self._stock_assign, self._stock_adopt, self._stock_finish = stock
        assignor.metadata, assignor.assign = self._metadata, self._assign
        assignor.on_assignment = self._on_assignment
        assignor._global_table_standby_assignments = self._finish

    def _metadata(self, topics: Set[str]) -> Any:
        request = self._stock_metadata(topics)
        fields = json.loads(request.user_data)
        self.instructions = None  # the group may choose another assignor than this
        _keep_claims(fields["assignment"]["actives"], lambda tp: tp not in self._leaving)
        fields[NOTE] = note = {"version": _VERSION}
        if holds := self._holds():
            # Kafka begins a new generation only for a member whose request has changed.
            self._joins += 1
            note |= {"holds": _by_topic(holds), "join": self._joins}  # type: ignore[dict-item]
        return type(request)(request.version, request.subscription, json.dumps(fields).encode())

    def _on_assignment(self, assignment: Any) -> None:
        self._stock_adopt(assignment)
        note = json.loads(self._assignor._decompress(assignment.user_data)).get(NOTE)
        self.instructions = note and Instructions(_partitions(note["leaving"]), note["pending"])
        self._leaving = self.instructions.leaving if self.instructions else frozenset()

    def _assign(self, cluster: ClusterMetadata, members: Mapping[str, Any]) -> dict[str, Any]:
        changelogs = self._app.tables._changelogs
        everywhere = {topic for topic, table in changelogs.items() if table.is_global}
        self._round = this = _Round(cluster, members, changelogs.keys(), everywhere)
        requests = {name: this.request_of(name) for name in members}
        answers = self._stock_assign(cluster, requests)
        return {name: self._with_note(each, this, name) for name, each in answers.items()}

    def _finish(self, assignments: Mapping[str, ClientAssignment], partitions: object) -> object:
        """Faust calls it when it has shared the partitions out, and before it tells anyone."""
        assert self._round is not None
        self._round.respect_holds(assignments, standbys=self._assignor.replicas > 0)
        return self._stock_finish(assignments, partitions)

    def _with_note(self, answer: Any, this: "_Round", member: str) -> Any:
        assignor = self._assignor
        fields = json.loads(assignor._decompress(answer.user_data))
        fields[NOTE] = {
            "version": _VERSION,
            "leaving": _by_topic(this.leaving.get(member, ())),
            "pending": bool(this.leaving),
        }
        data = assignor._compress(json.dumps(fields).encode())
        return type(answer)(answer.version, answer.assignment, data)


class _Round:
    """What the leader works out from the members' requests to join one generation."""

    def __init__(
        self,
        cluster: ClusterMetadata,
        members: Mapping[str, Any],
        changelogs: Set[str],
        global_changelogs: Set[str],
    ) -> None:
        self._members = members
        self._global_changelogs = global_changelogs
        self._fields = {name: json.loads(each.user_data) for name, each in members.items()}
        subscribers = defaultdict(set)
        for name, request in members.items():
            for topic in request.subscription:
                subscribers[topic].add(name)
        self._families: dict[str, _Family] = {
            topic: (len(cluster.partitions_for_topic(topic) or ()), frozenset(names))
            for topic, names in subscribers.items()
        }
        # A changelog goes with its source, and may be held by a member that is only its standby.
        self._holders = {
            tp: name
            for name, fields in self._fields.items()
            for tp in _partitions(fields.get(NOTE, {}).get("holds", {}))
            if self._exists(tp) and tp.topic not in changelogs
        }
        self._holders_by_family: defaultdict[_Family, dict[int, str]] = defaultdict(dict)
        for tp, name in self._holders.items():
            self._holders_by_family[self._families[tp.topic]][tp.partition] = name
        self.leaving: dict[str, set[TP]] = {}

    def _exists(self, tp: TP) -> bool:
        return tp.topic in self._families and tp.partition < self._families[tp.topic][0]

    def request_of(self, member: str) -> Any:
        """Without the claims that would mislead Faust.

        It counts partitions that no longer exist against a member's share, and then finds no room
        for the rest. And it may take a global table's, which every member has, for a source's.
        """

        def may_keep(tp: TP) -> bool:
            if not self._exists(tp) or tp.topic in self._global_changelogs:
                return False
            holders = self._holders_by_family[self._families[tp.topic]]
            return holders.get(tp.partition, member) == member

        request, fields = self._members[member], self._fields[member]
        _keep_claims(fields["assignment"]["actives"], may_keep)
        _keep_claims(fields["assignment"]["standbys"], self._exists)
        return type(request)(request.version, request.subscription, json.dumps(fields).encode())

    def respect_holds(self, assignments: Mapping[str, ClientAssignment], *, standbys: bool) -> None:
        owners = {tp: name for name, each in assignments.items() for tp in each.active_tps}

        def give(tp: TP, member: str, *, standby: str | None) -> None:
            _move(tp, assignments[owners[tp]], assignments[member])
            owners[tp] = member
            if standbys and standby not in (None, member):
                _add(assignments[str(standby)].standbys, tp)

        for family, holders in self._holders_by_family.items():
            topics = [topic for topic, each in self._families.items() if each == family]
            wanted = {number: owners[TP(topics[0], number)] for number in range(family[0])}
            plan = plan_handover(wanted, holders)
            for number, member in plan.owners.items():
                for tp in (TP(topic, number) for topic in topics):
                    if member != wanted[number] or number in plan.leaving:
                        # Faust prefers a standby as the next owner, whose store is warm by then.
                        give(tp, member, standby=plan.leaving.get(number, wanted[number]))
                    if number in plan.leaving:
                        self.leaving.setdefault(member, set()).add(tp)
        # When subscriptions change, two members can each hold one topic of a new family.
        for tp, holder in self._holders.items():
            if owners[tp] != holder:
                self.leaving.get(owners[tp], set()).discard(tp)
                give(tp, holder, standby=None)
                self.leaving.setdefault(holder, set()).add(tp)


def _move(tp: TP, giver: ClientAssignment, taker: ClientAssignment) -> None:
    giver.actives[tp.topic].remove(tp.partition)
    _add(taker.actives, tp)
    if tp.partition in taker.standbys.get(tp.topic, ()):
        taker.standbys[tp.topic].remove(tp.partition)


def _add(partitions: Any, tp: TP) -> None:
    if tp.partition not in partitions.setdefault(tp.topic, []):
        partitions[tp.topic].append(tp.partition)


def _keep_claims(claims: dict[str, list[int]], keep: Callable[[TP], bool]) -> None:
    for topic, numbers in claims.items():
        claims[topic] = [number for number in numbers if keep(TP(topic, number))]


def _by_topic(tps: Iterable[TP]) -> dict[str, list[int]]:
    numbers: dict[str, list[int]] = {}
    for tp in sorted(tps):
        numbers.setdefault(tp.topic, []).append(tp.partition)
    return numbers


def _partitions(by_topic: Mapping[str, Iterable[int]]) -> frozenset[TP]:
    return frozenset(TP(topic, number) for topic, numbers in by_topic.items() for number in numbers)
