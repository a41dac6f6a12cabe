"""/api/events: IDs, resuming with Last-Event-ID, and gaps."""

import asyncio
import json
from unittest.mock import patch

from hypothesis import given
from hypothesis import strategies as st

from storefront.runner.steps import Step
from storefront.web import event_stream
from tests.servers.http_client import create_event, open_event_stream, read_message, send_request, start_page


def publish_events(page, sighting_ids, **fields):
    page._publish_events(Step(None, [create_event(sighting_id, **fields) for sighting_id in sighting_ids]))


def test_client_resumes_after_its_last_id_even_before_its_first_event(recognizer):
    with start_page(recognizer) as page:
        publish_events(page, [1])
        with open_event_stream(page.url) as (_, initial_message):
            pass
        publish_events(page, [2, 3])
        with open_event_stream(page.url, f"?last_event_id={initial_message['id']}") as (stream, _):
            message = read_message(stream)
        with open_event_stream(page.url, "?last_event_id=0", Last_Event_ID=message["id"]) as (stream, _):
            next_message = read_message(stream)
        with open_event_stream(page.url, Last_Event_ID="0") as (stream, _):
            first_message = read_message(stream)
        response = send_request(page.url, "GET", "/api/events", Last_Event_ID="latest")
        assert response.status == 400 and "Last-Event-ID" in json.load(response)["error"]
    assert [fields["data"]["id"] for fields in (first_message, message, next_message)] == [1, 2, 3]
    assert int(next_message["id"]) == int(message["id"]) + 1


def test_id_from_before_a_restart_gives_a_gap_and_then_every_event(recognizer):
    with start_page(recognizer) as page, open_event_stream(page.url) as (stream, _):
        publish_events(page, [1])
        last_id = read_message(stream)["id"]
    with start_page(recognizer) as page:
        publish_events(page, [1, 2])
        with open_event_stream(page.url, Last_Event_ID=last_id) as (stream, _):
            gap, *messages = (read_message(stream) for _ in range(3))
    assert (gap["event"], gap["data"]) == ("gap", {"event": "gap", "missed": None})
    assert [message["data"]["id"] for message in messages] == [1, 2]


def test_stalled_client_loses_no_retained_event_and_is_told_of_the_others(recognizer):
    retained_count = event_stream.MAX_RETAINED_EVENTS
    with start_page(recognizer) as page, open_event_stream(page.url) as (stream, _):
        # These 40 MB exceed the socket buffers, so the server is blocked when the later events arrive.
        publish_events(page, range(400), info={"padding": "x" * 100_000})
        assert read_message(stream)["data"]["id"] == 0
        publish_events(page, range(400, 400 + retained_count))
        received_count = 1
        while "event" not in (message := read_message(stream)):
            received_count += 1
        assert received_count + message["data"]["missed"] == 400
        sighting_ids = [read_message(stream)["data"]["id"] for _ in range(retained_count)]
    assert sighting_ids == list(range(400, 400 + retained_count))


@given(st.lists(st.tuples(st.integers(1, 12), st.sampled_from(["stall", "read", "reconnect"]))))
def test_each_event_is_delivered_once_in_order_or_counted_in_a_gap(actions):
    async def read_stream():
        stream, event_count = event_stream.EventStream(), 0
        reader = stream.read_messages(None)
        text = await anext(reader)
        for batch_size, action in actions:
            stream.publish_events(map(create_event, range(event_count, event_count + batch_size)))
            event_count += batch_size
            if action == "reconnect":
                reader = stream.read_messages(int(text.rpartition("\nid: ")[2].split()[0]))
            if action != "stall":
                text += await anext(reader)
        stream.close()
        return text + "".join([chunk async for chunk in reader]), event_count

    with patch.multiple(event_stream, MAX_RETAINED_EVENTS=8, MAX_BATCH_SIZE=3):
        text, event_count = asyncio.run(read_stream())
    lines, expected_id = iter(text.encode().splitlines()), 0
    while message := read_message(lines):
        if message.get("event") == "gap":
            expected_id += message["data"]["missed"]
        elif "data" in message:
            assert message["data"]["id"] == expected_id
            expected_id += 1
    assert expected_id == event_count
