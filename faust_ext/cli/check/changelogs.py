"""Judges whether each changelog would have as many partitions as the topics that feed its table."""

from collections.abc import Iterator, Mapping

from faust_ext.cli.check.facts import Facts, TopicFacts
from faust_ext.cli.check.result import Finding, finding


def changelog_findings(facts: Facts) -> Iterator[Finding]:
    existing = {topic.name: len(topic.partitions) for topic in facts.topics if topic.partitions}
    counts = {topic.name: topic.new_partitions for topic in facts.topics if topic.new_partitions}
    for topic in facts.topics:
        yield from _mismatches(topic, existing, {**counts, **existing})


def _mismatches(
    changelog: TopicFacts, existing: Mapping[str, int], counts: Mapping[str, int]
) -> Iterator[Finding]:
    uses = sorted(changelog.uses, key=lambda use: use.essential)  # so that a certain one wins
    fed = {use.follows: use for use in uses if use.follows and use.follows in counts}
    certain = {name: counts[name] for name, use in fed.items() if use.essential}
    if len(set(certain.values())) > 1:
        listed = ", ".join(f"{name!r} has {count}" for name, count in certain.items())
        yield finding(
            f"The table of the changelog {changelog.name!r} is used from topics that differ in "
            f"their number of partitions ({listed}), so state would not follow its keys. "
            "Repartition them to one number with group_by(), or give each a table of its own.",
            fatal=True,
        )
        return
    actual = _partitions_of(changelog, existing, counts)
    for name, use in fed.items():
        if actual and actual != counts[name]:
            remedy = (
                "Rename the table to start it afresh, or repartition with "
                f"group_by(partitions={actual}) under a new name="
                if changelog.name in existing
                else f"Give the table partitions={counts[name]}"
            )
            yield finding(
                f"The topic {name!r} {'has' if name in existing else 'would have'} {counts[name]} "
                f"partitions, but the changelog {changelog.name!r} has {actual}, so state would "
                f"not follow its keys. {remedy}.",
                fatal=use.essential,
            )


def _partitions_of(
    changelog: TopicFacts, existing: Mapping[str, int], counts: Mapping[str, int]
) -> int | None:
    """Those that it has, or that a worker would give it. None if that is unknown."""
    if changelog.name in existing:
        return existing[changelog.name]
    for use in changelog.uses:
        if use.declared_partitions:
            return use.declared_partitions
        if use.sets_partitions:
            return counts.get(use.follows) if use.follows else None
    return counts.get(changelog.name)
