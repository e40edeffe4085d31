"""The foreign-exchange ledger's books balance in every state that Kafka has committed."""

import signal
from collections import Counter

from examples.fx_ledger import generate
from tests.adapters.faust.tables.rig import stored
from tests.exactly_once.rig import HEAD, committed_states, values, wait_equal, wait_values

#: ``out`` is the journal. The payments' table has one partition, as a transfer needs.
LEDGER = """
by_leg = app.Table("by_leg", default=int, partitions=4)
by_payment = app.Table("by_payment", default=int, partitions=1)
debit_first = Causal(
    position=lambda leg: (leg["account"], leg["number"]),
    after=lambda leg: [leg["debit"]] if leg["debit"] else [],
)
PATIENT = Retry(attempts=100, initial=0.01, maximum=0.05)

async def hesitate():
    await asyncio.sleep(random.uniform(0, 0.01))
    if random.random() < 0.05:
        raise ConnectionError

@ext.agent(source, causal=debit_first, retry=PATIENT)
async def post(stream):
    async for leg in stream:
        by_leg[f"{leg['account']} {leg['currency']}"] += leg["amount"]
        await out.send(value=leg)
        await hesitate()

def parties(payment):
    return [payment["from"], payment["to"]]

@ext.agent(app.topic(f"{TOPIC}-payments"), keys=parties, retry=PATIENT)
async def transfer(stream):
    async for payment in stream:
        currency, amount = payment["currency"], payment["amount"]
        by_payment[f"{payment['from']} {currency}"] -= amount
        await hesitate()
        by_payment[f"{payment['to']} {currency}"] += amount
        by_payment["count"] += 1  # which no lane guards
"""


def payment(debit, credit):
    return {"from": debit["account"], "to": credit["account"], **credit}


def test_the_books_balance_through_failures_a_kill_and_a_freeze(kafka, workers):
    topic = kafka.create_topic(partitions=4)
    journal = kafka.create_topic(name=f"{topic}-out")
    payments = kafka.create_topic(name=f"{topic}-payments")
    legs = list(generate(450))
    # Frequent commits leave many states to check, even on a fast machine.
    settings = {"broker_session_timeout": 3, "ext_transaction_interval": 0.01}
    options = {"topic": topic, "settings": settings}
    first, second = (workers.start(HEAD + LEDGER, **options) for _ in range(2))
    workers.wait_members(2, timeout=120)

    def send(third):
        some = legs[third * 600 :][:600]
        kafka.produce(payments, [(None, payment(*some[n : n + 2])) for n in range(0, 600, 2)])
        kafka.produce(topic, [(leg["account"], leg) for leg in some])
        wait_values(workers, journal, third * 600 + 20)

    send(0)
    first.kill()
    workers.start(HEAD + LEDGER, **options)
    send(1)
    second.process.send_signal(signal.SIGSTOP)
    send(2)
    second.process.send_signal(signal.SIGCONT)
    workers.wait_committed(topic, timeout=120)
    workers.wait_committed(payments, timeout=120)

    books = Counter()
    for leg in legs:
        books[f"{leg['account']} {leg['currency']}"] += leg["amount"]
    wait_equal(lambda: stored(workers, "by_leg"), dict(books))
    wait_equal(lambda: stored(workers, "by_payment"), {**books, "count": 900})
    wait_equal(lambda: sorted(map(str, values(kafka, journal))), sorted(map(str, legs)))
    in_transit = Counter()
    for leg in values(kafka, journal):
        in_transit[leg["payment"]] -= leg["amount"]
        assert in_transit[leg["payment"]] >= 0, leg
    states = list(committed_states(workers, "by_payment"))
    assert len(states) > 10
    for state in states:
        for currency in (b"USD", b"EUR", b"GBP", b"JPY"):
            assert sum(amount for key, amount in state.items() if currency in key) == 0
