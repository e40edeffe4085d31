"""The upstream code behind each listed name is still the code that we read and wrote for."""

import ast
import textwrap

import pytest

from faust_ext.adapters.patches import PATCHES
from faust_ext.adapters.patches.patch import Kind
from tests.adapters.contracts import freeze, upstream
from tests.adapters.contracts.upstream import LIBRARIES

THEN_RENEW = f"Then run `{freeze.RENEW}` with each supported version installed, and commit it."
#: Made from a setting's name, or by ``abc``. Their patches list the code behind them instead.
COMPUTED = {"_broker_credentials", "_ssl_context", "register"}
#: The hook that asyncio.Queue leaves to its subclasses.
FROM_ASYNCIO = {"_get"}


def changes(names):
    return "\n".join(line for name in names for line in freeze.differences(name))


@pytest.mark.parametrize(
    "patch", PATCHES, ids=lambda patch: f"{patch.module}-{patch.owner}-{patch.names[:30]}"
)
def test_the_code_under_a_patch_is_unchanged(patch):
    if changed := changes(freeze.names_of(patch)):
        pytest.fail(
            f"faust_ext.{patch.module} {patch.kind.value} {patch.owner} {patch.names}\n"
            f"Why: {patch.reason}\n\n{changed}\n\n"
            f"Read that code again, and mend the patch if it no longer holds. {THEN_RENEW}",
            pytrace=False,
        )


@pytest.mark.parametrize("library", LIBRARIES)
def test_the_code_behind_the_private_names_that_we_read_is_unchanged(library):
    names = [name for name in freeze.names_read() if upstream.library_of(name.owner) == library]
    if changed := changes(names):
        pytest.fail(
            f"{changed}\n\nRead that code again, and our uses of these names. {THEN_RENEW}",
            pytrace=False,
        )


@pytest.mark.parametrize("library", LIBRARIES)
def test_upstream_has_every_listed_name(library):
    """Or its contract would be empty, and hold whatever happened."""
    absent = {name.name for name in freeze.listed(library) if not name.contract()}
    supplied = {patch.names for patch in PATCHES if patch.kind is Kind.SUPPLIED}
    assert absent - supplied - COMPUTED - FROM_ASYNCIO == set()


@pytest.mark.parametrize("library", LIBRARIES)
def test_every_version_is_frozen_for_the_listed_names_and_no_others(library):
    keys = {name.key for name in freeze.listed(library)}
    for path in freeze.path_of(library).parent.glob(f"{library}-*.json"):
        assert freeze.read(path).keys() == keys, f"{path.name} is out of date. {THEN_RENEW}"


SAMPLE = """
    async def ask(self, node, *, tries=2):
        if not (reply := await self._send(node, b"x")):
            raise OSError(f"{node!r} gave no answer in {tries:>{self.width}} " f"tries")
        return [each for each in reply[1:] if each is not None]
"""


def fingerprint(source):
    return upstream.fingerprint(ast.parse(textwrap.dedent(source)).body)


def test_a_fingerprint_is_the_same_on_every_python():
    assert fingerprint(SAMPLE) == "203e906c38"


@pytest.mark.parametrize(
    ("old", "new", "differs"),
    [
        ("tries=2):", 'tries=2):  # why\n        """What it does."""', False),
        ("node, *, tries=2)", "node: int, *,\n        tries: int = 2) -> list", False),
        ("tries=2", "tries=3", True),
        ("async def", "def", True),
        ("self._send", "self._post", True),
        ("is not None", "is None", True),
        ("[1:]", "[:1]", True),
        ("!r", "", True),
    ],
)
def test_a_fingerprint_changes_only_with_what_the_code_does(old, new, differs):
    assert old in SAMPLE
    assert (fingerprint(SAMPLE.replace(old, new)) != fingerprint(SAMPLE)) is differs
