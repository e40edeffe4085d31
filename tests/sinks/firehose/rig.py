"""Runs sinks without a worker."""

from dataclasses import dataclass, field

from faust_ext.sinks.base import SinkHost
from faust_ext.sinks.firehose.sink import FirehoseSink


class Completion:
    def __init__(self):
        self.held = 0

    def hold(self):
        self.held += 1

    def release(self):
        self.held -= 1


@dataclass
class Scope:
    has_failure_policy: bool
    completion: Completion = field(default_factory=Completion)
    output_waits: int = 0

    def begin_flush(self):
        return False


class Host(SinkHost):
    """A running host that keeps the messages it would have surrendered with."""

    def __init__(self, endpoint_url):
        self.fatal = []
        super().__init__(lambda message, error: self.fatal.append(message))
        self._endpoint_url = endpoint_url

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *exc_info):
        self.close()

    def sink(self, stream="events", **options):
        if "client" not in options:
            options.setdefault("endpoint_url", self._endpoint_url)
        sink = FirehoseSink(stream, **options)
        self.adopt(sink)
        return sink


def offer_all(sink, values):
    completions = []
    for value in values:
        completions.append(Completion())
        sink.offer(value, completions[-1])
    return completions


def still_held(completions):
    return [index for index, completion in enumerate(completions) if completion.held]
