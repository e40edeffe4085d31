"""``ext reset-progress``: forgets how far causal chains have come."""

from collections import Counter
from typing import TypedDict

from faust.types import TP

from faust_ext.adapters.aiokafka.admin import Outgoing
from faust_ext.adapters.faust.topic_uses import is_causal
from faust_ext.cli.interventions import latest_values
from faust_ext.cli.target import CommandError, Target, refuse_hidden
from faust_ext.core.scheduling.chain_records import causal_topic_name, decode_chain_state


class ResetReport(TypedDict):
    """What ``ext reset-progress --json`` prints."""

    topic: str
    dry_run: bool
    #: The number of causal chains whose progress was deleted, by agent.
    forgotten: dict[str, int]
    kept: int


async def reset_progress(
    target: Target, agent: str | None, *, everything: bool, dry_run: bool
) -> ResetReport:
    """Delete the stored progress of causal chains, so that they can run again after a rewind.

    A chain that lies wholly before the commit will not run again, so it is kept unless
    ``everything`` is set: without it, the records that depend on it would wait for ever.
    """
    topic = causal_topic_name(target.group)
    owners = set(target.app.agents)
    forgotten: Counter[str] = Counter()
    kept = 0
    tombstones: dict[TP, list[Outgoing]] = {}
    async with target.connect() as admin:
        if not dry_run and (members := await admin.members(target.group)):
            raise CommandError(
                f"The group {target.group} has {members} running worker(s), which would write "
                "their progress back. Stop them all, then run this again."
            )
        # Without a source's commits, chains that should be kept would be forgotten.
        causal = [each for each in target.app.agents.values() if is_causal(each)]
        sources = [name for each in causal for name in each.get_topic_names()]
        if causal:
            await refuse_hidden(admin, topic, *([] if everything else sources))
        commits = await admin.commits(target.group)
        for (tp, key), value in (await latest_values(admin, topic)).items():
            try:
                owner, _, state = decode_chain_state(key, value)
            except ValueError:
                owner, state = "(unreadable)", None
            owners.add(owner)
            if agent not in (None, owner):
                continue
            commit = commits.get(TP(state.topic, state.partition)) if state else None
            if state and commit and state.offset < commit.offset and not everything:
                kept += 1
            else:
                forgotten[owner] += 1
                tombstones.setdefault(tp, []).append((key, None, []))
        if agent is not None and agent not in owners:
            known = ", ".join(sorted(owners)[:20])
            raise CommandError(f"There is no agent {agent!r}. Choose from: {known}.")
        for tp, records in () if dry_run else tombstones.items():
            await admin.write(tp, records)
    return {"topic": topic, "dry_run": dry_run, "forgotten": dict(forgotten), "kept": kept}
