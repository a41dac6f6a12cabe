"""An HTTP client for a `LivePage` in the test's own process, or for a proxy in front of a server."""

import http.client
import json
from contextlib import closing, contextmanager
from urllib.parse import urlsplit

import storefront
from storefront.io.images import encode_jpeg
from storefront.records import Event
from tests.scenes import make_shop, render_frame

TANDOOR_JPEG = encode_jpeg(render_frame(make_shop("Tandoor"))[0])
FORM_HEADERS = {"Content_Type": "multipart/form-data; boundary=separator"}


def encode_form(*files, **fields):
    parts = [
        *((f'name="image"; filename="{name}"', content) for name, content in files),
        *((f'name="{name}"', str(value).encode()) for name, value in fields.items()),
    ]
    header_template = "--separator\r\nContent-Disposition: form-data; {}\r\n\r\n"
    return (
        b"".join(header_template.format(name).encode() + content + b"\r\n" for name, content in parts)
        + b"--separator--\r\n"
    )


def send_request(url, method, path, body=None, ssl_context=None, **headers):
    """Return the response of the server at `url`. Underscores in the names of `headers` become hyphens."""
    address = urlsplit(url).netloc
    connection = (
        http.client.HTTPSConnection(address, context=ssl_context, timeout=90)
        if ssl_context
        else http.client.HTTPConnection(address, timeout=90)
    )
    connection.request(method, path, body, {name.replace("_", "-"): value for name, value in headers.items()})
    return connection.getresponse()


def start_page(recognizer, **options):
    """Return a context manager for a `LivePage` on an ephemeral port."""
    return closing(storefront.LivePage(recognizer, port=0, **options))


def create_event(sighting_id, **fields):
    """Return an `enter` event, in which `fields` override the defaults."""
    defaults = {"event": "enter", "source": "door", "brand": "Kappa", "score": 0.9, "box": (0, 0, 9, 9)}
    defaults |= {"info": {}, "bearing": "left", "time": 1.0, "since": 1.0, "until": 1.0}
    return Event(id=sighting_id, **defaults | fields)


def read_message(lines):
    """Return the fields of the next Server-Sent Event in `lines`, with `data` parsed. None at the end."""
    fields = {}
    for line in lines:
        name, _, value = line.decode().rstrip("\n").partition(": ")
        if name:
            fields[name] = json.loads(value) if name == "data" else value
        elif fields:
            return fields
    return None


@contextmanager
def open_event_stream(url, query="", **options):
    """Yield the response of /api/events and its initial message. `options` are those of `send_request`."""
    with send_request(url, "GET", f"/api/events{query}", **options) as response:
        assert response.status == 200
        yield response, read_message(response)
