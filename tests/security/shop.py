"""An app that has every kind of topic which docs/reference/rights.md lists."""

import faust

import faust_ext
from tests.support.app import QUICK_SETTINGS

#: For a new process, which finds its login in the environment.
MODULE = """
import json, os, ssl
from tests.security.shop import make_shop, scram
from tests.support.app import flag
context = ssl.create_default_context(cafile=os.environ["KAFKA_CA"])
credentials = scram(os.environ["KAFKA_USER"], os.environ["KAFKA_PASSWORD"], context)
settings = {"broker_credentials": credentials, **json.loads(os.environ["TEST_SETTINGS"])}
app = make_shop(flag, **settings)
"""


def scram(user, password, context, mechanism="SCRAM-SHA-512"):
    return faust.SASLCredentials(
        username=user, password=password, ssl_context=context, mechanism=mechanism
    )


def make_shop(flag=None, **settings):
    own = {
        "topic_disable_leader": False,
        "topic_partitions": 1,
        "stream_recovery_delay": 0,
        "processing_guarantee": "exactly_once",
        "ext_control": True,
    }
    app = faust.App("shop", **{**QUICK_SETTINGS, **own, **settings})
    ext = faust_ext.install(app)
    orders, totals = app.topic("orders"), app.Table("totals", default=int)

    @ext.agent(
        orders,
        name="bill",
        sink=[app.topic("invoices")],
        retry=faust_ext.Retry(attempts=1),
        on_failure=faust_ext.DeadLetter("orders-dead"),
    )
    async def bill(stream):
        async for order in stream:
            if order.get("bad") and not flag("mended"):
                raise ValueError("a bad order")
            yield order["n"]

    @ext.agent(orders, name="count")
    async def count(stream):
        async for order in stream.group_by(lambda order: order["user"], name="user"):
            totals[order["user"]] += 1

    causal = faust_ext.Causal(position=lambda order: ("all", order["n"]), after=lambda order: None)

    @ext.agent(orders, name="audit", causal=causal)
    async def audit(stream):
        async for _ in stream:
            pass

    return app
