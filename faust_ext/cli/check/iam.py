"""The IAM actions that the app's sinks need. Nothing here calls AWS."""

from faust_ext.cli.check.result import IamAction
from faust_ext.sinks.firehose.sink import declared_sinks


def needed_actions() -> list[IamAction]:
    """A sink whose function chooses the streams names none, so it gets a wildcard."""
    streams = sorted({sink.stream_name or "*" for sink in declared_sinks})
    return [
        {
            "action": "firehose:PutRecordBatch",
            "resource": f"arn:aws:firehose:*:*:deliverystream/{stream}",
        }
        for stream in streams
    ]
