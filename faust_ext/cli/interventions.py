"""The commands that write to the app's control topic: pause, skip and retry."""

import contextlib
from collections.abc import Collection

from faust.types import TP

from faust_ext.adapters.aiokafka.admin import Admin
from faust_ext.adapters.faust.agent_base import AgentBase
from faust_ext.adapters.faust.control_topic import control_topic_name
from faust_ext.cli.target import CommandError, Target, partitions_of, refuse_hidden
from faust_ext.core.offsets.checkpoint import UnusableCheckpoint
from faust_ext.core.offsets.extension import cases_in
from faust_ext.core.scheduling.control_records import (
    Control,
    Place,
    Rerun,
    decode_control,
    encode_control,
)
from faust_ext.loading.jsonlines import MAX_KEY_BYTES
from faust_ext.monitoring.stuck_keys import describe_key


async def latest_values(admin: Admin, topic: str) -> dict[tuple[TP, bytes], bytes]:
    """What would be left of the topic after compaction."""
    latest: dict[tuple[TP, bytes], bytes] = {}
    for tp, span in (await admin.spans((await admin.topics()).get(topic, ()))).items():
        async for records in admin.read(tp, span):
            for record in records:
                if record.value is None:
                    latest.pop((tp, record.key), None)
                elif record.key is not None:
                    latest[tp, record.key] = record.value
    return latest


async def active_controls(target: Target, admin: Admin) -> list[Control]:
    """The pauses and skips that are in force."""
    controls = []
    for (_, key), value in (await latest_values(admin, control_topic_name(target.app))).items():
        with contextlib.suppress(ValueError):  # workers also ignore a record they cannot read
            controls.append(decode_control(key, value)[0])
    return controls


async def _require_control(target: Target, admin: Admin) -> None:
    topic = control_topic_name(target.app)
    if not target.app.conf.ext_control and target.broker is None:
        raise CommandError(
            "ext_control is off, so no worker would hear of this. Set ext_control=True, or "
            "EXT_CONTROL=1, for the workers and for this command."
        )
    if topic not in await admin.topics():
        await refuse_hidden(admin, topic)
        raise CommandError(
            f"The control topic {topic!r} does not exist. Start a worker with ext_control=True, "
            "which creates it."
        )


async def _write(target: Target, admin: Admin, control: Control, *, on: bool) -> None:
    key, value = encode_control(control, on=on)
    producer = await admin.producer()
    await producer.send_and_wait(control_topic_name(target.app), key=key, value=value)


async def set_paused(target: Target, key: bytes, *, paused: bool) -> None:
    if len(key) > MAX_KEY_BYTES:
        raise CommandError(f"The key has {len(key):,} bytes, over the limit of {MAX_KEY_BYTES:,}.")
    async with target.connect() as admin:
        await _require_control(target, admin)
        if not paused and key not in await active_controls(target, admin):
            raise CommandError(
                f"The key {describe_key(key)['key']} is not paused. `ext status` lists those "
                "that are."
            )
        await _write(target, admin, key, on=paused)


async def set_agent_paused(target: Target, given: str, *, paused: bool) -> str:
    """Returns the agent's full name. An agent that the app no longer has can still be resumed."""
    async with target.connect() as admin:
        await _require_control(target, admin)
        if paused:
            name = _find_agent(given, target.app.agents.keys(), "The app has no agent")
            if not isinstance(target.app.agents[name], AgentBase):
                raise CommandError(f"{name} is a plain agent. Only an @ext.agent can be paused.")
        else:
            controls = await active_controls(target, admin)
            names = [control for control in controls if isinstance(control, str)]
            name = _find_agent(given, names, "There is no paused agent")
        await _write(target, admin, name, on=paused)
    return name


def _find_agent(given: str, names: Collection[str], lead: str) -> str:
    """By its full name or, if only one ends so, without its module."""
    found = [given] if given in names else [name for name in names if name.endswith(f".{given}")]
    if len(found) == 1:
        return found[0]
    problem = "More than one agent is named" if found else lead
    choices = ", ".join(sorted(found or names)[:20])
    raise CommandError(f"{problem} {given!r}." + (f" Choose from: {choices}." if choices else ""))


async def set_skipped(target: Target, place: Place, *, skipped: bool) -> None:
    async with target.connect() as admin:
        await _require_control(target, admin)
        if skipped:
            await _check_skippable(target, admin, place)
        elif place not in await active_controls(target, admin):
            raise CommandError("No such skip is standing. `ext status` lists those that are.")
        await _write(target, admin, place, on=skipped)


async def _check_skippable(target: Target, admin: Admin, place: Place) -> None:
    topic, number, offset = place
    tp, where = TP(topic, number), f"{topic}[{number}]"
    await refuse_hidden(admin, topic)
    partitions = partitions_of(topic, await admin.topics())
    if tp not in partitions:
        raise CommandError(f"{topic} has partitions 0 to {len(partitions) - 1}, not {number}.")
    commits = await admin.commits(target.group, partitions)
    if not commits and topic not in target.declared_topics:
        raise CommandError(f"{target.group} does not read {topic}. `ext status` lists its topics.")
    span = (await admin.spans([tp]))[tp]
    if offset >= span.end:
        raise CommandError(
            f"{where} has no offset {offset} yet: its next record will get {span.end}. "
            "`ext status --url` shows the offsets of stuck records."
        )
    if tp in commits and offset < commits[tp].offset:
        raise CommandError(
            f"{where} offset {offset} is already done: the commit is at {commits[tp].offset}."
        )


async def retry_quarantined(target: Target, place: Place) -> None:
    topic, number, offset = place
    async with target.connect() as admin:
        await _require_control(target, admin)
        await _check_skippable(target, admin, place)
        commit = (await admin.commits(target.group, [TP(topic, number)])).get(TP(topic, number))
        deaths: set[int] = set()
        with contextlib.suppress(UnusableCheckpoint):
            cases = cases_in(commit) if commit else []
            deaths = {case.deaths for at, case in cases if at == offset and case.quarantined}
        if not deaths:
            raise CommandError(
                f"{topic}[{number}] offset {offset} is not quarantined. `ext status` lists the "
                "records that are, and `ext redrive` sends dead letters back."
            )
        for count in deaths:
            await _write(target, admin, Rerun(place, count), on=True)
