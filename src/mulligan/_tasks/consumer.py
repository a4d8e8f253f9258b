"""How a broker's messages become jobs, and how their results become messages."""

import base64
import os
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any
from uuid import UUID

import msgspec

from mulligan._contracts.broker_retries import RetryBackend
from mulligan._contracts.enqueue import NewJob, Resplit
from mulligan._contracts.meta import Envelope, Meta, read_meta, write_meta
from mulligan._contracts.queue import Claim
from mulligan._contracts.sources import Delivery, Sink, Source
from mulligan._core.data import payloads, values
from mulligan._core.data.messages import REPLAY_HEADER, Message, inflated, read_json, text_of
from mulligan._core.data.payloads import Signature
from mulligan._core.data.text import label
from mulligan._core.dispatch.parking import SEPARATOR
from mulligan._core.errors import InvalidPayload
from mulligan._core.settings import TaskConfig
from mulligan._tasks import tracing
from mulligan._tasks.options import stored_key

MAX_PARTS = 10_000

_MAX_REFERENCE = 500

_decode_call = msgspec.json.Decoder(tuple[list[msgspec.Raw], dict[str, msgspec.Raw]]).decode


def message_of(claim: Claim) -> Message | None:
    """The message that the job came from, rebuilt from its payload and its envelope. None if there was none."""
    meta = read_meta(claim.meta)
    if (envelope := meta.message) is None:
        return None
    if envelope.raw and not meta.edited:
        return Message(claim.payload, envelope.headers, envelope.properties)
    args, kwargs = _decode_call(claim.payload)
    arguments = [*args, *kwargs.values()]
    body = bytes(arguments[0]) if arguments else b"null"
    is_json_string = body.startswith(b'"')
    if is_json_string and (envelope.binary or envelope.text or envelope.raw):
        text = msgspec.json.decode(body)
        body = base64.b64decode(text) if envelope.binary else text.encode()
    return Message(body, envelope.headers, _uncompressed(envelope.properties))


def _uncompressed(properties: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in properties.items() if name != "content_encoding"}


def _reference_of(message: Message) -> str | None:
    """The message's correlation id or id, if it can be stored as a job's reference."""
    reference = message.correlation_id or message.message_id
    if isinstance(reference, str) and 0 < len(reference) <= _MAX_REFERENCE and "\0" not in reference:
        return reference
    return None


@dataclass(frozen=True)
class Consumer:
    """Turns the messages of one source into jobs of one task, and that task's results into jobs that publish them."""

    task: str
    config: TaskConfig
    signature: Signature
    source: Source
    split: Callable[[Any], Iterable[Any]] | None
    dedup_key: Callable[[Any], object] | None
    dedup_ttl: float
    max_backlog: int
    publish_to: Sink | None
    max_payload: int
    retry_backend: RetryBackend | None = None  # set if its retries wait in the broker
    order_key: Callable[[Any], object] | None = None

    @property
    def publisher(self) -> str:
        """The built-in task that publishes this one's results."""
        return f"{self.task}.publish"

    def jobs(self, delivery: Delivery) -> list[NewJob]:
        """The jobs for a message. An unreadable one becomes a raw job, which dies with the reason when it runs."""
        try:
            return self._jobs(delivery.message, delivery.identity)
        except (Exception, SystemExit):
            job = self.raw_job(delivery)
            # The later messages of its key wait for it, if the key can be had.
            with suppress(InvalidPayload):
                job.order_key = self._order_key_of(delivery.message)
            return [job]

    def raw_job(self, delivery: Delivery) -> NewJob:
        """A job whose payload is the message's body as it came, to be decoded when the job runs."""
        message = delivery.message
        key = self._key(message, delivery.identity, "raw")
        binary = self._takes_bytes and self.split is None
        return self._job(message.body, message, key, identity=delivery.identity, raw=True, binary=binary)

    def awaits_split(self, meta: bytes | None) -> bool:
        """Whether the job holds a whole message, so that its argument is not yet the handler's."""
        if self.split is None:
            return False
        envelope = read_meta(meta).message
        return envelope is not None and envelope.raw

    def _jobs(self, message: Message, identity: str | None) -> list[NewJob]:
        body = inflated(message, self.max_payload)
        if body is not message.body:
            message = Message(body, message.headers, _uncompressed(message.properties))
        # With no key of the application's, a redelivery must still be known for one.
        if self.dedup_key is not None and (chosen := self._dedup(message)) not in (None, ""):
            identity = f"key {chosen}"
        jobs = [self._single_job(message, identity)] if self.split is None else self._split_jobs(message, identity)
        if jobs and (order_key := self._order_key_of(message)):
            for job in jobs:
                job.order_key = order_key
        return jobs

    def _order_key_of(self, message: Message) -> str | None:
        if self.order_key is None:
            return None
        try:
            chosen = self._choose_order_key(message)
            return None if chosen in (None, "") else label(str(chosen).lstrip(SEPARATOR), "its result")
        except (Exception, SystemExit) as error:
            raise InvalidPayload(f"order_key= cannot read the message: {error!r:.500}") from error

    def _single_job(self, message: Message, identity: str | None) -> NewJob:
        body, key = message.body, self._key(message, identity, "")
        if self._takes_bytes:
            return self._job(values.encode(([body], {})), message, key, binary=True)
        if self._takes_text and not _is_json_text(body):
            return self._job(values.encode(([text_of(body)], {})), message, key, text=True)
        return self._job(b"[[%b],{}]" % read_json(body).utf8, message, key)

    def _split_jobs(self, message: Message, identity: str | None) -> list[NewJob]:
        parts = self._split(message)
        if isinstance(parts, str | bytes | Mapping) or not isinstance(parts, Iterable):
            raise InvalidPayload(f"split= returned a {type(parts).__name__}; return a list, with one item for each job")
        jobs = []
        for place, part in enumerate(parts):
            if place >= MAX_PARTS:
                raise InvalidPayload(f"split= made more than {MAX_PARTS:,} jobs of one message")
            own_key = getattr(part, "dedup_key", None) if self.dedup_key is None else None
            if isinstance(own_key, str | int | UUID) and own_key != "":
                key = self._key(message, str(own_key), "part")
            else:
                key = self._key(message, identity, place)
            # Whether a part fits the handler is found out when it runs, so that one bad part dies alone.
            payload = payloads.pack([part], {}, self.max_payload)
            jobs.append(self._job(payload, message, key, binary=isinstance(part, bytes)))
        return jobs

    def _job(self, payload: bytes, message: Message, key: str | None, **envelope_fields: Any) -> NewJob:
        envelope = Envelope(self.source._name, dict(message.headers), dict(message.properties), **envelope_fields)
        return NewJob(
            self.task,
            payload,
            self.config.queue,
            self.config.priority,
            key=key,
            key_ttl=self.dedup_ttl,
            reference=_reference_of(message),
            meta=write_meta(Meta(message=envelope)),
        )

    def _key(self, message: Message, identity: str | None, part: object) -> str | None:
        if identity is None:
            return None
        return stored_key(self.task, f"message\0{identity}\0{part}\0{message.headers.get(REPLAY_HEADER, '')}")

    def arguments(self, claim: Claim) -> tuple[list[Any], dict[str, Any]]:
        return self.signature.unpack(self.payload_of(claim))

    def payload_of(self, claim: Claim) -> bytes:
        """The packed arguments. Raises what is wrong with a raw job's message, or `Resplit`."""
        payload, meta = claim.payload, read_meta(claim.meta)
        if meta.message is None or not meta.message.raw:
            return payload
        # An edit has given the handler its argument, unless the message still has to be split.
        if meta.edited and self.split is None:
            return payload
        if (message := message_of(claim)) is not None:
            try:
                jobs = self._jobs(message, meta.message.identity)
            except InvalidPayload:
                raise
            except values.InvalidValue as error:
                raise InvalidPayload(f"for split= or dedup_key=, the message {error}") from None
            except (Exception, SystemExit) as error:
                raise InvalidPayload(f"split= or dedup_key= cannot read the message: {error!r:.500}") from error
            if self.split is not None:
                raise Resplit(jobs)
            payload = jobs[0].payload
        return payload

    def publication(self, claim: Claim, result: object) -> NewJob:
        """The job that publishes a result.

        The message's id is made now and stored with the job, so every try at publishing it carries the same one.
        """
        envelope = read_meta(claim.meta).message
        properties = {} if envelope is None else envelope.properties
        correlation_id = properties.get("correlation_id") or properties.get("message_id")
        kwargs = {
            "message_id": os.urandom(16).hex(),
            "correlation_id": correlation_id if isinstance(correlation_id, str) else None,
            "binary": isinstance(result, bytes),
        }
        payload = values.encode(([result], kwargs), "publish")
        trace = tracing.context_to_pass_on(claim.meta)
        meta = write_meta(Meta(trace=trace)) if trace else None
        return NewJob(
            self.publisher, payload, claim.queue, self.config.priority, reference=f"job {claim.id}", meta=meta
        )

    @cached_property
    def _takes_text(self) -> bool:
        return self.signature.first_annotation() in (str, str | None)

    @cached_property
    def _takes_bytes(self) -> bool:
        return self.signature.first_annotation() in (bytes, bytes | None)

    @cached_property
    def _split(self) -> Callable[[Message], Any]:
        return _taking_message(self.split)

    @cached_property
    def _dedup(self) -> Callable[[Message], Any]:
        return _taking_message(self.dedup_key)

    @cached_property
    def _choose_order_key(self) -> Callable[[Message], Any]:
        return _taking_message(self.order_key)


def result_message(
    body: Any, message_id: str, correlation_id: str | None, binary: bool, trace: Mapping[str, str]
) -> Message:
    """The message for the arguments of a `Consumer.publication`, with a trace context as its headers."""
    kind = "application/octet-stream" if binary else "application/json"
    properties = {"message_id": message_id, "correlation_id": correlation_id, "content_type": kind}
    return Message(base64.b64decode(body) if binary else values.encode(body), trace, properties)


def _is_json_text(body: bytes) -> bool:
    try:
        return isinstance(read_json(body).value, str)
    except InvalidPayload:
        return False


def _taking_message(function: Any) -> Callable[[Message], Any]:
    """Adapt a function such as `split=`: it gets the `Message`, unless its annotation asks for the body as a type."""
    try:
        wanted = Signature("", function).first_annotation()
    except ValueError:
        wanted = Any
    if wanted in (Any, Message) or Message in getattr(wanted, "__args__", ()):
        return lambda message: function(message)
    if wanted is bytes:
        return lambda message: function(message.body)
    if wanted is str:
        return lambda message: function(message.text())
    return lambda message: function(values.restore(message.json(), wanted))
