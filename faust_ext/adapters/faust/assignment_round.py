"""The leader's changes to what Faust's assignor makes of one generation's requests to join.

Held partitions stay with their holders, as ``core/handover.py`` explains. And while a deploy adds
or removes a table, its changelog stays beside its source, although only some members read both.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Set
from typing import Any

from aiokafka.cluster import ClusterMetadata
from faust.assignor.client_assignment import ClientAssignment
from faust.serializers import codecs
from faust.types import TP

from faust_ext.adapters.aiokafka.peers import NOTE
from faust_ext.core.handover import Plan, plan_handover

#: Topics with as many partitions and the same subscribers. Faust keeps their numbers together.
_Family = tuple[int, frozenset[str]]


class AssignmentRound:
    """``own_changelogs`` says of each of the leader's whether its table is global."""

    def __init__(
        self,
        cluster: ClusterMetadata,
        members: Mapping[str, Any],
        own_changelogs: Mapping[str, bool],
    ) -> None:
        self._members = members
        self._fields = {
            name: codecs.loads("json", each.user_data) for name, each in members.items()
        }
        changelogs = dict(own_changelogs)
        for fields in self._fields.values():
            changelogs |= fields.get(NOTE, {}).get("changelogs", {})
        self.changelogs: Set[str] = changelogs.keys()
        self._global_changelogs = {topic for topic, is_global in changelogs.items() if is_global}
        self._others_global_changelogs = self._global_changelogs - own_changelogs.keys()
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
            for tp in partitions_in(fields.get(NOTE, {}).get("holds", {}))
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
        keep_claims(fields["assignment"]["actives"], may_keep)
        keep_claims(fields["assignment"]["standbys"], self._exists)
        return type(request)(request.version, request.subscription, codecs.dumps("json", fields))

    def respect_holds(self, assignments: Mapping[str, ClientAssignment], *, standbys: bool) -> None:
        owners = {tp: name for name, each in assignments.items() for tp in each.active_tps}

        def give(tp: TP, member: str, *, standby: str | None) -> None:
            _move(tp, assignments[owners[tp]], assignments[member])
            owners[tp] = member
            if standbys and standby not in (None, member):
                _add(assignments[str(standby)].standbys, tp)

        for family in sorted(set(self._families.values()), key=lambda each: -len(each[1])):
            topics = [topic for topic, each in self._families.items() if each == family]
            wanted = {number: owners[TP(topics[0], number)] for number in range(family[0])}
            plan = plan_handover(wanted, self._holders_by_family[family])
            if not self.changelogs.isdisjoint(topics):
                self._follow_wider_family(family, plan, owners)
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

    def _follow_wider_family(self, family: _Family, plan: Plan, owners: Mapping[TP, str]) -> None:
        """Share it out as if all members read it, since one of those topics may be its source."""
        size, members = family
        wider = {t: each[1] for t, each in self._families.items() if each[0] == size}
        topic = max(wider, key=lambda each: len(wider[each]))
        for number in range(size) if wider[topic] > members else ():
            if (member := owners[TP(topic, number)]) in members:
                plan.leaving.pop(number, None)
                plan.owners[number] = self._holders_by_family[family].get(number, member)
                if plan.owners[number] != member:
                    plan.leaving[number] = member

    def share_others_global_tables(self, assignments: Mapping[str, ClientAssignment]) -> None:
        """As Faust does for the leader's own: each member reads every partition."""
        for topic in self._others_global_changelogs & self._families.keys():
            numbers = range(self._families[topic][0])
            for each in assignments.values():
                each.standbys[topic] = sorted(set(numbers) - set(each.actives.get(topic, ())))
                each.actives[topic] = list(numbers)

    def drop_unsubscribed(self, assignments: Mapping[str, ClientAssignment]) -> None:
        """Faust gives a global table to every member, and aiokafka raises in those that lack it."""
        for name, each in assignments.items():
            for topic in self._global_changelogs.difference(self._members[name].subscription):
                each.actives.pop(topic, None)
                each.standbys.pop(topic, None)


def _move(tp: TP, giver: ClientAssignment, taker: ClientAssignment) -> None:
    giver.actives[tp.topic].remove(tp.partition)
    _add(taker.actives, tp)
    if tp.partition in taker.standbys.get(tp.topic, ()):
        taker.standbys[tp.topic].remove(tp.partition)


def _add(partitions: Any, tp: TP) -> None:
    if tp.partition not in partitions.setdefault(tp.topic, []):
        partitions[tp.topic].append(tp.partition)


def keep_claims(claims: dict[str, list[int]], keep: Callable[[TP], bool]) -> None:
    for topic, numbers in claims.items():
        claims[topic] = [number for number in numbers if keep(TP(topic, number))]


def partitions_in(topics: Mapping[str, Iterable[int]]) -> frozenset[TP]:
    return frozenset(TP(topic, number) for topic, numbers in topics.items() for number in numbers)
