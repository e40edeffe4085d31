import gzip
import json
import os
import threading

from tests.cli.commands import Ext


def test_a_file_arrives_keyed_and_in_order(broker, workers, tmp_path):
    topic = broker.create_topic(partitions=3)
    values = [{"n": n, "user": {"id": f"é{n % 7}"}} for n in range(1200)] + [{"n": 1200}]
    path = tmp_path / "saved on windows.gz"
    path.write_bytes(gzip.compress("\r\n".join(map(json.dumps, values)).encode("utf-16")))
    result = Ext(workers, topic=topic).json("send", topic, path, "--key", "user.id")
    assert result == {"topic": topic, "records": 1201, "without_key": 1}
    records = broker.read(topic)
    assert sorted((record.json for record in records), key=lambda value: value["n"]) == values
    for user in range(7):
        numbers = [record.json["n"] for record in records if record.key == f"é{user}".encode()]
        assert numbers == list(range(user, 1200, 7))


def test_a_mistake_sends_nothing_but_a_pipe_says_how_far_it_got(broker, workers, tmp_path):
    topic = broker.create_topic()
    ext, good, bad = Ext(workers, topic=topic), tmp_path / "good", tmp_path / "bad"
    good.write_text('{"user": 1}\n')
    bad.write_text('{"user": 1}\n{"user": \n')
    assert "line 2" in ext.refusal("send", topic, bad)
    assert "Did you mean 'user'" in ext.refusal("send", topic, good, "--key", "usr")
    assert f"Did you mean '{topic}'" in ext.refusal("send", topic + "s", good)
    assert broker.read(topic) == []

    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(target=pipe.write_text, args=[bad.read_text()], daemon=True).start()
    assert "The 1 records before that were sent" in ext.refusal("send", topic, pipe)
    assert [record.json for record in broker.read(topic)] == [{"user": 1}]
