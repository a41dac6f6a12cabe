"""`Camera` with browser sources, and the parsing and redaction of source URLs."""

import types
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import storefront
from storefront import Camera, CameraOptions, StorefrontError
from storefront.io import cameras
from storefront.io.source_urls import redact_url, split_name
from tests.scenes import make_shop, mark_corner, render_frame, wait_until


def test_read_returns_latest_frame_and_browser_frames_are_not_rotated():
    with Camera("browser", CameraOptions(rotate=90)) as camera:
        for index in range(5):
            camera.push_frame(mark_corner(np.full((40, 60, 3), index, np.uint8)))
        image = camera.read().image
        assert image.shape == (40, 60, 3) and image[0, 0, 0] == 255 and image[-1, -1, 0] == 4
        assert camera.read(0.01) is None


def test_each_browser_device_gets_the_first_unused_name():
    with Camera("browser") as camera:
        devices = [camera.attach_device() for _ in range(cameras.MAX_BROWSER_DEVICES)]
        assert devices[0] is camera
        assert [device.name for device in devices[:3]] == ["browser", "browser 2", "browser 3"]
        with pytest.raises(StorefrontError, match="already streaming"):
            camera.attach_device()
        devices[2].detach_device()
        devices[0].detach_device()
        devices[0].push_frame(np.zeros((2, 2, 3), np.uint8))  # a frame that was in flight during the detach
        assert [camera.attach_device().name, camera.attach_device().name] == ["browser", "browser 3"]
    assert all(device.is_closed for device in devices)


def test_run_processes_browser_devices_that_attach_and_detach(recognizer):
    events = []

    def has_event(event_type, source, brand):
        return (event_type, source, brand) in [(event.event, event.source, event.brand) for event in events]

    def stream_until_detected(device, brand):
        image = render_frame(make_shop(brand))[0]
        wait_until(lambda: device.push_frame(image) or has_event("enter", device.name, brand))

    def collect_events(camera):
        for step in storefront.run(camera, recognizer):
            events.extend(step.events)

    with ThreadPoolExecutor(1) as executor, Camera("browser") as camera:
        future = executor.submit(collect_events, camera)
        stream_until_detected(camera.attach_device(), "Tandoor")
        stream_until_detected(second_device := camera.attach_device(), "BRIXTON")
        second_device.detach_device()
        wait_until(lambda: has_event("leave", "browser 2", "BRIXTON"))
        stream_until_detected(camera.attach_device(), "Velomar")
    future.result()
    assert has_event("leave", "browser", "Tandoor") and has_event("leave", "browser 2", "Velomar")
    assert len(events) == 2 * len({event.id for event in events})


def test_max_fps_limits_the_frame_rate(monkeypatch):
    clock = types.SimpleNamespace(now=0.0, monotonic=lambda: clock.now)
    monkeypatch.setattr(cameras, "time", clock)
    camera, frame_count = Camera("browser", CameraOptions(max_fps=12)), 0
    for index in range(300):
        clock.now = index / 30
        camera.push_frame(np.zeros((2, 2, 3), np.uint8))
        if camera.read(0) is not None:
            frame_count += 1
    assert 118 <= frame_count <= 122


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("rtsp://me:hunter2@cam:554/Streaming/Channels/101", "rtsp://cam:554/Streaming/Channels/101"),
        (
            "rtsp://me:a@b@cam/cam/realmonitor?channel=1&subtype=0",
            "rtsp://cam/cam/realmonitor?channel=1&subtype=0",
        ),
        ("rtsp://[::1]/h264Preview_01_main", "rtsp://[::1]/h264Preview_01_main"),
        ("http://cam/axis-cgi/mjpg/video.cgi?user=me&pwd=hunter2", "http://cam/axis-cgi/mjpg/video.cgi?***"),
        ("http://cam/video?user=me@example.org&p=1", "http://cam/video?***"),
        ("http://cam/video?p=123", "http://cam/video?***"),
        ("http://cam/live/4711/1.ts", "http://cam/live/***"),
        ("srt://cam:9000?passphrase=live", "srt://cam:9000?***"),
        ("rtsps://cam:7441/nEcyMm1gPc1BVuWm?enableSrtp", "rtsps://cam:7441/***"),
        ("rtsp://cam/user=me_password=hunter2&c=1", "rtsp://cam/***"),
        ("rtsp://me:123/x@cam/1", "rtsp://***"),
        ("rtsp://me:hunter2", "rtsp://***"),
        ("udp://@:1234", "udp://:1234"),
    ],
)
def test_redaction_keeps_only_allowlisted_segments(url, expected):
    assert redact_url(url) == expected


@given(
    st.sampled_from(["me:{}@cam/1", "cam/{}", "cam/live/{}/1", "cam/1?p={}", "cam/1?a=1&key={}", "cam/1#{}"]),
    st.text("/?#@:&=;.1 ", max_size=3),
    st.text("/?#@:&=;.1 ", max_size=3),
)
def test_secret_is_redacted_in_every_url_component(template, prefix, suffix):
    assert "hunter2" not in redact_url("rtsp://" + template.format(prefix + "hunter2" + suffix))


def test_name_is_split_only_from_a_live_address(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "year=2024").mkdir()
    assert split_name("Tür 1=rtsp://cam/?a=1") == ("Tür 1", "rtsp://cam/?a=1")
    assert split_name("door=0") == ("door", "0")
    for source in ("http://cam/?channel=1", "year=2024", "a=b.jpg"):
        assert split_name(source) == (None, source)
    with Camera("phone=browser") as camera:
        assert [camera.attach_device().name, camera.attach_device().name] == ["phone", "phone 2"]
