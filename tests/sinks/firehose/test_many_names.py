"""A burst of names that are no streams costs the router a bounded amount for each."""

import sys
from operator import itemgetter

from faust_ext.sinks.firehose import router
from tests.sinks.firehose.rig import Host, offer_all, still_held
from tests.support.wait import in_loop


async def lines_run_for(double, names):
    lines = 0

    def count(frame, event, arg):
        nonlocal lines
        if frame.f_code.co_filename != router.__file__:
            return None
        lines += 1
        return count

    with Host(double.endpoint_url) as host:
        sink = host.sink(itemgetter("to"), on_reject="skip", max_streams=1, linger=0)
        completions = offer_all(sink, [{"to": f"bad-{n}"} for n in range(names)])
        before = sys.gettrace()
        sys.settrace(count)
        try:
            await sink.flush()
        finally:
            sys.settrace(before)
    assert not still_held(completions)
    return lines


@in_loop
async def test_four_times_the_bad_names_take_four_times_the_work(double):
    assert await lines_run_for(double, 120) < 5 * await lines_run_for(double, 30)
