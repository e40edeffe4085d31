"""Members' requests to join are read with the codec that wrote them."""

from types import SimpleNamespace

import pytest
from aiokafka.coordinator.protocol import ConsumerProtocolMemberMetadata
from faust.serializers import codecs

from faust_ext.adapters.aiokafka.members import roster_of
from faust_ext.adapters.aiokafka.peers import NOTE, Description, Member, Peers
from tests.support.wait import in_loop


@pytest.fixture(autouse=True, params=["plain", "chained"])
def codec(request, monkeypatch):
    if request.param == "chained":
        monkeypatch.setitem(codecs.codecs, "json", codecs.json() | codecs.binary())


def member(name, fields):
    request = ConsumerProtocolMemberMetadata(4, ["orders"], codecs.dumps("json", fields))
    return Member(name, "client", "/127.0.0.1", request.encode(), b"")


def test_the_group_view_has_addresses():
    (found,) = roster_of(Description(True, [member("a", {"url": "http://a:6066"})])).members
    assert found.url == "http://a:6066"


@in_loop
async def test_a_static_member_is_known_by_its_note():
    members = [member("ours", {NOTE: {}}), member("stock", {}), Member("other", "", "", b"?", b"")]

    async def send(node, request, group):
        return SimpleNamespace(groups=[(0, "shop", "Stable", "", "", members)])

    client = SimpleNamespace(send=send)
    peers = Peers(SimpleNamespace(coordinator_id=1, group_id="shop", _client=client))
    assert await peers.all_cooperate() is False
    assert [each.id for each in members if peers.cooperates(each.id)] == ["ours"]
