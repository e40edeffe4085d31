"""Runs the checks in order: the app's settings, the brokers, the topics and the rights."""

from collections.abc import Iterator

import faust

from faust_ext.adapters.aiokafka.diagnosis import Options
from faust_ext.adapters.aiokafka.survey import Survey
from faust_ext.adapters.faust.agent_base import refuse_inexact_agent
from faust_ext.adapters.faust.conf import settings_of
from faust_ext.adapters.faust.repartition_plan import repartition_plan
from faust_ext.adapters.faust.topic_uses import unknown_uses
from faust_ext.app.extension import extension_of
from faust_ext.cli.check.acls import missing_acls, needed_acls
from faust_ext.cli.check.changelogs import changelog_findings
from faust_ext.cli.check.facts import declared_facts, gather_facts
from faust_ext.cli.check.iam import needed_actions
from faust_ext.cli.check.result import CheckResult, Finding, finding
from faust_ext.cli.check.settings import LIMIT_NAMES, setting_findings, unread_limits
from faust_ext.cli.check.topics import topic_findings, topic_row
from faust_ext.cli.remedies import describe_advertised, describe_unreachable
from faust_ext.cli.target import Target
from faust_ext.errors import ConfigurationError
from faust_ext.settings import is_exactly_once

_OLD_BROKER = (
    'processing_guarantee="exactly_once" needs requests that these brokers lack. Use Apache Kafka '
    '2.5 or later, or "at_least_once".'
)


async def check_app(target: Target, timeout: float) -> CheckResult:
    """Without Kafka, it still lists the topics and rights that the app needs."""
    app = extension_of(target.app).app
    options = target.connection_options()
    plans = {agent.name: repartition_plan(agent) for agent in app.agents.values()}
    findings = list(_app_findings(app))
    findings += (finding(plan.error, fatal=True) for plan in plans.values() if plan.error)
    not_checked = list(unknown_uses(app, plans))
    async with Survey(options, timeout) as survey:
        findings += _broker_findings(survey)
        limits = await survey.broker_settings(LIMIT_NAMES)
        if survey.connected:
            facts = await gather_facts(app, plans, survey)
            not_checked += unread_limits(app, limits)
        else:
            facts = declared_facts(app, plans)
        if facts.transaction_prefix and not await survey.supports_exactly_once():
            findings.append(finding(_OLD_BROKER, fatal=True))
    acls = needed_acls(facts)
    findings += [
        *setting_findings(app, limits),
        *topic_findings(facts),
        *changelog_findings(facts),
        *missing_acls(acls, facts.repartition_rights),
    ]
    if survey.connected and any(acl["required"] and acl["granted"] is None for acl in acls):
        not_checked.append("The rights that are listed as unknown, of which Kafka does not tell.")
    # A topic that two agents share is judged for each of them.
    distinct = {each["message"]: each for each in findings}.values()
    return {
        "ok": all(each["level"] != "error" for each in findings),
        "app": target.group,
        "login": _login(options),
        "brokers": [
            {"id": node, "address": str(address), "reachable": node not in survey.bad_brokers}
            for node, address in survey.brokers.items()
        ],
        "topics": [topic_row(topic) for topic in facts.topics],
        "acls": acls,
        "iam": needed_actions(),
        "findings": sorted(distinct, key=lambda each: each["level"] != "error"),
        "not_checked": not_checked,
    }


def _app_findings(app: faust.App) -> Iterator[Finding]:
    """Most mistakes in an app raise when it is imported. These would wait until it starts."""
    for name, agent in app.agents.items() if is_exactly_once(settings_of(app)) else ():
        try:
            assert isinstance(agent, faust.Agent)
            refuse_inexact_agent(name, agent)
        except ConfigurationError as error:
            yield finding(str(error), fatal=True)


def _broker_findings(survey: Survey) -> Iterator[Finding]:
    advertised = {failure.address for failure in survey.bad_brokers.values()}
    for failure in survey.bad_addresses:
        if failure.address not in advertised:
            # One address that works is enough to find the brokers.
            yield finding(describe_unreachable(failure), fatal=not survey.connected)
    for node, failure in survey.bad_brokers.items():
        yield finding(describe_advertised(node, failure), fatal=True)


def _login(options: Options) -> str:
    login = str(options.get("security_protocol", "PLAINTEXT"))
    if mechanism := options.get("sasl_mechanism"):
        login += f" with {mechanism}"
    if user := options.get("sasl_plain_username"):
        login += f" as {user}"
    return login
