import faust
import pytest

import faust_ext


async def body(stream):
    async for _ in stream:
        pass


def test_tables_are_kept_as_given_and_anything_else_is_refused():
    app = faust.App("tables")
    ext = faust_ext.install(app)
    plain, windowed = app.Table("plain"), app.Table("windowed").tumbling(1, expires=5)

    both = ext.agent("a", name="both", tables=[plain, windowed])(body)
    assert list(map(id, both.options.tables)) == [id(plain), id(windowed)]
    (only,) = ext.agent("a", name="one", tables=plain)(body).options.tables
    assert only is plain
    for wrong in (["plain"], "plain"):
        with pytest.raises(faust_ext.ConfigurationError, match="'plain', which is not a table"):
            ext.agent("a", tables=wrong)
