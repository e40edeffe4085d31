"""Keeps Faust's assignor working after a topic is made again with fewer partitions.

Each member tells the group's leader which partitions it had, so that it may keep them. Faust
counts those that no longer exist against the member's share, and then finds no room for the rest.
"""

from typing import Any

from aiokafka.cluster import ClusterMetadata
from faust.assignor.client_assignment import ClientMetadata
from faust.assignor.partition_assignor import PartitionAssignor


def ignore_removed_partitions(assignor: Any) -> None:
    """An assignor of the user's that does not extend Faust's is left alone."""
    if not isinstance(assignor, PartitionAssignor):
        return
    stock = assignor.assign

    def assign(cluster: ClusterMetadata, members: Any) -> Any:
        return stock(cluster, {name: _existing(cluster, each) for name, each in members.items()})

    assignor.assign = assign  # type: ignore[method-assign, assignment]


def _existing(cluster: ClusterMetadata, member: Any) -> Any:
    """The member's request to join, without the partitions that the cluster lacks."""
    claims: Any = ClientMetadata.loads(member.user_data)
    for held in (claims.assignment.actives, claims.assignment.standbys):
        for topic, partitions in held.items():
            existing = cluster.partitions_for_topic(topic) or ()
            held[topic] = [number for number in partitions if number in existing]
    return type(member)(member.version, member.subscription, claims.dumps())
