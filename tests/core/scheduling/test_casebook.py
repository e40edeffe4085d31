"""Which records under suspicion a success on the same worker speaks against."""

from faust_ext.core.offsets.crash_notes import Case, CrashNotes
from faust_ext.core.scheduling.casebook import Casebook


def listed_beside_a_success(case):
    """The case as the next commit has it."""
    book = Casebook(
        CrashNotes(watched=True, cases={5: case}),
        3,
        is_unfinished=lambda offset: True,
        has_work=lambda: True,
        opened_at=0,
    )
    book.begin_listing(range(10))
    book.end_listing(running=())
    return book.notes(inquiring=False, succeeded=True).cases[5]


def test_a_success_counts_against_a_suspect_that_runs_on():
    assert listed_beside_a_success(Case(outlasted=1)).witnessed


def test_a_success_does_not_take_the_next_run_from_the_victim_of_a_bad_deploy():
    case = Case(deaths=3, confirmed=True, doubted=True, quarantined=True)
    assert listed_beside_a_success(case) == case
