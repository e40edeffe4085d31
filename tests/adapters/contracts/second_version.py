"""A pytest plugin that keeps only the tests which tox runs on aiokafka 0.15.

The whole suite runs on 0.14, which stock Faust and our last release need. These are the contracts,
and a short test on Kafka for each part of aiokafka that we patch or that 0.15 has changed.
"""

import sys
from importlib import metadata
from pathlib import Path

import pytest

from tests.support.paths import ROOT

CONTRACTS = Path(__file__).resolve().parent
#: By file, under tests/.
CHOSEN = {
    # Record batches and their codecs, read and written.
    "adapters/aiokafka/test_codecs.py": ["test_records_of_every_codec_run"],
    "adapters/aiokafka/test_fetch_codec.py": [
        "test_a_request_has_the_same_bytes",
        "test_a_reply_is_read_the_same",
    ],
    "adapters/aiokafka/test_unusual_records.py": [
        "test_every_committed_record_is_taken_once_however_the_batches_are_cut"
    ],
    "adapters/aiokafka/test_writer_model.py": [
        "test_what_is_acknowledged_is_stored_once_and_in_order"
    ],
    "adapters/aiokafka/test_transactions.py": [
        "test_aborted_records_reach_no_body_and_an_open_transaction_is_named"
    ],
    # 0.15 acts on the error for a replaced static member.
    "adapters/aiokafka/test_static_members.py": [
        "test_of_two_workers_with_one_instance_id_the_replaced_one_surrenders"
    ],
    # Topics' ids come in a request with tagged fields, which 0.15 encodes in another way.
    "consumer/test_topic_life.py": [
        "test_a_topic_that_is_made_again_or_grows_is_read_from_its_start"
    ],
    # So do the offsets of a transaction.
    "exactly_once/test_output.py": ["test_failed_and_timed_out_attempts_leave_no_trace"],
    # The producer's send() and creating topics; then rebalancing, recovering and leaving.
    "adapters/faust/test_tracing.py": ["test_a_trace_goes_on_through_group_by_and_sends"],
    "consumer/test_rebalances.py": ["test_records_fetched_but_not_started_go_to_the_next_owner"],
    "consumer/test_cooperative.py": [
        "test_partitions_are_fetched_run_and_committed_while_others_wait_to_recover"
    ],
    "e2e/test_main_path.py": [
        "test_faust_sensors_and_tables_keep_working",
        "test_sys_exit_in_an_agent_leaves_the_group_with_the_record_uncommitted",
    ],
    # The commands' admin client, and aiokafka's own producer.
    "cli/test_redrive.py": ["test_dead_letters_go_back_as_they_came"],
}
FILES = {ROOT / "tests" / file: names for file, names in CHOSEN.items()}


def _may_hold_chosen(path):
    path = path.resolve()
    return path.is_relative_to(CONTRACTS) or any(
        each.is_relative_to(path) for each in (CONTRACTS, *FILES)
    )


def pytest_configure(config):
    """Paths on the command line narrow the choice, and never widen it."""
    if sys.version_info < (3, 11):
        pytest.exit("Skipped: aiokafka 0.15 needs Python 3.11.", returncode=0)
    if not (version := metadata.version("aiokafka")).startswith("0.15."):
        raise pytest.UsageError(f"These tests are for aiokafka 0.15, but {version} is installed.")
    config.args = [arg for arg in config.args if _may_hold_chosen(Path(arg.partition("::")[0]))]


def pytest_ignore_collect(collection_path):
    return None if _may_hold_chosen(collection_path) else True


def pytest_collection_modifyitems(items):
    items[:] = [
        item
        for item in items
        if item.path.resolve().is_relative_to(CONTRACTS)
        or item.originalname in FILES.get(item.path.resolve(), ())
    ]


def pytest_sessionfinish(session, exitstatus):
    """``-k`` may name a test that runs only on the other version."""
    if exitstatus == pytest.ExitCode.NO_TESTS_COLLECTED:
        session.exitstatus = pytest.ExitCode.OK
