"""The topics, tables and bodies that every version of the app has."""

from benchmarks.chaos.apps.handlers import Run
from benchmarks.chaos.apps.journal import PID, journal_the_worker
from benchmarks.chaos.facts import BY_ACCOUNT, PARTITIONS, RECEIPTS, TABLES, forwarded_id
from tests.support.app import make_app

STREAM = "chaos"
BATCH = 200


def new_app():
    return make_app(broker_client_id=f"worker-{PID}.", topic_partitions=PARTITIONS)


def position(value):
    return value["key"], value["position"]


def after(value):
    return [value["after"]] if "after" in value else None


class Parts:
    def __init__(self, app):
        journal_the_worker(app)
        self.orders, self.ledger, self.payments, self.readings = (
            app.topic(name) for name in ("orders", "ledger", "payments", "readings")
        )
        self._receipts, self._by_account = app.topic(RECEIPTS), app.topic(BY_ACCOUNT)
        # RocksDB's write buffer would otherwise grow to 64 MiB a partition, and hide any leak.
        options = {"write_buffer_size": 2**18}
        self.tables = [
            app.Table(name, store=url, partitions=PARTITIONS, options=options)
            for name, url in TABLES.items()
        ]
        self._raised = set()

    async def send_receipt(self, value, line):
        key = value["key"] and value["key"].encode()
        await self._receipts.send(key=key, value=line)

    async def tally(self, stream):
        grouped = stream.group_by(lambda value: value["key"], name="key", topic=self._by_account)
        async for event in grouped.events():
            payment, message = event.value, event.message
            copy = {**payment, "id": forwarded_id(message.partition, message.offset)}
            with Run("tally", copy) as run:
                await run.work()
                for table in self.tables:
                    table[payment["key"]] = _add(table.get(payment["key"]), payment)
                if "raises" in payment and payment["id"] not in self._raised:
                    self._raised.add(payment["id"])
                    raise ValueError("a failure after the write, dealt on purpose")


def _add(row, payment):
    """A plain total, one that leaves repeats out, and the newest payment from each partition."""
    total, once, *newest = row or [0, 0, *[-1] * PARTITIONS]
    if payment["id"] > newest[payment["from"]]:
        once, newest[payment["from"]] = once + payment["amount"], payment["id"]
    return [total + payment["amount"], once, *newest]
