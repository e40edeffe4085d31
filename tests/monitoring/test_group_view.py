"""The view of the group, with small web servers on loopback as peers, and no Kafka."""

import asyncio
import contextlib
import json
import time

import pytest
from aiohttp import web
from aiokafka import errors
from aiokafka.coordinator.protocol import ConsumerProtocolMemberAssignment as Assignment
from aiokafka.coordinator.protocol import ConsumerProtocolMemberMetadata as Metadata
from faust.types import TP

from faust_ext.adapters.aiokafka.members import GroupMember, Roster, roster_from, roster_of
from faust_ext.adapters.aiokafka.peers import Description, Member
from faust_ext.cli.workers import whole_report
from faust_ext.monitoring import group_watch
from faust_ext.monitoring.group_view import MAX_ASKED, addresses_of, group_view, match_replies
from faust_ext.monitoring.group_watch import GroupPoll
from faust_ext.monitoring.peer_status import MAX_REPLY_BYTES, Reply, ask_peer
from tests.support.net import free_port
from tests.support.wait import in_loop

URL = "http://127.0.0.1:6066"


def status(partition=0, *, stuck=False, **fields):
    """With only the fields of 0.1.0, unless more are given."""
    place = {"topic": "orders", "partition": partition}
    reader = {"agent": "work", "done": 0, "running": 0, "delivering": 0, "waiting": 9 * stuck}
    row = {"committed": 0, "end": 9, "unfetched": 0, "fetching": True, "oldest_age": None}
    key = {"state": "parked", "agent": "work", "offset": 0, "key": "secret", "key_hex": "5ec2e7"}
    key |= {"attempts": 1, "error": "secret", "waits_for": None, "seconds": 1, "record_age": 1}
    return {
        "version": 1,
        "app": "shop",
        "worker": "host, pid 1",
        "details": True,
        "age": 0.1,
        "health": {"live": True, "ready": True, "status": "ok", "reasons": []},
        "throughput": [[1, 2.5]],
        "agents": [{"stages": [{"running": 0, "parked": +stuck, "retrying": 0, "causal": 0}]}],
        "partitions": [{**place, **row, "checkpoint_chars": 0, "readers": [reader]}],
        "keys": [place | key] * stuck,
        "sinks": [],
        **fields,
    }


def member(name, url, *partitions):
    return GroupMember(name, "127.0.0.1", url, "", [TP("orders", n) for n in partitions])


def described(name, fields, topics=()):
    request = Metadata(4, ["orders"], json.dumps(fields).encode()).encode()
    return Member(name, "faust", "/127.0.0.1", request, Assignment(4, list(topics), b"").encode())


@contextlib.asynccontextmanager
async def peer(answer):
    """Gives its address, and the Authorization header of each request that it gets."""
    seen = []

    async def handle(request):
        seen.append(request.headers.get("Authorization"))
        reply = answer(request) if callable(answer) else answer
        reply = await reply if asyncio.iscoroutine(reply) else reply
        return web.json_response(reply) if isinstance(reply, dict) else reply

    runner = web.ServerRunner(web.Server(handle, handler_cancellation=True), shutdown_timeout=0.01)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    try:
        yield f"http://127.0.0.1:{runner.addresses[0][1]}", seen
    finally:
        await runner.cleanup()


async def never(request):
    await asyncio.Event().wait()


def poll_of(*rosters, assigned=()):
    """Kafka gives the rosters in turn, and then the last again and again."""
    left = list(rosters)

    async def ask_kafka():
        return left.pop(0) if len(left) > 1 else left[0]

    return GroupPoll(ask_kafka, lambda: assigned)


async def view_when(poll, condition, token=None, **own):
    async def look():
        while not condition(view := await poll.view(status(member="me", **own), token)):
            await asyncio.sleep(0.01)
        return view

    return await asyncio.wait_for(look(), 30)


def states(view):
    return {worker["member"]: worker["state"] for worker in view["workers"]}


@pytest.mark.parametrize(
    "url",
    [
        "javascript:alert(1)",
        "javascript://127.0.0.1/%0aalert(1)",
        "unix:///tmp/socket",
        "http://user:password@127.0.0.1:6066",
        "http://127.0.0.1:6066/?next=",
        "http://127.0.0.1:6066#",
        "http://127.0.0.1:99999",
        "http://127.0.0.1:6066\n",
        "http://<b>:6066",
        "http://",
        "",
        None,
        6066,
    ],
)
def test_only_a_plain_web_address_is_passed_on(url):
    (found,) = roster_of(Description(True, [described("a", {"url": url})])).members
    assert found.url is None
    assert found.why_no_url
    assert "password" not in found.why_no_url


def test_members_are_read_whatever_they_run():
    shares = [("orders", [1, 0]), ("totals-changelog", [0]), ("shop-__assignor-__leader", [0])]
    note = {"version": 1, "web": False, "changelogs": {"totals-changelog": False}}
    members = [
        described("stock", {"url": "https://[::1]:6066/shop/"}, shares),
        described("no web", {"url": URL, "faust_ext": note}),
        Member("stranger", "other", "/127.0.0.1", b"\xff" * 9, b"\xff\x00\x7f"),
    ]
    assert [(m.url, m.partitions) for m in roster_of(Description(True, members)).members] == [
        ("https://[::1]:6066/shop", [TP("orders", 0), TP("orders", 1)]),
        (None, []),
        (None, []),
    ]
    assert roster_of(Description(False, members)).state == "rebalancing"
    assert roster_of(Description(False, [])).state == "empty"


@in_loop
async def test_a_group_that_may_not_be_described_is_unknown():
    async def refuse():
        raise errors.GroupAuthorizationFailedError

    roster = await roster_from(refuse, 1)
    assert roster.state == "unknown"
    assert "Grant Describe" in roster.problem
    assert group_view("shop", roster, [], details=True)["status"] == "partial"


@pytest.mark.parametrize(
    ("answer", "problem"),
    [
        (lambda _: web.Response(status=404), "HTTP 404"),
        (lambda _: web.Response(status=503), "not started"),
        (lambda _: web.Response(text="<html>"), "this version can read"),
        (lambda _: web.Response(body=b'{"x":' + b"[" * 100_000), "this version can read"),
        (lambda _: web.Response(body=b" " * (MAX_REPLY_BYTES + 1)), "larger than 4 MiB"),
        (status(version=2), "this version can read"),
        (status(keys="secret"), "this version can read"),
        (status(throughput=[[1, 1e308]]), "this version can read"),
    ],
)
@in_loop
async def test_an_answer_that_is_no_status_is_reported(answer, problem):
    async with peer(answer) as (url, _):
        reply = await ask_peer(url, None, 30)
    assert (reply.status, reply.silent) == (None, False)
    assert problem in reply.problem


@in_loop
async def test_a_peer_that_is_gone_or_never_finishes_is_silent():
    async def trickle(request):
        await (response := web.StreamResponse()).prepare(request)
        while True:
            await response.write(b" ")
            await asyncio.sleep(0.01)

    async with peer(trickle) as (url, _):
        assert await ask_peer(url, None, 0.2) == Reply(None, "No answer within 0.2 s", True)
    assert "--web-host" in (await ask_peer(f"http://127.0.0.1:{free_port()}", None, 30)).problem


@in_loop
async def test_the_token_follows_no_redirect_and_takes_no_proxy(monkeypatch):
    async with peer(status()) as (elsewhere, seen_elsewhere):
        monkeypatch.setenv("http_proxy", elsewhere)
        monkeypatch.setenv("no_proxy", "")
        moved = web.Response(status=307, headers={"Location": f"{elsewhere}/ext/status"})
        async with peer(lambda _: moved) as (url, seen):
            assert "HTTP 307" in (await ask_peer(url, "token", 30)).problem
    assert (seen, seen_elsewhere) == (["Bearer token"], [])


@in_loop
async def test_a_peer_with_another_token_still_gives_its_figures():
    def answer(request):
        return web.Response(status=403) if "Authorization" in request.headers else status()

    async with peer(answer) as (url, _):
        reply = await ask_peer(url, "token", 30)
    assert reply.status["worker"] == "host, pid 1"
    assert "another ext_status_token" in reply.problem


@in_loop
async def test_keys_reach_only_a_viewer_who_may_see_them():
    async with peer(status(1, stuck=True, of_a_later_version="secret")) as (url, seen):
        poll = poll_of(Roster("stable", [member("me", None, 0), member("peer", url, 1)]))
        shown = await view_when(poll, lambda view: view["figures"]["parked"], "token")
        hidden = await view_when(poll, lambda view: view["figures"]["parked"], details=False)
    assert [key["key"] for worker in shown["workers"] for key in worker["keys"]] == ["secret"]
    assert "secret" not in json.dumps(hidden)
    assert "5ec2e7" not in json.dumps(hidden)
    assert list(dict.fromkeys(seen)) == ["Bearer token", None]
    # 0.1.0 does not count what is blocked.
    assert hidden["notes"][0].startswith("The group is idle, not short of capacity")


@in_loop
async def test_frozen_peers_hold_up_no_other_and_many_viewers_ask_once(monkeypatch):
    monkeypatch.setattr(group_watch, "_ANSWER_SECONDS", 600)
    async with peer(never) as (frozen, asked), peer(status(1)) as (url, seen):
        members = [member(f"frozen{n}", f"{frozen}/{n}") for n in range(5)]
        poll = poll_of(Roster("stable", [*members, member("me", None, 0), member("well", url, 1)]))
        began = time.monotonic()
        viewers = (view_when(poll, lambda v: states(v)["well"] == "ok") for _ in range(20))
        view, *_ = await asyncio.gather(*viewers)
        assert len(seen) <= 1 + (time.monotonic() - began) / 0.9
        assert len(asked) <= 5
    assert (states(view)["frozen0"], view["status"]) == ("asking", "partial")
    assert view["figures"]["rate"] == 5.0


@in_loop
async def test_a_viewer_who_waits_gets_each_outcome_at_the_first_request(monkeypatch):
    monkeypatch.setattr(group_watch, "_GRACE_SECONDS", 0)
    monkeypatch.setattr(group_watch, "_ANSWER_SECONDS", 0.2)
    async with peer(never) as (url, _):
        poll = poll_of(Roster("stable", [member("me", None, 0), member("frozen", url, 1)]))
        view = await poll.view(status(member="me"), None, wait=True)
    assert (states(view)["frozen"], view["status"]) == ("no answer", "degraded")


@in_loop
async def test_a_rebalance_keeps_the_addresses_that_were_known(monkeypatch):
    monkeypatch.setattr(group_watch, "_REFRESH_SECONDS", 0)

    def is_whole(view):
        return view["group_state"] == "rebalancing" and view["figures"]["rate"] == 5.0

    async with peer(status(1)) as (url, _):
        members = [member("me", None, 0), member("peer", url, 1)]
        joining = Roster("rebalancing", [GroupMember(each.id, each.host) for each in members])
        # One worker had been asked before the rebalance, and the other has only its assignment.
        for poll in poll_of(Roster("stable", members), joining), poll_of(joining, assigned=members):
            assert states(await view_when(poll, is_whole)) == {"me": "ok", "peer": "ok"}
        grown = joining._replace(members=[*joining.members, GroupMember("new", "127.0.0.1")])
        poll = poll_of(Roster("stable", members), grown, assigned=members)
        assert states(await view_when(poll, is_whole)) == {
            "me": "ok",
            "peer": "ok",
            "new": "unknown",
        }


@pytest.mark.parametrize(
    ("answer", "expected"),
    [
        (status(1, member="b"), {"a": "unknown", "b": "ok"}),
        (status(0), {"a": "ok", "b": "unknown"}),
        (status(0, app="another"), {"a": "unknown", "b": "unknown"}),
    ],
)
def test_an_answer_from_a_shared_address_counts_for_one_member(answer, expected):
    members = [member("a", URL, 0), member("b", URL, 1)]
    replies = match_replies("shop", members, {URL: Reply(answer)})
    view = group_view("shop", Roster("stable", members), replies, details=True)
    assert (states(view), view["status"]) == (expected, "partial")
    assert [worker["name"] for worker in view["workers"]] == ["127.0.0.1#a", "127.0.0.1#b"]


def test_a_huge_group_is_listed_whole_and_asked_in_part():
    members = [member(str(n), f"{URL}/{n}") for n in range(MAX_ASKED + 10)]
    assert len(addresses_of(members)) == MAX_ASKED
    assert sum(reply is not None for reply in match_replies("shop", members, {})) == 10


def test_a_peers_text_cannot_drive_the_terminal():
    escape = "\x1b[2J"
    answer = status(stuck=True, worker=escape)
    answer["health"]["reasons"] = [escape]
    answer["keys"][0] |= {"key": escape, "error": escape, "topic": escape}
    answer["partitions"][0]["topic"] = escape
    roster = Roster("stable", [member("a", URL, 0), GroupMember(escape, escape)])
    view = group_view("shop", roster, [Reply(answer), Reply(problem=escape)], details=True)
    lists = ("partitions", "missing_topics", "paused_agents", "paused", "skips", "quarantine")
    whole = {"app": "shop", "group": view, "reports": {"a": answer}, **{n: [] for n in lists}}
    text = "\n".join(whole_report(whole))
    assert r"\x1b[2J" in text
    assert escape not in text
