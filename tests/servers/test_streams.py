"""Network cameras, tested against real servers: GStreamer for RTSP, and HLS and Motion JPEG over HTTP."""

import hashlib
import itertools
import re
import signal
import ssl
import types
from contextlib import contextmanager
from urllib.parse import quote, urlsplit

import numpy as np
import pytest

from storefront import Camera, CameraOptions, StorefrontError, UsageError
from storefront.io import streams
from storefront.io.tls import TrustStore
from tests import scenes
from tests.scenes import list_brands, make_shop, read_json_lines, render_frame, wait_until
from tests.servers import network
from tests.servers.network import PASSWORD, add_credentials, create_identity


@pytest.fixture(scope="module")
def image_path(tmp_path_factory):
    image = render_frame(make_shop("BRIXTON"))[0]
    return scenes.save_image(tmp_path_factory.mktemp("camera") / "view.png", image)


@pytest.fixture
def mjpeg_server():
    with network.serve_http(network.MotionJpegHandler) as server:
        yield server


def read_first_image(url, *trust):
    with Camera(url, CameraOptions(trust=trust)) as camera:
        return wait_until(camera.read).image


def test_streams_reconnect_and_have_unique_redacted_names(mjpeg_server, db, tmp_path):
    origin, events_path, records_path = mjpeg_server.origin, tmp_path / "events", tmp_path / "frames"
    url_paths = [f"/{name}?p={PASSWORD}" for name in ("BRIXTON", "Tandoor", "Velomar")]
    urls = [add_credentials(origin + path) for path in url_paths]
    options = ["--events", events_path, "--jsonl", records_path, "--save", tmp_path / "saved"]
    process = scenes.start_cli("run", *urls[:2], f"back door={urls[2]}", "--db", db, *options)
    try:
        wait_until(lambda: min(map(mjpeg_server.request_paths.count, url_paths)) >= 3, 120)
        wait_until(lambda: events_path.exists() and events_path.read_text().count('"enter"') >= 3, 120)
    finally:
        process.send_signal(signal.SIGTERM)
        out, err = process.communicate(timeout=60)
    enter_events = [event for event in read_json_lines(events_path) if event["event"] == "enter"]
    assert process.returncode == 0 and "Reopening" in err and "reconnected" in err
    assert {(event["brand"], event["source"]) for event in enter_events} == {
        ("BRIXTON", f"{origin}/***"),
        ("Tandoor", f"{origin}/*** (2)"),
        ("Velomar", "back door"),
    }
    saved_paths = list((tmp_path / "saved").iterdir())
    assert len({event["id"] for event in enter_events}) == len(enter_events) and len(saved_paths) == 3
    assert PASSWORD not in out + err + str(saved_paths) + events_path.read_text() + records_path.read_text()


def test_authentication_error_omits_the_password(mjpeg_server, db, run_cli):
    url = add_credentials(mjpeg_server.origin, "wrong-secret") + "/BRIXTON"
    status, _, err = run_cli("run", url, "--db", db)
    assert status == 1 and "401" in err and "wrong-secret" not in err


def test_password_comes_from_the_environment_or_a_file(image_path, db, run_cli, tmp_path, monkeypatch):
    password = "p@ss/w#rd %41"
    with network.serve_rtsp(image_path, password=password) as url:
        url = url.replace("://", "://me@")
        (tmp_path / "door").write_text(f"{password}\n")
        status, out, err = run_cli(
            "run", f"door={url}", "--db", db, "--password-file", tmp_path, "--end", 0.2
        )
        assert status == 0 and password not in out + err
        monkeypatch.setenv("STOREFRONT_CAMERA_PASSWORD", password)
        assert read_first_image(url).size


def test_rtsp_camera_reconnects_after_server_restart(image_path, recognizer):
    password = "p@ss/w#rd"
    with network.serve_rtsp(image_path, password=password) as url:
        with pytest.raises(StorefrontError, match="401"):
            read_first_image(add_credentials(url))
        camera = Camera(add_credentials(url, quote(password, safe="")))
        frame_before = wait_until(camera.read)
    with camera:
        wait_until(lambda: not camera.read() and camera.error_message)
        with network.serve_rtsp(image_path, port=urlsplit(url).port, password=password):
            frame_after = wait_until(camera.read)
    assert camera.name == url and frame_after.time > frame_before.time
    assert list_brands(map(vars, recognizer.recognize(frame_after.image))) == ["BRIXTON"]


@pytest.fixture(params=["rtsps", "https", "hls"])
def serve_tls_camera(request, image_path, tmp_path):
    @contextmanager
    def serve_camera(identity):
        if request.param == "rtsps":
            with network.serve_rtsp(image_path, identity) as url:
                yield add_credentials(url)
        elif request.param == "https":
            with network.serve_http(network.MotionJpegHandler, identity) as server:
                yield add_credentials(server.origin) + "/BRIXTON"
        else:
            network.write_playlist(tmp_path / "live.m3u8", range(20), 1)
            with network.serve_directory(tmp_path, identity) as server:
                yield add_credentials(server.origin) + "/private/live.m3u8"

    return serve_camera


def test_ca_signed_certificate_requires_trusted_ca_and_matching_host(serve_tls_camera, tmp_path, monkeypatch):
    authority = create_identity(tmp_path / "authority", "Authority", is_ca=True)
    with serve_tls_camera(create_identity(tmp_path / "matching", "127.0.0.1", authority)) as url:
        with pytest.raises(StorefrontError, match="not trusted"):
            read_first_image(url)
        assert read_first_image(url, authority.certificate).ndim == 3
        monkeypatch.setenv("SSL_CERT_FILE", str(authority.certificate))  # Makes it a system CA.
        assert read_first_image(url).ndim == 3
    other_host_identity = create_identity(tmp_path / "other_host", "other.example", authority)
    with serve_tls_camera(other_host_identity) as url, pytest.raises(StorefrontError, match="mismatch"):
        read_first_image(url)


def test_self_signed_certificate_can_be_pinned(serve_tls_camera, tmp_path):
    identity = create_identity(tmp_path / "camera", "IP Camera")
    same_name_identity = create_identity(tmp_path / "same_name", "IP Camera")
    der = ssl.PEM_cert_to_DER_cert(identity.certificate.read_text())
    (der_path := tmp_path / "camera.cer").write_bytes(der)
    with serve_tls_camera(identity) as url:
        with pytest.raises(StorefrontError, match=r"self.signed") as error_info:
            read_first_image(url, same_name_identity.certificate)
        suggested_fingerprint = re.search(r"--trust (\w+)", str(error_info.value))[1]
        colon_fingerprint = hashlib.sha256(der).digest().hex(":").upper()  # the format that browsers display
        for trust_entry in (suggested_fingerprint, colon_fingerprint, identity.certificate, der_path):
            assert read_first_image(url, trust_entry).ndim == 3


def test_expired_certificate_is_reported(serve_tls_camera, tmp_path):
    identity = create_identity(tmp_path / "expired", "IP Camera", valid_days=-1)
    with serve_tls_camera(identity) as url, pytest.raises(StorefrontError, match="valid only from"):
        read_first_image(url, identity.certificate)


def test_invalid_tls_url_or_certificate_file_is_reported(mjpeg_server, image_path):
    url = mjpeg_server.origin.replace("http", "https")
    with pytest.raises(StorefrontError, match="does not respond with TLS"):
        read_first_image(url)
    with pytest.raises(StorefrontError, match="%23") as error_info:
        read_first_image(add_credentials(url, f"{PASSWORD}#1"))
    assert PASSWORD not in str(error_info.value)
    with pytest.raises(UsageError, match="contains no certificate"):
        read_first_image(url, image_path)


@pytest.fixture
def fake_clock(monkeypatch):
    """Replaces `time` in `streams` with a clock that advances only in `sleep`."""
    clock = types.SimpleNamespace(now=0.0, monotonic=lambda: clock.now)
    clock.sleep = lambda seconds: setattr(clock, "now", clock.now + seconds)
    monkeypatch.setattr(streams, "time", clock)
    return clock


@pytest.mark.parametrize("use_tls", [False, True])
def test_live_hls_is_paced_and_does_not_time_out_between_long_segments(tmp_path, fake_clock, use_tls):
    """`fake_clock` plays the first 7 s segment instantly, so the client waits 7 s for the second."""
    identity = create_identity(tmp_path / "server", "CDN") if use_tls else None
    frame_count = 8 * network.FPS
    with (
        network.write_live_playlist(tmp_path / "live.m3u8", 7),
        network.serve_directory(tmp_path, identity) as server,
    ):
        trust_store = TrustStore([identity.certificate] if identity else [])
        frames = streams.read_frames(f"{server.origin}/live.m3u8", trust_store)
        delivery_times = [fake_clock.now for _ in itertools.islice(frames, frame_count)]
        frames.close()
    assert delivery_times == pytest.approx(np.arange(frame_count) / network.FPS)


@pytest.mark.parametrize("variant", ["plain", "encrypted", "fragmented", "ranges"])
def test_hls_variant_yields_all_frames_over_tls_after_redirect(tmp_path, fake_clock, variant):
    (tmp_path / "key.bin").write_bytes(bytes(range(16)))
    (tmp_path / "key.info").write_text(f"key.bin\n{tmp_path / 'key.bin'}\n")
    options = {
        "encrypted": {"hls_key_info_file": str(tmp_path / "key.info")},
        "fragmented": {"hls_segment_type": "fmp4"},
        "ranges": {"hls_flags": "single_file"},
    }
    network.write_playlist(tmp_path / "all.m3u8", range(30), 1, **options.get(variant, {}))
    identity = create_identity(tmp_path / "server", "CDN")
    with network.serve_directory(tmp_path, identity) as server:
        frames = streams.read_frames(f"{server.origin}/moved/all.m3u8", TrustStore([identity.certificate]))
        assert [image.mean() for image, _ in frames] == pytest.approx(range(30), abs=5)


def test_unsupported_protocol_is_reported():
    with pytest.raises(StorefrontError, match="built without NOSUCH"):
        next(streams.read_frames("nosuch://127.0.0.1", TrustStore()))
