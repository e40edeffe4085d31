"""Faust's assignor, made to hand over only what moves. See docs/internals/formats.md.

Members and the leader each add a note to Faust's JSON, which stock Faust and faust_ext before 0.2
pass over. Faust still chooses the balance, and ``assignment_round.py`` adjusts it.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping, Set
from types import SimpleNamespace
from typing import Any

from aiokafka.cluster import ClusterMetadata
from faust.assignor.client_assignment import ClientAssignment
from faust.assignor.partition_assignor import PartitionAssignor
from faust.serializers import codecs
from faust.types import TP

from faust_ext.adapters.aiokafka.by_topic import by_topic
from faust_ext.adapters.aiokafka.peers import NOTE
from faust_ext.adapters.faust.app_parts import serves_faust_pages
from faust_ext.adapters.faust.assignment_round import (
    AssignmentRound,
    keep_claims,
    partitions_in,
)
from faust_ext.consumer.ports import Instructions

_VERSION = 1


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
        self._round: AssignmentRound | None = None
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
        fields = codecs.loads("json", request.user_data)
        self.instructions = None  # the group may choose another assignor than this
        keep_claims(fields["assignment"]["actives"], lambda tp: tp not in self._leaving)
        note: dict[str, object] = {"version": _VERSION}
        fields[NOTE] = note
        if not serves_faust_pages(self._app):
            note["web"] = False  # so that nobody asks at the address that Faust gives regardless
        if changelogs := self._app.tables._changelogs:
            note["changelogs"] = {topic: each.is_global for topic, each in changelogs.items()}
        if holds := self._holds():
            # Kafka begins a new generation only for a member whose request has changed.
            self._joins += 1
            note |= {"holds": by_topic(holds), "join": self._joins}
        return type(request)(request.version, request.subscription, codecs.dumps("json", fields))

    def _on_assignment(self, assignment: Any) -> None:
        fields = codecs.loads("json", self._assignor._decompress(assignment.user_data))
        # A leader that lacks one of our tables leaves its standbys out, and Faust would raise.
        assigned = partitions_in(dict(assignment.assignment))
        for topic, numbers in fields["assignment"]["standbys"].items():
            if topic in self._app.tables.changelog_topics:
                numbers[:] = [number for number in numbers if (topic, number) in assigned]
        self._stock_adopt(self._rewritten(assignment, fields))
        note = fields.get(NOTE)
        self.instructions = note and Instructions(partitions_in(note["leaving"]), note["pending"])
        self._leaving = self.instructions.leaving if self.instructions else frozenset()

    def _assign(self, cluster: ClusterMetadata, members: Mapping[str, Any]) -> dict[str, Any]:
        changelogs = self._app.tables._changelogs
        known = {topic: table.is_global for topic, table in changelogs.items()}
        self._round = this = AssignmentRound(cluster, members, known)
        requests = {name: this.request_of(name) for name in members}
        answers = self._stock_assign(cluster, requests)
        return {name: self._with_note(each, this, name) for name, each in answers.items()}

    def _finish(
        self, assignments: Mapping[str, ClientAssignment], sizes: Mapping[str, int]
    ) -> object:
        """Faust calls it when it has shared the partitions out, and before it tells anyone."""
        assert self._round is not None
        self._round.respect_holds(assignments, standbys=self._assignor.replicas > 0)
        self._round.share_others_global_tables(assignments)
        # Faust would raise for a global table whose changelog Kafka does not list yet.
        self._stock_finish(assignments, defaultdict(int, sizes))
        self._round.drop_unsubscribed(assignments)
        return assignments

    def _with_note(self, answer: Any, this: AssignmentRound, member: str) -> Any:
        fields = codecs.loads("json", self._assignor._decompress(answer.user_data))
        fields[NOTE] = {
            "version": _VERSION,
            "leaving": by_topic(this.leaving.get(member, ())),
            "pending": bool(this.leaving),
        }
        return self._rewritten(answer, fields, this.changelogs)

    def _rewritten(self, answer: Any, fields: Any, changelogs: Set[str] | None = None) -> Any:
        """With the partitions that Faust expects a member with those changelogs to be given."""
        tables: Any = SimpleNamespace(
            changelog_topics=changelogs or self._app.tables.changelog_topics
        )
        share = ClientAssignment(fields["assignment"]["actives"], fields["assignment"]["standbys"])
        data = self._assignor._compress(codecs.dumps("json", fields))
        return type(answer)(answer.version, sorted(share.kafka_protocol_assignment(tables)), data)
