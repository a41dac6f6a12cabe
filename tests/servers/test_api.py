"""The HTTP API as a service: its OpenAPI document, uploads, health check, access options and request log."""

import dataclasses
import json
import logging
import os
import re
from urllib.parse import quote, urlencode

import jsonschema
import openapi_spec_validator
import pytest

import storefront
from storefront.records import Detection, Event, Record
from storefront.web import openapi
from storefront.web.access_policy import normalize_host, normalize_origin
from tests import scenes
from tests.geo_data import write_photo
from tests.servers.http_client import (
    FORM_HEADERS,
    TANDOOR_JPEG,
    create_event,
    encode_form,
    send_request,
    start_page,
)
from tests.servers.server_process import run_server

TOKEN = 'k+/=%41&;,"\\token=9?'  # each of these characters is special in a URL or a cookie
AUTHORIZATION = {"Authorization": f"Bearer {TOKEN}"}
APP_ORIGIN = "https://app.example.org"


@pytest.fixture(scope="module")
def page(recognizer):
    options = {"allowed_hosts": ["Signs.example.org"], "allowed_origins": [f"{APP_ORIGIN}:443/"]}
    with start_page(recognizer, host="127.0.0.1", tls=False, token=TOKEN, **options) as live_page:
        yield live_page


def validate_content(content, schema):
    """Validate `content` against a `schema` of the document. Here, an undocumented field is an error."""
    schemas = {
        name: {"additionalProperties": False} | value
        for name, value in openapi.load_document()["components"]["schemas"].items()
    }
    jsonschema.validate(content, schema | {"components": {"schemas": schemas}})


def call_api(page, method, path, body=None, **headers):
    """Return the status and content of a response, after validating both against the OpenAPI document."""
    response, document = send_request(page.url, method, path, body, **headers), openapi.load_document()
    description = document["paths"][path.partition("?")[0]][method.lower()]["responses"][str(response.status)]
    if "$ref" in description:
        description = document["components"]["responses"][description["$ref"].rpartition("/")[2]]
    content = json.load(response)
    validate_content(content, description["content"][response.headers.get_content_type()]["schema"])
    return response.status, content


def test_openapi_document_is_valid_and_lists_the_public_routes(page):
    _, document = call_api(page, "GET", "/openapi.json", **AUTHORIZATION)
    openapi_spec_validator.validate(document)
    assert document["info"]["version"] == storefront.__version__
    assert {(method.upper(), path) for path, methods in document["paths"].items() for method in methods} == {
        (route.method, route.resource.canonical)
        for route in page._runner.app.router.routes()
        if route.handler.__module__ == "storefront.web.api" and route.method != "HEAD"
    }


@pytest.mark.parametrize(
    "record_type, absent_names",
    [(Record, {"frame", "time", "page"}), (Detection, {"id"}), (Event, {"snapshot"})],
)
def test_schemas_have_every_field_of_the_records(record_type, absent_names):
    schema = openapi.load_document()["components"]["schemas"][record_type.__name__]
    assert (
        set(schema["properties"]) == {field.name for field in dataclasses.fields(record_type)} - absent_names
    )


def test_events_match_their_schema():
    for event in (create_event(1, alternatives=("A",)), create_event(2, brand=None, text="Masala Zone")):
        validate_content(json.loads(json.dumps(event.as_json())), {"$ref": "#/components/schemas/Event"})


@pytest.mark.parametrize(
    "method, path",
    [("POST", "/api/recognize"), ("GET", "/api/events"), ("GET", "/health"), ("GET", "/openapi.json")],
)
def test_each_endpoint_returns_its_documented_errors(page, method, path):
    status, content = call_api(page, method, f"{path}?minscore=0.2", **AUTHORIZATION)
    assert status == 400 and "Unknown parameter 'minscore'" in content["error"]
    assert call_api(page, method, path, Host="other.example", **AUTHORIZATION)[0] == 403
    assert call_api(page, method, path, Authorization="Bearer wrong")[0] == (
        200 if path == "/health" else 401
    )


@pytest.mark.parametrize(
    "query, fields, expected_message",
    [
        ("", {"threshold": 0.2}, "Unknown form field 'threshold'. This endpoint accepts: min_score."),
        ("?min_score=0.2&min_score=0.9", {}, "min_score is given 2 times"),
        ("?min_score=0.2", {"min_score": 0.9}, "min_score is given 2 times"),
    ],
)
def test_unknown_or_repeated_fields_are_refused(page, query, fields, expected_message):
    form = encode_form(("a.jpg", TANDOOR_JPEG), **fields)
    status, content = call_api(page, "POST", f"/api/recognize{query}", form, **FORM_HEADERS, **AUTHORIZATION)
    assert status == 400 and expected_message in content["error"]


def test_upload_gets_the_record_that_run_gives_the_photo(page, recognizer, tmp_path):
    photo = write_photo(
        tmp_path / "shop.jpg",
        scenes.render_frame(scenes.make_shop("Velomar"))[0],
        (52.2, -0.12),
        gps={"GPSImgDirection": 90},
        camera={"DateTimeOriginal": "2026:05:01 10:30:00", "OffsetTimeOriginal": "+01:00"},
    )
    path = "/api/recognize?" + urlencode({"file": photo, "token": TOKEN})
    _, record = call_api(page, "POST", path, photo.read_bytes())
    [step] = storefront.run(photo, recognizer)
    assert record == json.loads(json.dumps(step.record.as_json())) | {"ms": record["ms"]}
    assert (record["lat"], record["lon"], record["heading"]) == (52.2, -0.12, 90)
    assert record["time_of_day"] == "2026-05-01T10:30:00.000+01:00"
    [detection] = record["detections"]
    assert detection["info"] == {"floor": 2} and "compass" in detection


def test_health_fails_while_the_database_is_unreadable_and_hides_details_without_a_token(db_copy):
    def wait_for_health(expected_status):
        scenes.wait_until(lambda: call_api(page, "GET", "/health")[0] == expected_status)
        return [call_api(page, "GET", "/health", **headers)[1] for headers in ({}, AUTHORIZATION)]

    recognizer, original_content = storefront.Recognizer(db_copy), db_copy.read_bytes()
    expected_contents = [{"status": "ok"}, {"status": "ok", "brands": len(recognizer.brands)}]
    with start_page(recognizer, host="127.0.0.1", tls=False, token=TOKEN) as page:
        assert wait_for_health(200) == expected_contents
        for damage_database in (db_copy.unlink, lambda: db_copy.write_bytes(original_content[:1000])):
            damage_database()
            public_content, content = wait_for_health(503)
            assert public_content == {"status": "error"} and db_copy.name in content["error"]
            db_copy.write_bytes(original_content)
            assert wait_for_health(200) == expected_contents


def test_read_only_refuses_every_edit_and_still_recognizes(db_copy):
    original_content = db_copy.read_bytes()
    with start_page(storefront.Recognizer(db_copy), read_only=True) as page:
        assert call_api(page, "POST", "/api/recognize", TANDOOR_JPEG)[1]["detections"]
        assert send_request(page.url, "POST", "/api/image", TANDOOR_JPEG).status == 200
        assert json.load(send_request(page.url, "GET", "/api/state"))["database"]["read_only"]
        refused_paths = set()
        for route in page._runner.app.router.routes():
            for action in ("remove", "restore") if route.method == "POST" else ():
                path = route.resource.canonical.format(id=1, action=action)
                response = send_request(page.url, "POST", f"{path}?name=Tandoor&new_name=Kappa&change_id=1")
                if response.status == 403 and "read-only" in json.load(response)["error"]:
                    refused_paths.add(path.removeprefix("/api/"))
    assert refused_paths >= {"brands", "brands/remove", "brands/restore", "brands/rename", "undo"}
    assert refused_paths >= {"items/1/remove", "items/1/restore", "sightings/1/correct", "brands/purge"}
    assert db_copy.read_bytes() == original_content


def test_token_is_accepted_in_each_form(page):
    cookie = send_request(page.url, "GET", "/?" + page.url.partition("?")[2]).headers["Set-Cookie"]
    assert page.url.startswith("http://") and "Secure" not in cookie and "HttpOnly" in cookie
    for query, headers in [
        (f"?token={quote(TOKEN)}", {}),
        (f"?token={quote(page.url)}", {}),  # the printed URL, pasted into the login form
        ("", {"Cookie": cookie.split("; ")[0]}),
        ("", {"Authorization": f"bearer {TOKEN}"}),
    ]:
        assert send_request(page.url, "GET", f"/api/brands{query}", **headers).status == 200
    response = send_request(page.url, "GET", "/api/brands?token=", Authorization="Bearer ")
    assert (response.status, response.headers["WWW-Authenticate"]) == (401, "Bearer")


def test_environment_token_is_required_on_loopback_too(recognizer, monkeypatch):
    monkeypatch.setenv("STOREFRONT_TOKEN", f"{TOKEN}\n")
    with start_page(recognizer) as page:
        assert call_api(page, "GET", "/openapi.json")[0] == 401
        assert call_api(page, "GET", "/openapi.json", **AUTHORIZATION)[0] == 200


def test_empty_environment_token_does_not_disable_authentication(recognizer, monkeypatch, tmp_path):
    monkeypatch.setenv("STOREFRONT_TOKEN", "")
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    with start_page(recognizer, host="127.0.0.1", tls=False) as page:
        assert call_api(page, "GET", "/openapi.json?token=")[0] == 401


@pytest.mark.parametrize(
    "headers, expected_status",
    [
        ({"Host": "signs.example.org:8443"}, 200),
        ({"Host": "signs.example.org", "Origin": "https://signs.example.org"}, 200),
        (
            {"Host": "signs.example.org", "Origin": "http://signs.example.org", "X_Forwarded_Proto": "https"},
            403,
        ),
        ({"Host": "www.signs.example.org"}, 403),
        ({"Host": "app.example.org"}, 403),
        ({"Origin": APP_ORIGIN, "Sec_Fetch_Site": "cross-site"}, 200),
        ({"Origin": f"{APP_ORIGIN}:8443"}, 403),
        ({"Origin": f"{APP_ORIGIN}.other.example"}, 403),
        ({"Origin": "http://app.example.org"}, 403),
    ],
)
def test_only_the_allowed_hosts_and_origins_are_accepted(page, headers, expected_status):
    response = send_request(page.url, "GET", "/api/brands", **headers, **AUTHORIZATION)
    assert response.status == expected_status
    assert ("Access-Control-Allow-Origin" in response.headers) == (headers.get("Origin") == APP_ORIGIN)


def test_allowed_origin_gets_a_preflight_response_but_still_needs_the_token(page):
    preflight = send_request(page.url, "OPTIONS", "/api/recognize", Origin=APP_ORIGIN)
    assert preflight.status == 204 and "Authorization" in preflight.headers["Access-Control-Allow-Headers"]
    response = send_request(page.url, "POST", "/api/recognize", Origin=APP_ORIGIN)
    assert (response.status, response.headers["Access-Control-Allow-Origin"]) == (401, APP_ORIGIN)
    assert send_request(page.url, "OPTIONS", "/api/recognize", Origin="https://other.example").status == 403


def test_hosts_and_origins_are_normalized_as_browsers_send_them():
    hosts = ["Küche.local:8443", "[0::1]", "0::1", "10.0.0.2"]
    assert list(map(normalize_host, hosts)) == ["xn--kche-0ra.local", "::1", "::1", "10.0.0.2"]
    origins = ["HTTP://Küche.local:80/", "https://[0::1]:80"]
    assert list(map(normalize_origin, origins)) == ["http://xn--kche-0ra.local", "https://[::1]:80"]


@pytest.mark.parametrize(
    "options, expected_message",
    [
        ({"tls": False}, "requires --host"),
        *(({"token": token}, "printable ASCII") for token in ("", "two words", "café", "x" * 513)),
        *(
            ({"allowed_hosts": [host]}, "allowed host")
            for host in ("*", "", "https://a.example", "a,b", "a..b")
        ),
        *(
            ({"allowed_origins": [origin]}, "allowed origin")
            for origin in ("*", "null", "a.example", "https://*.example", "https://a/page", "https://a:99999")
        ),
    ],
)
def test_invalid_options_are_refused(recognizer, options, expected_message):
    with pytest.raises(storefront.UsageError, match=expected_message):
        start_page(recognizer, **options)


def test_request_log_has_a_line_for_each_request_without_tokens_or_polls(recognizer, caplog):
    caplog.set_level(logging.INFO, "storefront.requests")
    with start_page(recognizer, token="secret", log_requests=True) as page:
        for path in ("/api/state?token=secret", "/?token=secret", "/api/state?Token=secret", "/a%0Ab"):
            send_request(page.url, "GET", path, X_Forwarded_For="spoofed, 203.0.113.7").read()
        send_request(page.url, "GET", "/health", X_Forwarded_For="not an address").read()
    assert [re.fullmatch(r"\d{4}-\S+ (.*) \d+ ms", message)[1] for message in caplog.messages] == [
        "203.0.113.7,127.0.0.1 GET / 200",
        "203.0.113.7,127.0.0.1 GET /api/state 401",
        "203.0.113.7,127.0.0.1 GET /a%0Ab 401",
        "127.0.0.1 GET /health 200",
    ]


def test_serve_needs_a_database_or_unlisted(run_cli):
    result = run_cli("serve")
    assert result.status == 2 and "--unlisted" in result.err


def test_serve_unlisted_names_shops_without_a_database():
    environment = os.environ | {"STOREFRONT_TOKEN": TOKEN}
    with run_server("serve", "--unlisted", "--min-score", 0.1, "--no-request-log", env=environment) as server:
        _, record = call_api(server, "POST", "/api/recognize", TANDOOR_JPEG, **AUTHORIZATION)
        assert call_api(server, "GET", "/health", **AUTHORIZATION) == (200, {"status": "ok", "brands": 0})
    assert (record["detections"][0]["brand"], record["detections"][0]["text"]) == (None, "Tandoor")
    assert "/health" not in server.stderr
