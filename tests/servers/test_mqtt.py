"""`MqttPublisher` against a local mosquitto broker."""

import json
import re
import socket
import subprocess
import threading
from contextlib import closing, suppress

import paho.mqtt.client as mqtt
import pytest
from jinja2.sandbox import ImmutableSandboxedEnvironment

import storefront
from storefront.output.mqtt import MAX_BACKLOG
from tests import scenes
from tests.scenes import wait_until
from tests.servers import network


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


class Broker:
    def __init__(self, directory):
        self.config_path, self.log_path = directory / "mosquitto.conf", directory / "mosquitto.log"
        self.port, self.tls_port = find_free_port(), find_free_port()
        self.url, self.clients = f"mqtt://127.0.0.1:{self.port}", []
        self.identity = network.create_identity(directory / "broker", "localhost")
        self.config_path.write_text(
            # If started by root, mosquitto would switch to a user that cannot read `directory`.
            f"user root\nallow_anonymous true\nmax_queued_messages 0\nlistener {self.port} 127.0.0.1\n"
            f"listener {self.tls_port} 127.0.0.1\n"
            f"certfile {self.identity.certificate}\nkeyfile {self.identity.certificate_and_key}\n"
        )
        self.start()

    def start(self):
        command = [scenes.require_program("mosquitto"), "-c", self.config_path]
        with self.log_path.open("w") as log_file:
            self.process = subprocess.Popen(command, stderr=log_file)
        wait_until(lambda: "running" in self.log_path.read_text())

    def stop(self):
        self.process.terminate()
        self.process.wait()
        while self.clients:
            self.clients.pop().loop_stop()

    def collect_messages(self, topic="#"):
        """Subscribe to `topic`, and return a list to which each `(topic, payload)` is appended."""
        messages, subscribed, client = [], threading.Event(), mqtt.Client(mqtt.CallbackAPIVersion.VERSION2)
        client.on_message = lambda client, userdata, message: messages.append(
            (message.topic, message.payload.decode())
        )
        client.on_subscribe = lambda *_: subscribed.set()
        client.connect("127.0.0.1", self.port)
        client.subscribe(topic, 1)
        client.loop_start()
        self.clients.append(client)
        wait_until(subscribed.is_set)
        return messages

    def get_status(self):
        """Return the retained status, as a new subscriber receives it."""
        messages = self.collect_messages("storefront/status")
        _, payload = wait_until(lambda: messages)[0]
        return payload

    def list_client_ids(self):
        return re.findall(r" as (storefront\w+)", self.log_path.read_text())


class TcpProxy:
    """Forwards connections to `broker`. `disconnect_client` leaves the broker's side half-open."""

    def __init__(self, broker):
        self.is_accepting, self.client_sockets, self.broker_sockets = True, [], []
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"mqtt://127.0.0.1:{self.listener.getsockname()[1]}"
        threading.Thread(target=self.accept_connections, args=(broker.port,), daemon=True).start()

    def accept_connections(self, broker_port):
        with suppress(OSError):
            while client_socket := self.listener.accept()[0]:
                if not self.is_accepting:
                    client_socket.close()
                    continue
                self.client_sockets.append(client_socket)
                broker_socket = socket.create_connection(("127.0.0.1", broker_port))
                self.broker_sockets.append(broker_socket)
                for endpoints in ((client_socket, broker_socket), (broker_socket, client_socket)):
                    threading.Thread(target=self.forward_data, args=endpoints, daemon=True).start()

    def forward_data(self, source, target):
        with suppress(OSError):
            while data := source.recv(65536):
                target.sendall(data)

    def disconnect_client(self):
        self.is_accepting = False
        self.client_sockets[-1].shutdown(socket.SHUT_RDWR)

    def close(self):
        for endpoint in (self.listener, *self.client_sockets, *self.broker_sockets):
            with suppress(OSError), endpoint:
                endpoint.shutdown(socket.SHUT_RDWR)


@pytest.fixture
def broker(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    yield (broker := Broker(tmp_path))
    broker.stop()


def get_payloads(messages, topic):
    return [payload for message_topic, payload in messages if message_topic == topic]


def test_run_publishes_events_and_status(broker, run_cli, db, video, tmp_path):
    messages, events_path = broker.collect_messages(), tmp_path / "events"
    options = ["--mqtt", f"{broker.url}/home/door", "--no-discovery", "--events", events_path]
    assert run_cli("run", video, "--db", db, *options).status == 0
    wait_until(lambda: ("home/door/status", "offline") in messages)
    assert get_payloads(messages, "home/door/status") == ["online", "offline"]
    published_events = list(map(json.loads, get_payloads(messages, "home/door/events")))
    assert published_events == scenes.read_json_lines(events_path) != []
    assert all(topic.startswith("home/door/") for topic, _ in messages)


def test_retained_messages_are_republished_after_a_broker_restart(broker, caplog):
    messages = broker.collect_messages()
    with closing(storefront.MqttPublisher(broker.url)):
        wait_until(lambda: get_payloads(messages, "storefront/in_view"))
        retained = set(messages)
        broker.stop()
        broker.start()
        republished = broker.collect_messages()
        wait_until(lambda: set(republished) == retained)
    assert "the broker disconnected" in caplog.text


def test_reconnection_restores_status_and_delivers_the_newest_events_in_order(broker, caplog):
    messages = broker.collect_messages()
    with closing(TcpProxy(broker)) as proxy, closing(storefront.MqttPublisher(proxy.url)) as publisher:
        wait_until(lambda: get_payloads(messages, "storefront/in_view"))
        proxy.disconnect_client()
        wait_until(lambda: "Events are queued" in caplog.text)
        events = [{"id": event_id, "brand": "a/+/#"} for event_id in range(MAX_BACKLOG + 50)]
        for event in events:
            publisher.publish(event)
        proxy.is_accepting = True
        wait_until(lambda: len(get_payloads(messages, "storefront/events")) == MAX_BACKLOG)
        assert list(map(json.loads, get_payloads(messages, "storefront/events"))) == events[50:]
        # The broker closed the stale connection on reconnection, so its last will cannot arrive later.
        assert "already connected" in broker.log_path.read_text() and broker.get_status() == "online"
    assert "Older events are dropped" in caplog.text


def test_killed_process_goes_offline_and_its_client_id_is_reused(broker, db):
    messages = broker.collect_messages("storefront/status")
    process = scenes.start_cli("run", "browser", "--db", db, "--port", 0, "--mqtt", broker.url)
    wait_until(lambda: messages)
    process.kill()
    process.communicate()
    wait_until(lambda: get_payloads(messages, "storefront/status") == ["online", "offline"])
    storefront.MqttPublisher(broker.url).close()
    first_id, second_id = broker.list_client_ids()
    assert first_id == second_id


def test_shared_prefix_stays_online_until_both_publishers_close(broker):
    messages = broker.collect_messages()
    with closing(storefront.MqttPublisher(broker.url)):
        wait_until(lambda: get_payloads(messages, "storefront/in_view"))
        storefront.MqttPublisher(broker.url).close()
        expected_statuses = ["online", "online", "offline", "online"]
        wait_until(lambda: get_payloads(messages, "storefront/status") == expected_statuses)
    assert broker.get_status() == "offline"
    assert len(set(broker.list_client_ids())) == len(broker.list_client_ids()) == 2


def test_home_assistant_discovery_templates_render_the_published_states(broker):
    special_brand = '{{ "Joe\'s" }} 绝味 <+#>'
    events = [("enter", 1, "Kappa"), ("enter", 2, special_brand), ("leave", 1, "Kappa")]
    messages = broker.collect_messages()
    with closing(storefront.MqttPublisher(f"{broker.url}/shop front")) as publisher:
        for event_type, event_id, brand in events:
            publisher.publish({"event": event_type, "id": event_id, "brand": brand})
    wait_until(lambda: ("shop front/status", "offline") in messages)
    discovery_messages, states = broker.collect_messages("homeassistant/#"), {}
    wait_until(lambda: len(discovery_messages) == 3)
    for topic, payload in discovery_messages:
        config = json.loads(payload)
        assert re.fullmatch(r"homeassistant/(sensor|event)/[\w-]+/[\w-]+/config", topic, re.ASCII)
        assert get_payloads(messages, config["availability_topic"]) == ["online", "offline"]
        template = ImmutableSandboxedEnvironment().from_string(config["value_template"])
        latest_payload = get_payloads(messages, config["state_topic"])[-1]
        states[config["name"]] = template.render(value_json=json.loads(latest_payload))
    assert states["Last sign"] == special_brand and states["Signs in view"] == "1"
    assert json.loads(states["Sighting"]).items() >= {"event_type": "leave", "brand": "Kappa"}.items()


def test_unlisted_shop_is_published_and_named_in_home_assistant(broker):
    messages = broker.collect_messages()
    with closing(storefront.MqttPublisher(broker.url)) as publisher:
        publisher.publish({"event": "enter", "id": 1, "brand": "Kappa"})
        publisher.publish({"event": "enter", "id": 2, "brand": None, "text": "Café #1/+"})
    wait_until(lambda: ("storefront/status", "offline") in messages)
    in_view, last = (
        json.loads(get_payloads(messages, f"storefront/{name}")[-1]) for name in ("in_view", "last")
    )
    assert in_view == {"count": 2, "brands": ["Kappa"], "unlisted": ["Café #1/+"]}
    config = next(json.loads(payload) for topic, payload in messages if topic.endswith("/last/config"))
    template = ImmutableSandboxedEnvironment().from_string(config["value_template"])
    assert template.render(value_json=last) == "Café #1/+"


def test_tls_requires_a_trusted_certificate(broker, caplog):
    messages, url = broker.collect_messages(), f"mqtts://localhost:{broker.tls_port}"
    with closing(storefront.MqttPublisher(url)):
        wait_until(lambda: "is not trusted" in caplog.text)
    assert not messages
    with closing(storefront.MqttPublisher(url, trust=[broker.identity.certificate])):
        wait_until(lambda: ("storefront/status", "online") in messages)


def test_undelivered_event_count_is_logged_without_the_password(caplog):
    with closing(storefront.MqttPublisher(f"mqtt://me:hunter2@127.0.0.1:{find_free_port()}")) as publisher:
        publisher.publish({"id": 1})
    assert "1 events did not reach" in caplog.text and "hunter2" not in caplog.text
