"""Publish events, the signs in view and an online status over MQTT."""

import hashlib
import itertools
import logging
import os
import socket
import ssl
import sys
import threading
import time
import uuid
from collections import deque
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from os import PathLike
from typing import Any, NamedTuple
from urllib.parse import unquote, urlsplit

import filelock
import platformdirs

from storefront.errors import StorefrontError, UsageError, describe_error
from storefront.escaping import serialize_json
from storefront.io.source_urls import redact_url
from storefront.io.tls import TrustStore
from storefront.output.home_assistant import build_discovery_messages

MAX_BACKLOG = 1000  # events queued while disconnected; the oldest are dropped beyond this
KEEPALIVE_INTERVAL = 20  # seconds
ACK_TIMEOUT = 3.0  # seconds that `close` waits for each acknowledgement
DEFAULT_PORTS = {"mqtt": 1883, "mqtts": 8883}
INVALID_TOPIC_CHARACTERS = frozenset("+#\0")

log = logging.getLogger("storefront")


class MqttPublisher:
    """Publishes to `mqtt[s]://[user[:password]@]host[:port][/prefix]`. Topics never contain shop names.

    Only one message is in flight at a time: the next is sent after the last is acknowledged. This preserves
    the order across an outage, and lets the status overtake queued events.
    """

    def __init__(
        self, url: str, trust: Iterable[str | PathLike[str]] = (), discovery: str | None = "homeassistant"
    ) -> None:
        """Start connecting to the broker at `url` in the background.

        `trust` lists certificate files. `discovery` is Home Assistant's discovery prefix; None disables it.
        """
        try:
            import paho.mqtt.client as mqtt
            from paho.mqtt.enums import CallbackAPIVersion
        except ImportError:
            raise StorefrontError("MQTT needs paho-mqtt. Install Storefront with its extra [mqtt].") from None
        broker = _BrokerAddress.from_url(url)
        if discovery and INVALID_TOPIC_CHARACTERS & set(discovery):
            raise UsageError(f"{discovery}: a discovery prefix must not contain + or #.")
        tls_context = TrustStore(trust).get_ca_anchors().create_context() if broker.use_tls else None
        self._display_name, self._prefix = broker.display_name, broker.prefix
        self._status_topic = f"{broker.prefix}/status"

        self._condition = threading.Condition()
        self._event_queue: deque[str] = deque()
        self._signs_in_view: dict[object, dict[str, Any]] = {}  # `enter` events by sighting id
        self._retained = {self._status_topic: "online"}  # payloads by topic
        if discovery:
            self._retained |= build_discovery_messages(discovery, broker.prefix)
        self._pending_retained: dict[str, str] = {}  # the subset of `_retained` that is still to be sent
        self._acknowledged_ids: set[int] = set()
        self._is_connected = self._is_unreachable = False  # both False until the first attempt ends
        self._is_sending = self._is_dropping_events = self._is_closed = False
        self._last_progress_time = 0.0
        self._retain_signs_in_view()

        self._client_id_lock = ExitStack()
        client_id = _acquire_client_id(broker, self._client_id_lock)
        self._client = client = mqtt.Client(CallbackAPIVersion.VERSION2, client_id)
        if broker.user is not None:
            client.username_pw_set(broker.user, broker.password or os.environ.get("STOREFRONT_MQTT_PASSWORD"))
        if tls_context:
            client.tls_set_context(tls_context)
        client.will_set(self._status_topic, "offline", qos=1, retain=True)
        client.reconnect_delay_set(1, 10)
        client.on_connect, client.on_connect_fail = self._on_connect, self._on_connect_fail
        client.on_disconnect, client.on_message = self._on_disconnect, self._on_status
        client.on_publish = self._on_acknowledgement
        client.connect_async(broker.host, broker.port, KEEPALIVE_INTERVAL)
        client.loop_start()
        threading.Thread(target=self._run_send_loop, daemon=True).start()

    def publish(self, event: dict[str, Any]) -> None:
        """Queue `event`, a result of `Event.as_json`, for sending. Never blocks on the network."""
        payload = serialize_json(event)
        with self._condition:
            self._event_queue.append(payload)
            while len(self._event_queue) > MAX_BACKLOG and not self._is_connected:
                self._event_queue.popleft()
                if not self._is_dropping_events:
                    log.warning(
                        f"{self._display_name}: {MAX_BACKLOG} events are queued for the broker. "
                        "Older events are dropped."
                    )
                self._is_dropping_events = True
            if event.get("event") == "enter":
                self._signs_in_view[event.get("id")] = dict(event)
                self._retain_message(f"{self._prefix}/last", payload)
            else:
                self._signs_in_view.pop(event.get("id"), None)
            self._retain_signs_in_view()

    def close(self) -> None:
        """Send the queued messages and the status `offline`, and disconnect.

        Stops waiting if the broker is unreachable, or acknowledges nothing for `ACK_TIMEOUT` seconds.
        """
        with self._condition:
            self._last_progress_time = time.monotonic()
            while (
                self._has_pending_messages()
                and not self._is_unreachable
                and time.monotonic() - self._last_progress_time < ACK_TIMEOUT
            ):
                self._condition.wait(0.1)
            self._is_closed = True
            is_responsive = self._is_connected and not self._has_pending_messages()
            self._condition.notify_all()
        if self._event_queue:
            log.warning(f"{self._display_name}: {len(self._event_queue)} events did not reach the broker.")
        offline_message = self._client.publish(self._status_topic, "offline", qos=1, retain=True)
        if is_responsive and not offline_message.rc:
            offline_message.wait_for_publish(ACK_TIMEOUT)
        self._client.disconnect()
        self._client.loop_stop()
        self._client_id_lock.close()

    def _has_pending_messages(self) -> bool:
        return bool(self._event_queue or self._pending_retained or self._is_sending)

    def _retain_message(self, topic: str, payload: str) -> None:
        with self._condition:
            self._retained[topic] = self._pending_retained[topic] = payload
            self._condition.notify_all()

    def _retain_signs_in_view(self) -> None:
        events = self._signs_in_view.values()
        brands = {event["brand"] for event in events if event.get("brand")}
        state = {"count": len(events), "brands": sorted(brands)}
        if texts := {event["text"] for event in events if not event.get("brand") and event.get("text")}:
            state["unlisted"] = sorted(texts)
        self._retain_message(f"{self._prefix}/in_view", serialize_json(state))

    def _run_send_loop(self) -> None:
        while message := self._dequeue_message():
            # paho invokes callbacks while it holds its lock, so holding `_condition` here could deadlock.
            self._wait_for_acknowledgement(self._client.publish(**message, qos=1).mid)

    def _dequeue_message(self) -> dict[str, Any] | None:
        """Block until a message can be sent, and return it, retained ones first. Return None once closed."""
        with self._condition:
            self._condition.wait_for(
                lambda: (
                    self._is_closed or (self._is_connected and (self._pending_retained or self._event_queue))
                )
            )
            if self._is_closed:
                return None
            self._is_sending = True
            if not self._pending_retained:
                return {"topic": f"{self._prefix}/events", "payload": self._event_queue.popleft()}
            topic = next(iter(self._pending_retained))
            return {"topic": topic, "payload": self._pending_retained.pop(topic), "retain": True}

    def _wait_for_acknowledgement(self, message_id: int) -> None:
        """Block until `message_id` is acknowledged. paho retransmits the message after a reconnection."""
        with self._condition:
            self._condition.wait_for(lambda: self._is_closed or message_id in self._acknowledged_ids)
            self._is_sending, self._last_progress_time = False, time.monotonic()
            self._acknowledged_ids.clear()
            self._condition.notify_all()

    def _on_acknowledgement(self, client: Any, userdata: Any, message_id: int, *_: Any) -> None:
        with self._condition:
            self._acknowledged_ids.add(message_id)
            self._condition.notify_all()

    def _on_connect(self, client: Any, userdata: Any, flags: Any, reason: Any, properties: Any) -> None:
        if reason.is_failure:
            self._mark_unreachable(f"refused the connection ({reason})")
            return
        if self._is_unreachable:
            log.info(f"{self._display_name}: reconnected to the broker.")
        client.subscribe(self._status_topic)
        with self._condition:
            self._is_connected, self._is_unreachable, self._is_dropping_events = True, False, False
            self._pending_retained = dict(self._retained)  # a restarted broker may have lost them
            self._condition.notify_all()

    def _on_status(self, client: Any, userdata: Any, message: Any) -> None:
        """Restore `online` if another run with this prefix, or a late last will, publishes `offline`."""
        if message.payload == b"offline" and not message.retain:
            self._retain_message(self._status_topic, "online")

    def _on_connect_fail(self, *_: Any) -> None:
        error = sys.exception()  # paho calls this from its `except` block, without passing the exception
        if isinstance(error, ssl.SSLCertVerificationError):
            detail = error.verify_message.rstrip(".")
            self._mark_unreachable(f"is not trusted ({detail}); pass its certificate or its CA's to --trust")
        elif error:
            self._mark_unreachable(f"is unreachable ({describe_error(error)})")
        else:
            self._mark_unreachable("is unreachable")

    def _on_disconnect(self, *_: Any) -> None:
        self._mark_unreachable("disconnected")

    def _mark_unreachable(self, reason: str) -> None:
        """Record a connection failure, and log `reason` once for each outage."""
        with self._condition:
            if not (self._is_unreachable or self._is_closed):
                log.warning(f"{self._display_name}: the broker {reason}. Events are queued while retrying.")
            self._is_connected, self._is_unreachable = False, True


class _BrokerAddress(NamedTuple):
    display_name: str
    """The URL without credentials, for messages."""
    host: str
    port: int
    use_tls: bool
    prefix: str
    user: str | None
    password: str

    @classmethod
    def from_url(cls, url: str) -> "_BrokerAddress":
        scheme, _, remainder = url.partition("://") if "://" in url else ("mqtt", "", url)
        credentials, _, location = remainder.rpartition("@")
        user, _, password = map(unquote, credentials.partition(":"))
        name = redact_url(f"{scheme}://{location.partition('/')[0]}")
        with suppress(ValueError):
            parsed = urlsplit(f"//{location}", allow_fragments=False)
            prefix = unquote(parsed.path.strip("/")) or "storefront"
            if scheme in DEFAULT_PORTS and parsed.hostname and not INVALID_TOPIC_CHARACTERS & set(prefix):
                port = parsed.port or DEFAULT_PORTS[scheme]
                return cls(name, parsed.hostname, port, scheme == "mqtts", prefix, user or None, password)
        raise UsageError(f"{name}: expected mqtt://host[:port][/prefix], with no + or # in the prefix.")


def _acquire_client_id(broker: _BrokerAddress, lock_stack: ExitStack) -> str:
    """Return a client id that is stable across restarts, so that the broker drops a stale connection.

    Two clients with the same id would disconnect each other. Each concurrent run therefore holds a file
    lock on its id, which is released when `lock_stack` closes.
    """
    lock_directory = platformdirs.user_state_path("storefront") / "mqtt"
    identity = socket.gethostname(), uuid.getnode(), str(lock_directory), broker.prefix
    for run_index in itertools.count():
        # Every broker must accept ids of up to 23 alphanumeric characters.
        client_id = "storefront" + hashlib.sha256(repr((identity, run_index)).encode()).hexdigest()[:13]
        try:
            lock_directory.mkdir(0o700, parents=True, exist_ok=True)
            lock = filelock.FileLock(lock_directory / client_id, timeout=0, thread_local=False)
            lock_stack.enter_context(lock)
            return client_id
        except filelock.Timeout:
            continue
        except OSError:  # for example, a read-only home directory
            break
    return "storefront" + uuid.uuid4().hex[:13]
