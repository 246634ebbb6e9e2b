"""SQS and SNS. The clients and resources of boto3 and aiobotocore all end in `_make_api_call`."""

from __future__ import annotations

import sys
from functools import partial
from typing import Any

from racekit.libraries.base import InSource, QueueLibrary
from racekit.probes.enqueues import call_registry
from racekit.probes.enqueues.call_registry import EnqueueMethod
from racekit.probes.enqueues.messages import message, text_of
from racekit.probes.enqueues.wrapping import observe
from racekit.probes.patches import Patches
from racekit.probes.publications import Publication, Route

_PACKAGES = ("botocore", "boto3", "aiobotocore", "aioboto3")
SQS, SNS = Route("SQS", _PACKAGES), Route("SNS", _PACKAGES)
_OPERATIONS = {
    "send_message": "SendMessage",
    "send_message_batch": "SendMessageBatch",
    "publish": "Publish",
    "publish_batch": "PublishBatch",
}


def attach(patches: Patches) -> None:
    client = sys.modules["botocore.client"].BaseClient
    observe(patches, client, "_make_api_call", _api_call)
    for name, operation in _OPERATIONS.items():
        method = partial(_method, operation)
        call_registry.declare(patches, client, {name: EnqueueMethod(method)})
        call_registry.declare_telltale(patches, name, method)
    call_registry.declare_telltale(patches, "send_messages", partial(_method, "SendMessageBatch"))


def attach_to_asyncio(patches: Patches) -> None:
    observe(patches, sys.modules["aiobotocore.client"].AioBaseClient, "_make_api_call", _api_call)


def _method(operation: str, client: object, /, *_: Any, **params: Any) -> Publication | None:
    return _api_call(client, operation, params)


def _api_call(client: object, /, operation_name: str, api_params: Any) -> Publication | None:
    """Other services have operations of the same names, but not with these parameters."""
    if operation_name in ("SendMessage", "SendMessageBatch"):
        return _to_queue(api_params)
    if operation_name in ("Publish", "PublishBatch"):
        return _to_topic(api_params)
    return None


def _to_queue(params: Any) -> Publication | None:
    entries = [each for each in params.get("Entries", [params]) if "MessageBody" in each]
    if not entries:
        return None
    name = text_of(params.get("QueueUrl")).partition("?")[0].rstrip("/").rpartition("/")[2]
    delayed = all(each.get("DelaySeconds") for each in entries)
    return message(SQS, name, *(each["MessageBody"] for each in entries), delayed=delayed)


def _to_topic(params: Any) -> Publication | None:
    entries = params.get("PublishBatchRequestEntries", [params])
    bodies = [each["Message"] for each in entries if "Message" in each]
    if not bodies:
        return None
    if "PhoneNumber" in params:
        return message(SNS, "SMS", *bodies)
    arn = text_of(params.get("TopicArn") or params.get("TargetArn"))
    return message(SNS, arn.rpartition(":")[2], *bodies)


LIBRARY = QueueLibrary(
    "botocore",
    probes={"botocore.client": attach, "aiobotocore.client": attach_to_asyncio},
    source=InSource(
        "boto3",
        # The source does not show which service a client is for, so the keywords decide.
        enqueues=[],
        telltale_keywords={
            "send_message": ["MessageBody"],
            "send_message_batch": ["QueueUrl"],
            "publish": ["TopicArn", "TargetArn"],
            "publish_batch": ["TopicArn"],
        },
    ),
    only_messages=True,
)
