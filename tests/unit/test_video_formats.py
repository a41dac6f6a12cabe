"""Interlacing, edit lists, extra tracks, color and frame size limits."""

import struct
from fractions import Fraction

import av
import cv2
import numpy as np
import pytest

from storefront import StorefrontError
from storefront.io import decoding
from storefront.io.video import VideoWriter, read_video
from tests.unit.test_video import get_times, write_recording


def write_frames(path, frames, options=None, track_count=1, **codec_attributes):
    with av.open(str(path), "w") as container:
        streams = [
            container.add_stream("libx264", 25, {"qp": "4"} | (options or {})) for _ in range(track_count)
        ]
        for stream in streams:
            stream.codec_context.width, stream.codec_context.height = frames[0].width, frames[0].height
            for name, value in codec_attributes.items():
                setattr(stream.codec_context, name, value)
        for stream in streams:
            for index, frame in enumerate(frames):
                frame.pts, frame.time_base = index, Fraction(1, 25)
                container.mux(stream.encode(frame))
            container.mux(stream.encode(None))
    return path


def test_interlaced_video_has_no_combing_and_keeps_its_times_and_colors(tmp_path):
    frames = []
    for index in range(12):
        image = np.full((64, 160, 3), (40, 180, 40), np.uint8)
        for field in (0, 1):
            left = 6 * (2 * index + field)
            image[field::2, left : left + 12] = 255
        frames.append(av.VideoFrame.from_ndarray(image, "bgr24").reformat(format="yuv420p", dst_colorspace=1))
    path = write_frames(tmp_path / "a.ts", frames, {"x264-params": "tff=1"}, colorspace=1)
    decoded = list(read_video(path))
    assert [frame.index for frame in decoded] == list(range(12))
    assert get_times(decoded) == pytest.approx(np.arange(12) / 25)
    for frame in decoded[1:-1]:
        luma = cv2.cvtColor(frame.image, cv2.COLOR_BGR2GRAY).astype(int)
        assert np.abs(np.diff(luma, axis=0)).mean() < 1.5  # 9.5 with combing
    assert decoded[3].image[9, -1] == pytest.approx([40, 180, 40], abs=4)
    assert [frame.index for frame in read_video(path, 0.19, 0.3)] == [5, 6, 7]


def replace_edit_list(path, edits):
    """Give the only track the `edits`, as `(start, duration)` seconds. The `moov` box must be last."""
    data = bytearray(path.read_bytes())
    movie_scale, media_scale = (
        struct.unpack_from(">I", data, data.rindex(name) + 16)[0] for name in (b"mvhd", b"mdhd")
    )
    offset = data.rindex(b"elst") + 8
    _, _, delay = struct.unpack_from(">III", data, offset)
    for name in (b"moov", b"trak", b"edts", b"elst"):
        size_offset = data.rindex(name) - 4
        (size,) = struct.unpack_from(">I", data, size_offset)
        struct.pack_into(">I", data, size_offset, size + 12 * (len(edits) - 1))
    data[offset : offset + 16] = struct.pack(">I", len(edits)) + b"".join(
        struct.pack(">III", round(duration * movie_scale), round(start * media_scale) + delay, 1 << 16)
        for start, duration in edits
    )
    path.write_bytes(data)


def test_edit_list_with_cuts_has_the_times_that_ffmpeg_gives(tmp_path, caplog):
    path = write_recording(tmp_path / "edited.mov")
    original_images = [frame.image for frame in read_video(path)]
    replace_edit_list(path, [(0.2, 0.6), (1.8, 0.8), (3.2, 0.6)])
    frames = list(read_video(path))
    expected_images = [*original_images[3:12], *original_images[27:39], *original_images[48:57]]
    assert np.array_equal([frame.image for frame in frames], expected_images) and not caplog.text
    with av.open(str(path)) as container:
        assert get_times(frames) == pytest.approx(get_times(container.decode(video=0)))
    for frame in frames:
        first_frame = next(read_video(path, frame.time))
        assert (first_frame.index, first_frame.time) == (frame.index, frame.time)


def test_second_video_track_is_reported_but_cover_art_is_not(tmp_path, caplog):
    list(read_video(write_recording(tmp_path / "cover.mkv", has_cover_art=True)))
    assert not caplog.text
    frames = [av.VideoFrame.from_ndarray(np.zeros((32, 32, 3), np.uint8), "bgr24")] * 3
    list(read_video(write_frames(tmp_path / "dashcam.mp4", frames, track_count=2)))
    assert "dashcam.mp4: has 2 video tracks" in caplog.text


# The signals of black, 18% gray, reference white and two highlights, from ITU-R BT.2408.
@pytest.mark.parametrize(
    ("transfer", "signals"), [(16, (0, 0.38, 0.58, 0.65, 0.75)), (18, (0, 0.38, 0.75, 0.87, 1))]
)
def test_hdr_video_is_tone_mapped(tmp_path, transfer, signals):
    rgb = np.array([*((signal,) * 3 for signal in signals), (signals[2], signals[1], signals[1])])
    pixels = np.rint(65535 * rgb).astype(np.uint16)[None].repeat(32, 0).repeat(32, 1)
    frame = av.VideoFrame.from_ndarray(pixels, "rgb48le").reformat(
        format="yuv420p10le", dst_colorspace="BT2020", dst_color_range="MPEG"
    )
    tags = {"pix_fmt": "yuv420p10le", "colorspace": 9, "color_primaries": 9, "color_trc": transfer}
    (decoded,) = read_video(write_frames(tmp_path / "hdr.mp4", [frame], **tags))
    black, gray, white, highlight, peak, _ = decoded.image[16, 16::32, 1].tolist()
    assert black == 0 and 95 < gray < 110 and 215 < white < highlight < peak
    _, green, red = decoded.image[16, -16].tolist()
    assert red > 240 and green < 70  # BT.2020's red is more saturated than sRGB's.


@pytest.mark.parametrize("name", ["a.mp4", "a.webm", "a.avi"])
def test_written_video_is_tagged_bt709(tmp_path, name):
    writer = VideoWriter(path := tmp_path / name)
    writer.write(np.full((32, 32, 3), (0, 200, 0), np.uint8), 0)
    writer.close()
    with av.open(str(path)) as container:
        frame = next(container.decode(video=0))
    assert (frame.colorspace, frame.color_range) == (1, 1)
    assert frame.to_ndarray()[0, 0] == pytest.approx(16 + 219 * 0.7152 * 200 / 255, abs=2)
    assert next(read_video(path)).image[9, 9] == pytest.approx([0, 200, 0], abs=4)


def test_frame_size_is_checked_when_it_changes_within_a_file(tmp_path, monkeypatch):
    monkeypatch.setattr(decoding, "MAX_FRAME_PIXELS", 10_000)
    monkeypatch.setitem(decoding.DECODER_OPTIONS, "max_pixels", "10000")
    segments = []
    for side in (32, 256):
        frames = [av.VideoFrame.from_ndarray(np.zeros((side, side, 3), np.uint8), "bgr24")] * 200
        segments.append(write_frames(tmp_path / "segment.h264", frames).read_bytes())
    for data in (segments[1], b"".join(segments)):
        (path := tmp_path / "large.h264").write_bytes(data)
        with pytest.raises(StorefrontError, match="256×256 pixels are larger than the limit"):
            list(read_video(path))
