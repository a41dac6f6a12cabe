"""The HTTP API, access control and port selection."""

import json
import os
import signal
import socket
import ssl
import sys
from contextlib import ExitStack, closing
from urllib.parse import quote, urlsplit
from urllib.request import Request, urlopen

import pytest

import storefront
from storefront.io.images import encode_jpeg
from storefront.web import ports
from tests import scenes
from tests.scenes import list_brands, make_shop, render_frame
from tests.servers.http_client import FORM_HEADERS, TANDOOR_JPEG, encode_form
from tests.servers.server_process import run_live_page, run_server


@pytest.fixture(scope="module")
def server(db):
    with run_server("serve", "--db", db) as server_process:
        yield server_process


def test_recognize_returns_a_record(server):
    # `curl --data-binary` sends this Content-Type.
    record = server.post_api("recognize", TANDOOR_JPEG, Content_Type="application/x-www-form-urlencoded")
    assert urlsplit(server.url).hostname == "127.0.0.1"
    assert (record["source"], record["size"], list_brands(record["detections"])) == (
        "upload",
        [640, 480],
        ["Tandoor"],
    )


def test_multipart_upload_returns_the_same_record_with_its_file_name(server):
    record = server.post_api("recognize", encode_form(("café.jpg", TANDOOR_JPEG)), **FORM_HEADERS)
    assert record["source"] == "café.jpg"
    assert record["detections"] == server.post_api("recognize", TANDOOR_JPEG)["detections"]


def test_min_score_applies_to_a_single_request(server, db):
    jpeg = encode_jpeg(render_frame(make_shop("Tandoor"), make_shop("BRAXTEN"), make_shop("ZEPHYR INN"))[0])
    all_brands = list_brands(storefront.Recognizer(db, min_score=0).recognize(storefront.read_image(jpeg)))
    assert list_brands(server.post_api("recognize?min_score=0", jpeg)["detections"]) == all_brands
    form_record = server.post_api("recognize", encode_form(("a", jpeg), min_score=0), **FORM_HEADERS)
    assert list_brands(form_record["detections"]) == all_brands
    assert len(server.post_api("recognize", jpeg)["detections"]) < len(all_brands)


def test_health_returns_the_brand_count(server, recognizer):
    assert json.load(server.send_request("GET", "/health")) == {
        "status": "ok",
        "brands": len(recognizer.brands),
    }


@pytest.mark.parametrize(
    "path, body, headers, status, expected_message",
    [
        ("recognize", b"not an image", {}, 400, "not a JPEG"),
        ("recognize", b"", {}, 400, "0 files"),
        ("recognize", encode_form(("a", TANDOOR_JPEG), ("b", TANDOOR_JPEG)), FORM_HEADERS, 400, "2 files"),
        ("recognize", encode_form(image="shop.jpg"), FORM_HEADERS, 400, "image=@shop.jpg"),
        ("recognize", encode_form(("a", TANDOOR_JPEG))[:-500], FORM_HEADERS, 400, "form cannot be read"),
        ("recognize", TANDOOR_JPEG, {"Content_Type": "multipart/form-data"}, 400, "form cannot be read"),
        ("recognize?min_score=50", TANDOOR_JPEG, {}, 400, "between 0 and 1"),
        ("recognize?min_score=nan", TANDOOR_JPEG, {}, 400, "between 0 and 1"),
        ("brands?name=", b"", {}, 400, "name"),
        ("brands/remove?name=Nobody", b"", {}, 400, "no brand"),
        ("sightings/999/correct", b"", {}, 404, "no longer kept"),
        ("undo?change_id=1", b"", {}, 400, "undone already"),
        ("undo?change_id=1&server_id=stale", b"", {}, 410, "restarted"),
        ("frame", TANDOOR_JPEG, {}, 400, "source browser"),
        ("recognize", b"x", {"Content_Length": "60000000"}, 413, "50 MB"),
        ("recognize", TANDOOR_JPEG, {"Host": "other.example"}, 403, "Host header"),
        ("recognize", TANDOOR_JPEG, {"Origin": "http://other.example"}, 403, "Cross-site"),
        ("recognize", TANDOOR_JPEG, {"Origin": "null"}, 403, "Cross-site"),
        ("recognize", TANDOOR_JPEG, {"Sec_Fetch_Site": "cross-site"}, 403, "Cross-site"),
    ],
    ids=lambda value: "" if isinstance(value, bytes | dict) else None,
)
def test_invalid_requests_return_a_status_and_an_error_message(
    server, path, body, headers, status, expected_message
):
    response = server.send_request("POST", f"/api/{path}", body, **headers)
    assert response.status == status
    assert expected_message in json.load(response)["error"]


def test_uploads_over_the_concurrency_limit_are_not_read(server):
    size, address = 45_000_000, urlsplit(server.url)
    request_head = (
        f"POST /api/recognize HTTP/1.1\r\nHost: {address.netloc}\r\nContent-Length: {size}\r\n\r\n".encode()
    )
    with ExitStack() as stack:
        clients = []
        for _ in range(3):
            clients.append(stack.enter_context(socket.create_connection((address.hostname, address.port))))
            clients[-1].sendall(request_head)
            # The round trip ensures that the uploads queue in order.
            assert server.send_request("GET", "/health").status == 200
        clients[1].sendall(bytes(size - 1))
        clients[2].settimeout(2)
        with pytest.raises(TimeoutError):
            clients[2].sendall(bytes(size - 1))
    assert list_brands(server.post_api("recognize", TANDOOR_JPEG)["detections"]) == ["Tandoor"]


def test_serve_reloads_its_database_and_exits_cleanly_on_sigterm(db_copy, tmp_path):
    with run_server("serve", "--db", db_copy) as server:
        storefront.remove_brand(db_copy, "Tandoor")
        scenes.wait_until(lambda: not server.post_api("recognize", TANDOOR_JPEG)["detections"])
        moved_db = db_copy.rename(tmp_path / "moved.db")
        assert "no such database" in scenes.wait_until(lambda: server.get_state()["database"]["error"])
        assert server.send_request("POST", "/api/brands?name=Kappa").status == 400 and not db_copy.exists()
        moved_db.rename(db_copy)
        scenes.wait_until(lambda: not server.get_state()["database"]["error"])
        assert server.stop(signal.SIGTERM) == 0


def test_name_list_and_svg_uploads_are_enrolled_and_undone(db_copy):
    names = "\ufeffName;Floor\r\nKappa;2\r\nCafé Noir;1\r\n".encode()
    svg = b"""<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 90 60"><circle cx="20" cy="20" r="14"/>
        <path d="M5 55l15-14 12 14zM40 8h40v9h-28v8h22v8h-22v9h28v10h-40zM84 8h4v18h-4z"/></svg>"""
    with run_server("serve", "--db", db_copy) as server:
        original_brands = storefront.Recognizer(db_copy).brands
        list_result = server.post_api("brands", encode_form(("shops.csv", names)), **FORM_HEADERS)
        server.post_api("brands?name=Kappa", encode_form(("kappa.svg", svg)), **FORM_HEADERS)
        assert list_result["message"] == "Enrolled Kappa, Café Noir."
        assert storefront.Recognizer(db_copy).get_brand_info("Kappa") == {"Floor": 2}
        error_response = server.send_request(
            "POST", "/api/brands", encode_form(("invalid.txt", b"_not")), **FORM_HEADERS
        )
        assert json.load(error_response)["error"].startswith("invalid.txt, line 1")
        server.post_api(f"undo?change_id={list_result['change_id']}")  # the later edit is preserved
    assert storefront.Recognizer(db_copy).brands == sorted([*original_brands, "Kappa"])


def test_unsupported_script_in_a_name_returns_a_warning(db_copy):
    with run_server("serve", "--db", db_copy) as server:
        assert not server.post_api("brands?name=Kappa")["warning"]
        assert "كارفور" in server.post_api(f"brands?name={quote('كارفور')}")["warning"]


def test_reload_keeps_its_source_and_duplicated_tab_gets_a_new_source(db):
    def get_source_names():
        return [source["name"] for source in server.get_state()["sources"]]

    with run_live_page("phone=browser", "--db", db) as server:
        server.post_api("frame?device_id=old", TANDOOR_JPEG)
        server.post_api("frame?device_id=new&previous_device_id=old", TANDOOR_JPEG)
        server.post_api("frame?device_id=old", TANDOOR_JPEG)  # in flight during the reload
        assert get_source_names() == ["phone"]
        scenes.wait_until(
            lambda: (
                server.post_api("frame?device_id=old", TANDOOR_JPEG)
                or get_source_names() == ["phone", "phone 2"]
            )
        )


def test_uploaded_frames_produce_server_sent_events(db):
    with run_live_page("browser", "--db", db) as server:
        stream = server.send_request("GET", "/api/events")
        server.post_api("frame?device_id=1", encode_jpeg(render_frame(make_shop("Velomar"))[0]))
        enter, leave = (
            json.loads(next(line for line in stream if line.startswith(b"data: "))[6:]) for _ in range(2)
        )
    assert stream.headers["Content-Type"] == "text/event-stream"
    assert (enter["event"], leave["event"], enter["source"]) == ("enter", "leave", "browser")
    assert (enter["brand"], enter["info"], enter["bearing"]) == ("Velomar", {"floor": 2}, "ahead")


def test_show_displays_steps_from_the_caller(recognizer, video):
    with closing(storefront.LivePage(recognizer, port=0)) as page:
        entered_brands = []
        for step in storefront.run(video, recognizer, end=3):
            page.show(step)
            entered_brands += [event.brand for event in step.events if event.event == "enter"]
        state = json.load(urlopen(page.url + "api/state"))
    assert [source["name"] for source in state["sources"]] == [str(video)]
    assert [row["brand"] for row in state["sightings"]] == entered_brands != []


def test_host_requires_tls_and_a_token_that_persist_across_restarts(db, tmp_path):
    environment, tokens, ssl_context = os.environ | {"XDG_STATE_HOME": str(tmp_path)}, [], None
    for _ in range(2):
        with run_server("serve", "--db", db, "--host", "127.0.0.1", env=environment) as server:
            ssl_context = ssl_context or ssl.create_default_context(cafile=tmp_path / "storefront/tls.pem")
            tokens.append(token := server.url.split("token=")[1])
            for path in ("/", "/openapi.json", "/main.js", "/api/state", "/api/events", "/?token=%C3%A9"):
                assert server.send_request("GET", path, ssl_context=ssl_context).status == 401
            login_response = server.send_request("GET", f"/?token={token}", ssl_context=ssl_context)
            cookie = login_response.headers["Set-Cookie"]
            for auth_headers in ({"Cookie": cookie.split(";")[0]}, {"Authorization": f"Bearer {token}"}):
                response = server.send_request("GET", "/api/state", ssl_context=ssl_context, **auth_headers)
                assert response.status == 200
    assert tokens[0] == tokens[1]
    assert not any(path.stat().st_mode & 0o077 for path in (tmp_path / "storefront").iterdir())


@pytest.mark.skipif(sys.platform != "linux", reason="XDG_STATE_HOME sets the state directory only on Linux")
@pytest.mark.parametrize(
    "hostname, requested_host",
    [("Küche", "xn--kche-0ra.local"), ("店.local", "xn--hxt.local"), ("\udcff", "localhost")],
)
def test_non_ascii_and_invalid_hostnames_are_supported(
    recognizer, tmp_path, monkeypatch, hostname, requested_host
):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    monkeypatch.setattr(socket, "gethostname", lambda: hostname)
    with closing(storefront.LivePage(recognizer, host="127.0.0.1", port=0)) as page:
        ssl_context = ssl.create_default_context(cafile=tmp_path / "storefront/tls.pem")
        with socket.create_connection(("127.0.0.1", urlsplit(page.url).port)) as tcp_socket:
            ssl_context.wrap_socket(tcp_socket, server_hostname=requested_host).close()
        assert urlopen(Request(page.url, headers={"Host": requested_host}), context=ssl_context).status == 200


def test_restart_reuses_its_port_even_if_the_default_port_is_free(db, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))

    def select_port(database):
        with closing((listener := ports.Listener("127.0.0.1", None, database)).socket):
            return listener.port

    with socket.create_server(("127.0.0.1", 0)) as occupied_socket:
        default_port = occupied_socket.getsockname()[1]
        monkeypatch.setattr(ports, "DEFAULT_PORTS", range(default_port, default_port + 20))
        fallback_port = select_port(db)
    assert fallback_port != default_port
    assert (select_port(db), select_port(tmp_path / "other.db")) == (fallback_port, default_port)
    monkeypatch.setattr(ports, "RESTART_WINDOW", 0)
    assert select_port(db) == default_port
