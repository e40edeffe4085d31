"""Faust's real assignor with our notes, among members that only say what they hold."""

import asyncio
import json
import zlib
from collections import Counter
from types import SimpleNamespace

import faust
from aiokafka.coordinator.protocol import ConsumerProtocolMemberAssignment as Assignment
from faust.types import TP
from hypothesis import given
from hypothesis import strategies as st

import faust_ext  # noqa: F401 (Faust needs it first with aiokafka 0.15)
from faust_ext.adapters.faust.assignor import CooperativeAssignor

CHANGELOG, GLOBAL = "app-totals-changelog", "app-rates-changelog"


class Member:
    def __init__(self, version, topics):
        app = faust.App("app")
        app.finalize()
        for topic in {CHANGELOG, GLOBAL}.intersection(topics):
            table = SimpleNamespace(
                is_global=topic == GLOBAL,
                _changelog_topic_name=lambda topic=topic: topic,
                synchronize_all_active_partitions=False,
                use_partitioner=False,
            )
            app.tables._changelogs[topic] = app.tables.data[topic] = table
        self.version, self.assignor, self.topics = version, app.assignor, set(topics)
        self.holds = self.leaving = self.assigned = frozenset()
        self.notes = None if version == "stock" else CooperativeAssignor(app, lambda: self.holds)

    def adopt(self, answer):
        self.assignor.on_assignment(Assignment.decode(answer.encode()))
        self.assigned = frozenset(self.assignor.assigned_actives())
        instructions = self.notes and self.notes.instructions
        self.leaving = instructions.leaving if instructions else frozenset()


class Group:
    def __init__(self, sizes):
        self.sizes, self.members, self.joins = sizes, {}, 0
        self.tps = {TP(topic, n) for topic, size in sizes.items() for n in range(size)}

    def partitions_for_topic(self, topic):
        return set(range(self.sizes[topic]))

    def join(self, version, topics=None):
        self.joins += 1
        self.members[f"member-{self.joins}"] = Member(version, topics or self.sizes)

    def next_generation(self):
        """Returns how many partitions are leaving."""
        members = list(self.members.values())
        trusted = all(member.version != "stock" for member in members)
        for member in members:
            holding = trusted and member.version == "cooperative"
            member.holds = member.assigned - member.leaving if holding else frozenset()
        requests = {n: each.assignor.metadata(each.topics) for n, each in self.members.items()}
        for name, answer in members[0].assignor.assign(self, requests).items():
            self.members[name].adopt(answer)
        read = {tp for tp in self.tps if any(tp.topic in each.topics for each in members)}
        owned = Counter(tp for each in members for tp in each.assigned if tp.topic != GLOBAL)
        assert owned == Counter(tp for tp in read if tp.topic != GLOBAL)
        for member in members:
            sources = {tp for tp in member.holds if tp.topic not in (CHANGELOG, GLOBAL)}
            assert sources <= member.assigned
            assert {tp.topic for tp in member.assigned} <= member.topics
            numbers = {
                t: {tp.partition for tp in member.assigned if tp.topic == t} for t in self.sizes
            }
            if CHANGELOG in member.topics:
                assert numbers[CHANGELOG] >= numbers["orders"]
            if GLOBAL in member.topics:
                assert len(numbers[GLOBAL]) == self.sizes[GLOBAL]
            standbys = member.assignor.assigned_standbys()
            assert {tp.topic for tp in member.assigned & standbys} <= {GLOBAL}
        return sum(len(member.leaving) for member in members)

    def shares(self):
        return [sum(tp.topic == "orders" for tp in each.assigned) for each in self.members.values()]


STEP = st.one_of(
    st.tuples(st.just("join"), st.sampled_from(["cooperative"] * 4 + ["eager", "stock"])),
    st.tuples(st.just("go"), st.integers(0, 9)),
    st.tuples(st.just("generations"), st.integers(1, 2)),
)


@given(
    partitions=st.integers(1, 13),
    other=st.integers(1, 5),
    table=st.booleans(),
    steps=st.lists(STEP, max_size=14),
)
def test_every_partition_has_one_owner_and_a_hand_over_takes_two_generations(
    partitions, other, table, steps
):
    async def main():
        group = Group(
            {"orders": partitions, "other": other} | ({CHANGELOG: partitions} if table else {})
        )
        group.join("cooperative")
        for step, argument in [("generations", 1), *steps, ("generations", 2)]:
            if step == "join":
                group.join(argument)
            elif step == "go" and len(group.members) > 1:
                del group.members[list(group.members)[argument % len(group.members)]]
            elif step == "generations":
                leaving = [group.next_generation() for _ in range(argument)]
                assert not any(leaving[1:])
        assert max(group.shares()) == -(-partitions // len(group.members))

    asyncio.run(main())


@given(
    tables=st.sampled_from([[CHANGELOG], [GLOBAL], [CHANGELOG, GLOBAL]]),
    steps=st.lists(st.booleans() | st.integers(2, 9), min_size=2, max_size=12),
)
def test_a_table_that_only_some_members_have_stays_beside_its_source(tables, steps):
    async def main():
        group = Group(dict.fromkeys(["orders", *tables], 6))
        for step in steps:
            if isinstance(step, bool):
                group.join("cooperative", ["orders", *tables * step])
            elif len(group.members) > 1:
                del group.members[list(group.members)[step % len(group.members)]]
            if group.members:
                group.next_generation()
                assert not group.next_generation()

    asyncio.run(main())


def test_a_leader_that_lacks_a_members_table_does_not_end_its_join():
    async def main():
        leader, *others = [
            Member("stock", ["orders"]),
            *(Member("cooperative", ["orders", CHANGELOG]) for _ in range(2)),
        ]
        requests = {
            str(n): each.assignor.metadata(each.topics) for n, each in enumerate([leader, *others])
        }
        answers = leader.assignor.assign(Group({"orders": 6, CHANGELOG: 6}), requests)
        for number, member in enumerate(others, 1):
            member.adopt(answers[str(number)])
        assert [sum(tp.topic == CHANGELOG for tp in each.assigned) for each in others] == [3, 3]

    asyncio.run(main())


def test_a_global_table_that_kafka_does_not_list_does_not_end_the_join():
    async def main():
        group = Group({"orders": 2, GLOBAL: 0})
        group.join("cooperative")
        group.next_generation()
        assert group.shares() == [2]

    asyncio.run(main())


def test_a_rolling_deploy_moves_only_the_share_of_the_worker_that_is_replaced():
    async def main():
        group = Group({"orders": 12, CHANGELOG: 12})
        for _ in range(3):
            group.join("cooperative")
        group.next_generation()
        for name in list(group.members):
            del group.members[name]
            assert (group.next_generation(), group.shares()) == (0, [6, 6])
            group.join("cooperative")
            assert (group.next_generation(), group.shares()) == (2 * 4, [6, 6, 0])
            assert (group.next_generation(), group.shares()) == (0, [4, 4, 4])

    asyncio.run(main())


def test_the_notes_keep_their_format():
    async def main():
        group = Group({"orders": 2})
        group.join("cooperative")
        group.next_generation()
        group.join("cooperative")
        group.next_generation()
        (holder, _), members = group.members.values(), group.members.items()
        requests = {name: each.assignor.metadata(each.topics) for name, each in members}
        notes = [json.loads(request.user_data)["faust_ext"] for request in requests.values()]
        assert notes == [{"version": 1, "holds": {"orders": [0, 1]}, "join": 2}, {"version": 1}]
        answer = holder.assignor.assign(group, requests)["member-1"]
        note = json.loads(zlib.decompress(answer.user_data))["faust_ext"]
        assert note in [{"version": 1, "leaving": {"orders": [n]}, "pending": True} for n in (0, 1)]

    asyncio.run(main())
