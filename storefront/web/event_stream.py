"""The Server-Sent Events of /api/events, which clients can resume after a stall or a reconnection."""

import asyncio
import itertools
import time
from collections import deque
from collections.abc import AsyncGenerator, Iterable
from contextlib import suppress

from storefront.escaping import serialize_json
from storefront.records import Event

MAX_RETAINED_EVENTS = 10_000
MAX_BATCH_SIZE = 100  # messages per write, which bounds the memory that a stalled client holds
KEEP_ALIVE_INTERVAL = 15  # seconds


class EventStream:
    """Retains the latest events for all clients. Not thread-safe: use it only on the server's event loop.

    Message IDs are consecutive. They start at the Unix time in microseconds, so that an ID from before a
    restart is recognized. That stays below 2**53, the limit of exact integers in JavaScript.
    """

    def __init__(self) -> None:
        self._initial_id = self._latest_id = time.time_ns() // 1000
        self._messages = deque[str](maxlen=MAX_RETAINED_EVENTS)
        self._change_event = asyncio.Event()
        self._is_closed = False

    def publish_events(self, events: Iterable[Event]) -> None:
        """Assign IDs to `events`, and wake the clients."""
        for event in events:
            self._latest_id += 1
            self._messages.append(f"id: {self._latest_id}\ndata: {serialize_json(event.as_json())}\n\n")
        self._notify_clients()

    def close(self) -> None:
        """End each client's stream after its remaining events."""
        self._is_closed = True
        self._notify_clients()

    async def read_messages(self, last_id: int | None) -> AsyncGenerator[str]:
        """Yield the text of the stream that follows the message `last_id`, until `close` is called.

        None starts at the next event, and 0 at this server's first. A `gap` message precedes the retained
        events if others were discarded, or if `last_id` is not from this server.
        """
        if last_id is None:
            last_id = self._latest_id
            # An ID without data lets a client resume even if it disconnects before its first event.
            yield f"retry: 1000\nid: {last_id}\n\n"
        else:
            last_id = last_id or self._initial_id
            yield "retry: 1000\n\n"
        while last_id != self._latest_id or not self._is_closed:
            last_discarded_id = self._latest_id - len(self._messages)
            if last_id == self._latest_id:
                if not await self._wait_for_change():
                    yield ": alive\n\n"
            elif last_discarded_id <= last_id < self._latest_id:
                start_index = last_id - last_discarded_id
                batch = list(itertools.islice(self._messages, start_index, start_index + MAX_BATCH_SIZE))
                last_id += len(batch)
                yield "".join(batch)
            else:
                is_known_id = self._initial_id <= last_id < last_discarded_id
                gap = {"event": "gap", "missed": last_discarded_id - last_id if is_known_id else None}
                last_id = last_discarded_id
                yield f"event: gap\nid: {last_id}\ndata: {serialize_json(gap)}\n\n"

    def _notify_clients(self) -> None:
        self._change_event.set()
        self._change_event = asyncio.Event()

    async def _wait_for_change(self) -> bool:
        """Return True at the next event or `close`, and False after KEEP_ALIVE_INTERVAL."""
        with suppress(TimeoutError):
            async with asyncio.timeout(KEEP_ALIVE_INTERVAL):
                return await self._change_event.wait()
        return False
