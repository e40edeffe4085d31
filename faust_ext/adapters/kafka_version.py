"""Supplies ``aiokafka.util.parse_kafka_version``, which Faust imports and aiokafka 0.15 lacks.

Importing this module does it. It is the only patch of Faust, mode or aiokafka that holds for the
whole process. Faust needs the name when it loads its aiokafka driver, which is when the first agent
is defined.
"""

import aiokafka.util
from packaging.version import Version


def parse_kafka_version(api_version: str) -> tuple[int, int, int]:
    """Faust gives it ``producer_api_version``. It takes the same values as aiokafka 0.14's."""
    numbers = Version(api_version).release
    if len(numbers) not in (2, 3) or not (0, 9) <= numbers < (3, 0):
        raise ValueError(api_version)
    major, minor, patch = (*numbers, 0)[:3]
    return major, minor, patch


vars(aiokafka.util).setdefault("parse_kafka_version", parse_kafka_version)
