import gzip
import json
import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st

from faust_ext.loading.jsonlines import MAX_KEY_BYTES, MAX_LINE_BYTES, InputError, read_lines

GOOD = b'{"id": "a"}\n'


@pytest.fixture
def read(tmp_path):
    def read(content, key="id"):
        path = tmp_path / "my input.txt"
        path.write_bytes(content)
        return list(read_lines(path, key=key))

    return read


@given(
    records=st.lists(st.tuples(st.text(), st.integers(0, 2)), min_size=1, max_size=8),
    encoding=st.sampled_from(["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"]),
    mark=st.booleans(),
    newline=st.sampled_from(["\n", "\r\n", "\r"]),
    final_newline=st.booleans(),
    compress=st.booleans(),
)
def test_every_way_of_saving_gives_the_same_records(
    tmp_path_factory, records, encoding, mark, newline, final_newline, compress
):
    lines, expected = [], []
    for key, blanks in records:
        text = json.dumps({"id": key}, ensure_ascii=False)
        lines += [" \t"] * blanks + [text]
        expected.append((len(lines), key.encode(), text.encode(), {"id": key}))
    text = "\ufeff" * (mark or encoding != "utf-8") + newline.join(lines) + newline * final_newline
    content = text.encode(encoding)
    path = tmp_path_factory.getbasetemp() / "saved"
    path.write_bytes(gzip.compress(content) if compress else content)
    assert list(read_lines(path, key="id")) == expected


def test_joined_files_are_read_whole(read):
    part = gzip.compress(b"\xef\xbb\xbf" + GOOD)
    assert [line.number for line in read(part + part)] == [1, 2]


@pytest.mark.parametrize(
    ("record", "key"),
    [
        ({}, None),
        ({"a": {"b": None}}, None),
        ({"a": "text"}, None),
        ({"a": {"b": ""}}, b""),
        ({"a": {"b": 0}}, b"0"),
        ({"a": {"b": False}}, b"false"),
        ({"a": {"b": {"y": 1, "x": 2}}}, b'{"x":2,"y":1}'),
        ({"a": {"b": "\ud800"}}, b"\\ud800"),
        ({"a.b": "flat", "a": {"b": "nested"}}, b"flat"),
    ],
)
def test_keys(read, record, key):
    assert read(json.dumps(record).encode() + b'\n{"a.b": 1}', key="a.b")[0].key == key


def test_without_a_key_any_json_value_is_a_record(read):
    assert [line.value for line in read(b'1\nnull\n["x"]', key=None)] == [1, None, ["x"]]


@pytest.mark.parametrize(
    ("bad", "says"),
    [
        (b'{"id": ', "not JSON at column 7"),
        (b'{"id": 1}{"id": 2}', "column 10"),
        (b"[", "jq -c"),
        (b'[{"id": 1}]', "not a JSON object"),
        (b'{"id": "caf\xe9"}', "column 12 is not UTF-8"),
        ('{"id": 1}'.encode("utf-16-le"), "UTF-16"),
        (b'{"id": NaN}', "NaN is no number"),
        (b'{"id": 1e999}', "1e999 is no number"),
        (b"\x1b[2Jgone", r"\x1b[2J"),
        pytest.param(b"[" * 400_000, "nested too deeply", id="deep"),
        pytest.param(b'{"id": "%s"}' % (b"k" * (MAX_KEY_BYTES + 1)), "its key has", id="key"),
        pytest.param(f'"{"é" * (MAX_LINE_BYTES // 2)}"'.encode(), "1,000,000 bytes", id="long"),
    ],
)
def test_a_bad_line_is_named_by_number(read, bad, says):
    with pytest.raises(InputError, match=r"my input\.txt', line 3: ") as caught:
        read(GOOD + b"\n" + bad + b"\n" + GOOD)
    assert says in str(caught.value)
    assert str(caught.value).isprintable()


def test_a_line_at_the_limit_is_read(read):
    line = b'"%s"' % (b"x" * (MAX_LINE_BYTES - 2))
    assert [found.data for found in read(line + b"\r\n1", key=None)] == [line, b"1"]


def test_an_endless_line_is_refused_without_being_held(read):
    content = gzip.compress(b"x" * 10_000_000) * 20
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match="line 1: longer than the limit"):
            read(content)
        assert tracemalloc.get_traced_memory()[1] < 10 * MAX_LINE_BYTES
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("content", "says"),
    [
        pytest.param(gzip.compress(GOOD * 1000)[:-12], "damaged or cut short", id="gzip"),
        (GOOD.decode().encode("utf-16")[:-1], "damaged or cut short"),
        (b"PK\x03\x04rest", "is a zip archive"),
        (b'{"ID": 1}', "no record has the key field 'id'. Did you mean 'ID'"),
        (b'{"name": 1}', r"fields include \['name'\]"),
    ],
)
def test_a_bad_file_is_refused_with_the_reason(read, content, says):
    with pytest.raises(InputError, match=says):
        read(content)


def test_a_path_that_is_no_file_is_named(tmp_path):
    with pytest.raises(InputError, match=r"Cannot read .*absent.*No such file"):
        list(read_lines(tmp_path / "absent"))
    with pytest.raises(InputError, match="Is a directory"):
        list(read_lines(tmp_path))
