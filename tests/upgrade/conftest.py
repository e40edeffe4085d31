from pathlib import Path

import aiokafka
import pytest

import faust_ext
from tests.support.release import RELEASED_AIOKAFKA, released_path, why_no_history
from tests.upgrade.versions import Version


@pytest.fixture(scope="session")
def released():
    """The last release. Only a lack of history skips; a failure to install it is an error."""
    if reason := why_no_history():
        pytest.skip(reason)
    directory = released_path()
    return Version(directory / "faust_ext", RELEASED_AIOKAFKA, path=(directory,))


@pytest.fixture(scope="session")
def present(released):
    """The code under test: the checkout's, or under tox the wheel's."""
    package = Path(faust_ext.__file__).resolve().parent
    assert package != released.package
    return Version(package, ".".join(aiokafka.__version__.split(".")[:2]))
