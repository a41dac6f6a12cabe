"""The reverse-proxy set-up of docs/http-api.md, behind a real nginx on the loopback interface."""

import json
import os
import re
import shlex
import socket
import ssl
import subprocess
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from tests import scenes
from tests.servers.browser import launch_browser
from tests.servers.http_client import TANDOOR_JPEG, open_event_stream, read_message, send_request, start_page
from tests.servers.network import create_identity, serve_http
from tests.servers.server_process import run_server

MANUAL_PATH = Path(__file__).parents[2] / "docs/http-api.md"
PUBLIC_HOSTNAME = "signs.example.org"
TOKEN = "0123456789abcdef"


def read_code_block(language):
    """Return the first block in `language` of the manual's section on reverse proxies."""
    section = MANUAL_PATH.read_text(encoding="utf-8").partition("## Behind a reverse proxy")[2]
    return re.search(f"```{language}\n(.*?)```", section, re.DOTALL)[1]


def is_listening(port):
    with socket.socket() as client_socket:
        return client_socket.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def run_nginx(program, directory, upstream_url):
    """Run the manual's server block with other ports and certificates. Yield the URL and a TLS context."""
    authority = create_identity(directory / "authority", "Test CA", is_ca=True)
    identity = create_identity(directory / "proxy", "127.0.0.1", authority)
    with socket.create_server(("127.0.0.1", 0)) as free_socket:
        port = free_socket.getsockname()[1]
    server_block = read_code_block("nginx").replace("listen 443", f"listen 127.0.0.1:{port}")
    server_block = server_block.replace("127.0.0.1:8000", urlsplit(upstream_url).netloc)
    server_block = re.sub(r"/etc/ssl/\S+\.pem", str(identity.certificate_and_key), server_block)
    temp_paths = "".join(
        f"{name}_temp_path {name};" for name in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    )
    (directory / "nginx.conf").write_text(
        "daemon off; master_process off; pid nginx.pid; events {}\n"
        f"http {{ access_log off; {temp_paths}\n{server_block} }}"
    )
    ssl_context = ssl.create_default_context(cafile=authority.certificate)
    ssl_context.verify_flags &= ~ssl.VERIFY_X509_STRICT  # the test certificates have no key identifiers
    with subprocess.Popen([program, "-p", directory, "-c", "nginx.conf", "-e", "stderr"]) as process:
        try:
            scenes.wait_until(lambda: process.poll() is not None or is_listening(port))
            assert process.poll() is None
            yield f"https://127.0.0.1:{port}", ssl_context
        finally:
            process.terminate()


@pytest.mark.parametrize("command", [["serve"], ["run", "browser"]], ids=lambda command: command[0])
def test_documented_setup_works_behind_nginx(command, db_copy, tmp_path):
    program = scenes.require_program("nginx")
    options = shlex.split(read_code_block("sh"))[2:]  # `run_server` appends its own --port
    options[options.index("brands.db")] = db_copy
    environment = os.environ | {"STOREFRONT_TOKEN": TOKEN, "XDG_STATE_HOME": str(tmp_path / "state")}
    with (
        run_server(*command, *options, env=environment) as server,
        run_nginx(program, tmp_path, server.url) as (url, ssl_context),
    ):
        host = f"{PUBLIC_HOSTNAME}:{urlsplit(url).port}"
        request = partial(send_request, url, ssl_context=ssl_context, Host=host)
        assert json.load(request("GET", "/health")) == {"status": "ok"}
        assert request("POST", "/api/recognize", TANDOOR_JPEG).status == 401
        assert request("GET", "/health", Host="other.example").status == 403

        cookie = request("GET", f"/?token={TOKEN}").headers["Set-Cookie"]
        assert "Secure" in cookie
        page_headers = {"Cookie": cookie.split(";")[0], "Origin": f"https://{host}"}
        assert request("POST", "/api/image", TANDOOR_JPEG, **page_headers).status == 200
        refusal = request("POST", "/api/brands/remove?name=Tandoor", **page_headers)
        assert refusal.status == 403 and "read-only" in json.load(refusal)["error"]

        # nginx refuses more than 1 MB by default.
        large_jpeg, authorization = TANDOOR_JPEG + bytes(3_000_000), f"Bearer {TOKEN}"
        record = json.load(request("POST", "/api/recognize", large_jpeg, Authorization=authorization))
        assert scenes.list_brands(record["detections"]) == ["Tandoor"]

        # If nginx buffered the stream, no message would arrive.
        stream_options = {"ssl_context": ssl_context, "Host": host, "Authorization": authorization}
        with open_event_stream(url, **stream_options) as (stream, initial_message):
            assert "id" in initial_message
            if command[0] == "run":
                request("POST", "/api/frame?device_id=1", TANDOOR_JPEG, **page_headers)
                assert read_message(stream)["data"]["brand"] == "Tandoor"
    assert TOKEN not in server.url + server.stderr
    assert not (tmp_path / "state").exists()
    if command[0] == "serve":
        assert "127.0.0.1,127.0.0.1 POST /api/recognize 200" in server.stderr


def test_browser_logs_in_through_nginx_and_calls_the_api_from_an_allowed_origin(recognizer, tmp_path):
    program = scenes.require_program("nginx")
    (tmp_path / "index.html").write_text("<title>App</title>")
    call_api = """async ([url, token, bytes]) => {
        const headers = { Authorization: `Bearer ${token}`, "Content-Type": "image/jpeg" };
        const body = new Uint8Array(bytes);
        const response = await fetch(`${url}/api/recognize`, { method: "POST", headers, body });
        const events = new EventSource(`${url}/api/events?token=${token}&last_event_id=1`);
        const gap = await new Promise((resolve, reject) => {
            events.addEventListener("gap", resolve);
            events.onerror = reject;
        });
        return [(await response.json()).detections[0].brand, JSON.parse(gap.data).event];
    }"""
    with (
        serve_http(partial(SimpleHTTPRequestHandler, directory=tmp_path)) as app,
        start_page(
            recognizer, host="127.0.0.1", tls=False, token=TOKEN, allowed_origins=app.origin
        ) as server,
        run_nginx(program, tmp_path, server.url) as (url, _),
        launch_browser("chromium") as browser,
    ):
        page = browser.new_page(ignore_https_errors=True)
        page.goto(app.origin)
        assert page.evaluate(call_api, [url, TOKEN, list(TANDOOR_JPEG)]) == ["Tandoor", "gap"]
        page.goto(url)
        page.get_by_label("Address or token").fill(TOKEN)
        with page.expect_response(lambda response: "/api/state" in response.url and response.ok):
            page.get_by_role("button", name="Open").click()
        assert page.evaluate("async () => (await fetch('api/image/close', { method: 'POST' })).status") == 200
