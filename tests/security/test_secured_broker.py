"""Workers and every `ext` command on a secured broker, with the rights that the docs list.

It is one test, in steps, so that a run starts one broker however its tests are spread.
"""

import json
import socket
import ssl
import urllib.request

import faust
import pytest
import trustme
from confluent_kafka.admin import NewTopic

from faust_ext.cli.commands import ext
from faust_ext.core.offsets.checkpoint import Commit, with_tail
from faust_ext.core.offsets.crash_notes import Case, CrashNotes
from faust_ext.core.offsets.extension import Extension, encode_extension
from tests.cli.commands import Ext, wait_status
from tests.cli.in_process import check, messages, obstacle, run
from tests.docs.pages import DEPLOYING, save_files
from tests.exactly_once.rig import wait_values
from tests.security.broker import PASSWORD, Right, SecuredKafka
from tests.security.documented import command_rights, worker_rights
from tests.security.shop import MODULE, make_shop, scram
from tests.support.net import free_port
from tests.support.proxy import METADATA, OFFSET_FETCH
from tests.support.wait import wait_until
from tests.support.workers import Workers

EVERYTHING = worker_rights("Operations", "Optional")
REPARTITION = "count-orders-user-repartition"
DESCRIBE_GROUPS, COMMIT_IN_TRANSACTION = 15, 28


class Site:
    """The broker, and the ways to run the shop and its commands on it."""

    def __init__(self, kafka, workers):
        self.kafka, self.client, self.workers = kafka, kafka.client, workers
        self.commands_run = set()
        self._operator = self.login("operator")

    def app(self, listener, credentials=None, **settings):
        address = self.kafka.addresses.get(listener, listener)
        return make_shop(broker=f"kafka://{address}", broker_credentials=credentials, **settings)

    def login(self, user, **settings):
        return self.app("SCRAM", scram(user, PASSWORD, self.kafka.trusting()), **settings)

    def launch(self, user, **settings):
        env = {"KAFKA_USER": user, "KAFKA_PASSWORD": PASSWORD, "KAFKA_CA": self.kafka.ca_file}
        broker = f"kafka://{self.kafka.addresses['SCRAM']}"
        return {"env": env, "settings": {"broker": broker, **settings}}

    def start_worker(self, rights, **settings):
        self.kafka.allow("worker", rights)
        return self.workers.start(MODULE, web=True, **self.launch("worker", **settings))

    def command(self, name, *args):
        """Its output with the documented rights, once it has failed without each of them."""
        rights, words = command_rights()[name], [*name.split(), *args]
        lacking = {}
        for right in sorted(rights):
            self.kafka.allow("operator", rights - {right})
            lacking[right] = run(self._operator, *words)
        self.kafka.allow("operator", rights)
        done = run(self._operator, *words)
        assert done.exit_code == 0, done.output
        for right, refused in lacking.items():
            if name.startswith("status") and right.resource == "Topic":  # it shows what it may
                assert lag_and_pauses(refused.stdout) != lag_and_pauses(done.stdout), right
            else:
                assert refused.exit_code == 1, (right, refused.output)
                assert "docs/reference/rights.md" in refused.stderr, (right, refused.output)
        self.commands_run.add(name)
        return done.stdout

    def topics(self):
        return set(self.client.admin.list_topics(timeout=60).topics)


def lag_and_pauses(output):
    status = json.loads(output)
    return {row["topic"] for row in status["partitions"]}, status["paused"]


def order(number, **fields):
    return {"n": number, "user": "ann", **fields}


@pytest.fixture
def site(needs_kafka, tmp_path):
    with SecuredKafka(tmp_path) as kafka, Workers(kafka.client, tmp_path, group="shop") as workers:
        yield Site(kafka, workers)


def test_the_documented_rights_are_what_workers_and_commands_need(site, tmp_path, monkeypatch):
    check_lists_the_documented_rights_and_changes_nothing(site)
    each_failure_to_connect_has_its_own_message(site, monkeypatch)
    a_worker_refuses_to_start_without_what_exactly_once_needs(site)
    worker = a_worker_runs_with_the_documented_rights(site, tmp_path)
    check_names_each_right_that_is_missing(site)
    commands_act_on_a_running_worker(site, worker)
    commands_act_on_a_stopped_group(site)
    a_worker_does_without_the_optional_rights(site)
    dev_needs_no_rights(site, tmp_path)
    the_deployment_guides_app_runs(site, tmp_path)
    assert site.commands_run == command_rights().keys()


def test_the_docs_give_the_rights_of_every_command():
    """The test above runs whatever they give, so a new command must be added to both."""
    assert {name.split()[0] for name in command_rights()} == ext.commands.keys()


def each_failure_to_connect_has_its_own_message(site, monkeypatch):
    kafka, trusting = site.kafka, site.kafka.trusting()
    login, tls = scram("worker", PASSWORD, trusting), faust.SSLCredentials(trusting)
    stranger = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    trustme.CA().configure_trust(stranger)
    alias = kafka.addresses["SCRAM"].replace("127.0.0.1", "alias.test")
    plain, resolve = kafka.proxy.broker.address, socket.getaddrinfo
    cases = {
        "refused the SCRAM-SHA-512 password of 'worker'": (
            "SCRAM",
            scram("worker", f"{PASSWORD}!", trusting),
        ),
        "is not trusted": ("SCRAM", scram("worker", PASSWORD, stranger)),
        "is for another host name": (alias, login),
        "mechanisms SCRAM-SHA-512, not SCRAM-SHA-256": (
            "SCRAM",
            scram("worker", PASSWORD, trusting, "SCRAM-SHA-256"),
        ),
        "expects TLS": ("SCRAM", scram("worker", PASSWORD, None)),
        "expects TLS, and the app connects without": ("SCRAM", None),
        "one of these mechanisms: SCRAM-SHA-512": ("SCRAM", tls),
        "speaks plain text": (plain, login),
        "takes no login": (plain, scram("worker", PASSWORD, None)),
        "want a client certificate": ("MUTUAL", tls),
        f"advertises broker 1 as {kafka.nowhere}": ("ASTRAY", None),
    }
    with monkeypatch.context() as patch:
        patch.setattr(socket, "getaddrinfo", lambda _, *a, **k: resolve("127.0.0.1", *a, **k))
        for wanted, (listener, credentials) in cases.items():
            app = site.app(listener, credentials)
            message = obstacle(app)
            assert wanted in message
            assert PASSWORD not in message
    kafka.authority.issue_cert("worker.test").configure_cert(trusting)
    assert [row["reachable"] for row in check(site.app("MUTUAL", tls))["brokers"]] == [True]


def check_lists_the_documented_rights_and_changes_nothing(site):
    # Not by `create_topic`, whose consumer would make Kafka create the topic of offsets.
    site.client.admin.create_topics([NewTopic("orders", 1), NewTopic("invoices", 1)])
    wait_until(lambda: site.topics() == {"orders", "invoices"})
    site.kafka.allow("worker", EVERYTHING)
    result = check(site.login("worker"))
    assert result["findings"] == []
    listed = {
        Right(acl["resource"], acl["name"] + "*" * (acl["pattern"] == "prefixed"), acl["operation"])
        for acl in result["acls"]
    }
    assert listed == EVERYTHING
    printed = Ext(site.workers, MODULE, **site.launch("worker"))("check")
    assert printed.startswith("shop connects by SASL_SSL with SCRAM-SHA-512 as worker\n")
    # The workers' rights do not show the brokers' limits, and no group has used the cluster yet.
    assert "not checked: Whether the brokers allow the app's broker_session_timeout and" in printed
    assert printed.endswith("Ready to deploy: 0 errors, 0 warnings, 2 points not checked.\n")
    assert PASSWORD not in printed
    site.commands_run.add("check")

    site.kafka.allow("worker", {right for right in EVERYTHING if right.operation != "Create"})
    without_create = check(site.login("worker"))
    uncreatable = messages(without_create)
    assert (
        "The app lacks Create on the topics that begin with 'count-orders-'. Add that ACL."
        in uncreatable
    )
    assert "The app lacks Create on the topic 'orders-dead'. Add that ACL." in uncreatable
    assert len(uncreatable) == sum(row["state"] == "new" for row in result["topics"]) == 7
    # This broker creates a topic that is asked for, and Kafka's own at the first use of a group.
    assert site.topics() == {"orders", "invoices"}
    assert site.client.end_offsets("orders") == site.client.end_offsets("invoices") == {0: 0}


def a_worker_refuses_to_start_without_what_exactly_once_needs(site):
    site.client.produce("orders", [("ann", order(1))])

    def refusal(rights, **settings):
        worker = site.start_worker(rights, **settings)
        assert worker.wait() == 70
        assert not site.workers.committed("orders")
        return worker.log()

    def without_write(resource, name, instead):
        return EVERYTHING - {Right(resource, name, "Write")} | {Right(resource, name, instead)}

    log = refusal(without_write("TransactionalId", "shop-ext-*", "Describe"))
    assert "transactional ids that begin with shop-ext-. Add" in log
    log = refusal(without_write("Topic", "invoices", "Read"))
    assert "needs the Write right on invoices. Add" in log

    proxy = site.kafka.proxy
    proxy.newest_versions = {OFFSET_FETCH: 6, COMMIT_IN_TRANSACTION: 2}  # those of Kafka 2.4
    log = refusal(EVERYTHING, broker=f"kafka://{proxy.address}", broker_credentials=None)
    assert "Use Apache Kafka 2.5 or later" in log
    proxy.newest_versions |= {METADATA: 7, DESCRIBE_GROUPS: 2}  # and of 2.2, which lists no rights
    result = check(site.app(proxy.address))
    assert ["Use Apache Kafka 2.5 or later" in each for each in messages(result)] == [True]
    assert {acl["granted"] for acl in result["acls"] if acl["operation"] == "Read"} == {None}
    proxy.newest_versions = {}

    # The next worker is to create these with its own rights.
    made = [name for name in site.topics() - {"orders", "invoices"} if not name.startswith("__")]
    for answer in site.client.admin.delete_topics(made).values():
        answer.result(60)
    site.workers.wait_until(lambda: site.topics().isdisjoint(made))


def a_worker_runs_with_the_documented_rights(site, tmp_path):
    worker = site.start_worker(EVERYTHING)
    path = tmp_path / "orders.jsonl"
    path.write_text(f"{json.dumps(order(2))}\n{json.dumps(order(3, bad=True))}\n")
    assert "Sent 2 records" in site.command("send", "orders", path, "--key", "user")
    assert wait_values(site.workers, "invoices", 2) == [1, 2]
    assert wait_values(site.workers, "orders-dead", 1) == [order(3, bad=True)]
    wait_for_total(site, 3)
    wait_status(site.workers, worker, lambda status: status["health"]["status"] == "ok")
    return worker


def wait_for_total(site, total):
    def totals():
        return [record.json for record in site.client.read("shop-totals-changelog")]

    site.workers.wait_until(lambda: totals()[-1:] == [total], describe=lambda: str(totals()))
    site.workers.wait_until(lambda: site.workers.committed(REPARTITION))


def check_names_each_right_that_is_missing(site):
    app, needed = site.login("operator"), worker_rights("Operations")
    rights = {right for right in EVERYTHING if right.operation != "Create"}  # the topics exist
    site.kafka.allow("operator", rights)
    result = check(app)
    assert (result["findings"], {acl["granted"] for acl in result["acls"]}) == ([], {True})
    for right in sorted(rights):
        # With Describe left, only Kafka's list of authorized operations can tell.
        site.kafka.allow("operator", rights - {right} | {right._replace(operation="Describe")})
        (found,) = check(app)["findings"]
        assert found["level"] == ("error" if right in needed else "warning"), right
        assert f"lacks {right.operation} on" in found["message"]
        assert right.name.removesuffix("*") in found["message"]
    site.kafka.allow("operator", ())
    result = check(app)
    assert {row["state"] for row in result["topics"]} == {"hidden"}
    assert True not in {acl["granted"] for acl in result["acls"]}


def commands_act_on_a_running_worker(site, worker):
    workers = site.workers

    def wait_paused_keys(count):
        wait_status(workers, worker, lambda status: status["controls"]["paused_count"] == count)

    assert "Paused bill" in site.command("pause", "bill")
    site.command("pause-key", "bob")
    wait_paused_keys(1)
    status = json.loads(site.command("status", "--json"))
    assert (status["paused_agents"], status["paused"][0]["key"]) == (["bill"], "bob")
    owners = {row["topic"]: row["owner"]["url"] for row in status["partitions"]}
    assert owners == {"orders": worker.url, REPARTITION: worker.url}
    whole = json.loads(site.command("status --all", "--json"))
    assert [report["app"] for report in whole["reports"].values()] == ["shop"]
    assert json.loads(site.command("status --url", worker.url, "--json"))["app"] == "shop"
    assert site.command("health", "--url", worker.url).startswith("live")
    site.command("resume", "bill")

    (held,) = site.client.produce("orders", [("bob", order(4))])
    site.command("skip", "orders", 0, held.offset)
    workers.wait_committed("orders")
    site.command("resume-key", "bob")
    wait_paused_keys(0)

    workers.set_flag("mended")
    site.kafka.allow("operator", command_rights()["redrive"] - {Right("Topic", "orders", "Write")})
    passing_over = run(site.login("operator"), "redrive", "orders-dead", "--pass-over")
    assert "no right on the topic 'orders'" in passing_over.stderr
    assert "Sent 1 records back to orders" in site.command("redrive", "orders-dead")
    assert wait_values(workers, "invoices", 3) == [1, 2, 3]
    workers.wait_committed("orders")
    assert worker.stop() == 0
    assert "Authorization" not in worker.log()
    assert PASSWORD not in worker.log()


def commands_act_on_a_stopped_group(site):
    (record,) = site.client.produce("orders", [("cy", order(5, user="cy"))])
    place = "orders", 0, record.offset
    site.kafka.allow("operator", command_rights()["skip"])
    assert run(site.login("operator"), "skip", *place).exit_code == 0
    assert "Withdrew the skip" in site.command("skip --cancel", *place)

    # What workers commit once the record has ended three of them.
    notes = CrashNotes(cases={record.offset: Case(deaths=3, quarantined=True)})
    tail = encode_extension(Extension(crashes={b"bill": notes}))
    commit = with_tail(Commit(record.offset, ""), tail)
    site.client.set_offsets("shop", "orders", {0: (commit.offset, commit.metadata)})
    assert "will run orders[0]" in site.command("retry", *place)

    site.client.set_offsets("shop", "orders", {0: 0})
    assert "Forgot 1 chains of audit" in site.command("reset-progress")
    site.client.set_offsets("shop", "orders", {0: record.offset})


def a_worker_does_without_the_optional_rights(site):
    rights = worker_rights("Operations", exactly_once=False)
    guarantee = {"processing_guarantee": "at_least_once"}
    worker = site.start_worker(rights, **guarantee)
    assert check(site.login("worker", **guarantee))["ok"]
    assert wait_values(site.workers, "invoices", 4) == [1, 2, 3, 5]
    site.workers.wait_committed("orders")
    wait_for_total(site, 1)
    wait_status(site.workers, worker, lambda status: status["health"]["status"] == "ok")
    assert worker.stop() == 0


def dev_needs_no_rights(site, tmp_path):
    site.kafka.allow("operator", command_rights()["dev"])
    before = site.client.end_offsets("orders")
    dev = "dev", "--input", tmp_path / "orders.jsonl", "--output", tmp_path, "--exit-when-done"
    launch = site.launch("operator")
    assert "Every record is done" in Ext(site.workers, MODULE, **launch)(
        *dev, "--port", free_port()
    )
    assert site.client.end_offsets("orders") == before
    site.commands_run.add("dev")


def the_deployment_guides_app_runs(site, tmp_path):
    save_files(DEPLOYING.read_text(), directory := tmp_path / "guide")
    site.kafka.allow("worker", EVERYTHING)
    launch, port = site.launch("worker"), free_port()
    env = {**launch["env"], "KAFKA_URL": launch["settings"]["broker"], "HEALTH_PORT": port}
    app, options = "from shop.app import app", {"env": env, "path": [directory]}
    checked = site.workers.command(app, "ext", "check", **options)
    assert (checked.returncode, "invoices" in checked.stdout) == (0, True), checked.stdout
    worker = site.workers.start(app, args=["--web-bind=127.0.0.1"], **options)
    site.client.produce("orders", [("a", {"id": 7})])
    assert wait_values(site.workers, "invoices", 5)[-1] == {"order": 7}
    with urllib.request.urlopen(f"http://127.0.0.1:{port}/ext/ready") as reply:
        assert json.load(reply)["ready"]
    assert worker.stop() == 0
