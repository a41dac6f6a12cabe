"""Reading and writing of videos, including corrupt, truncated and concatenated files."""

import io
import subprocess
import sys
import threading
from fractions import Fraction

import av
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from storefront import StorefrontError
from storefront.io.decoding import decode_frames
from storefront.io.prefetch import prefetch_items
from storefront.io.video import VideoWriter, read_origin, read_video
from tests import scenes

NOISE = np.random.default_rng(0).integers(0, 255, (64, 96, 3), np.uint8)


def make_timed_frames(frame_count):
    return [(np.roll(NOISE, index, 1), index / 15) for index in range(frame_count)]


def get_times(frames):
    return np.array([frame.time for frame in frames])


def read_packets(path):
    with av.open(str(path)) as container:
        return [packet for packet in container.demux(video=0) if packet.size]


def write_recording(path, get_time_offset=lambda index: 0, audio_seconds=0, has_cover_art=False):
    """Write 60 frames with B-frames. `get_time_offset(index)` seconds are added to each frame's time."""
    options = {"movflags": "+faststart"} if path.suffix == ".mp4" else {}
    with av.open(str(path), "w", options=options) as container:
        if has_cover_art:
            cover_stream = container.add_stream("mjpeg", 10)
            cover_stream.codec_context.width, cover_stream.codec_context.height = 640, 480
            cover_stream.codec_context.pix_fmt = "yuvj420p"
        video_stream = container.add_stream("libx264", 15, {"g": "10", "x264-params": "scenecut=0:b-adapt=0"})
        video_stream.codec_context.height, video_stream.codec_context.width = NOISE.shape[:2]
        audio_stream = container.add_stream("aac", 8000, layout="mono") if audio_seconds else None
        container.start_encoding()
        packets = []
        if has_cover_art:
            packets += cover_stream.encode(av.VideoFrame.from_ndarray(NOISE, "bgr24"))
        if audio_stream:
            samples = np.zeros((1, 8000 * audio_seconds), np.float32)
            silence = av.AudioFrame.from_ndarray(samples, "fltp", "mono")
            silence.sample_rate, silence.pts, silence.time_base = 8000, 0, Fraction(1, 8000)
            packets += [*audio_stream.encode(silence), *audio_stream.encode(None)]
        for index, (image, _) in enumerate(make_timed_frames(60)):
            frame = av.VideoFrame.from_ndarray(image, "bgr24")
            frame.pts, frame.time_base = index + 15 * get_time_offset(index), Fraction(1, 15)
            packets += video_stream.encode(frame)
        packets += video_stream.encode(None)
        container.mux(sorted(packets, key=lambda packet: packet.dts * packet.time_base))
    return path


@pytest.fixture(scope="module")
def clip(tmp_path_factory):
    return scenes.write_video(tmp_path_factory.mktemp("clip") / "clip.mp4", make_timed_frames(60))


@pytest.mark.parametrize("threads", [1, 2])
def test_corrupt_packet_is_skipped_and_reported(clip, tmp_path, caplog, threads):
    data, offset = bytearray(clip.read_bytes()), read_packets(clip)[9].pos
    data[offset : offset + 4] = b"\xff" * 4
    (path := tmp_path / "corrupt.mp4").write_bytes(data)
    expected_indices = [index for index in range(60) if index != 9]
    assert [frame.index for frame in read_video(path, threads=threads)] == expected_indices
    assert "corrupt.mp4: is damaged at 0.53–0.67 s" in caplog.text


def test_stream_that_starts_between_keyframes_is_decoded(tmp_path):
    path = write_recording(tmp_path / "complete.ts")
    partial_stream = io.BytesIO(path.read_bytes()[read_packets(path)[3].pos :])
    with av.open(partial_stream, options={"analyzeduration": "1"}) as container:
        frames = list(decode_frames(container, threads=1))
    assert len(frames) == 50 and np.diff(get_times(frames)) == pytest.approx(1 / 15, abs=0.002)


@pytest.mark.parametrize("time_offsets", [(0, 0), (100, 0), (0, 5000)])
def test_concatenated_files_have_continuous_timestamps(tmp_path, time_offsets):
    segments = [
        write_recording(tmp_path / "segment.ts", lambda index, offset=offset: offset).read_bytes()
        for offset in time_offsets
    ]
    (path := tmp_path / "concatenated.ts").write_bytes(b"".join(segments))
    assert get_times(read_video(path)) == pytest.approx(np.arange(120) / 15, abs=0.01)
    assert [frame.index for frame in read_video(path, 6.05, 6.25)] == [91, 92, 93]


def test_reordered_avi_frames_have_presentation_timestamps(tmp_path):
    assert get_times(read_video(write_recording(tmp_path / "clip.avi"))) == pytest.approx(np.arange(60) / 15)


def test_pause_in_recording_is_preserved(tmp_path):
    path = write_recording(tmp_path / "paused.mkv", lambda index: 60 if index >= 30 else 0)
    assert get_times(read_video(path))[30] == pytest.approx(62)


@pytest.mark.parametrize("name", ["clip.mkv", "clip.mp4", "clip.flv", "clip.avi"])
@pytest.mark.parametrize("audio_seconds", [0, 6])  # 6 s of audio is longer than the 4 s of video.
def test_only_a_truncated_file_is_reported_as_truncated(tmp_path, name, audio_seconds):
    path = write_recording(tmp_path / name, audio_seconds=audio_seconds)
    assert len(list(read_video(path))) == 60
    path.write_bytes(path.read_bytes()[: read_packets(path)[45].pos])
    with pytest.raises(StorefrontError, match=f"{name}.*is truncated"):
        list(read_video(path))
    assert len(list(read_video(path, end=0.99))) == 15


def test_cover_art_stream_is_not_selected(tmp_path):
    assert len(list(read_video(write_recording(tmp_path / "cover.mkv", has_cover_art=True)))) == 60


@pytest.mark.parametrize("quarter_turns", range(4))
@pytest.mark.parametrize("mirrored", [False, True])
def test_every_display_matrix_is_applied(tmp_path, quarter_turns, mirrored):
    stored_image = scenes.mark_corner(np.zeros((64, 96, 3), np.uint8))
    path = scenes.write_video(
        tmp_path / "tagged.mp4", [(stored_image, 0)], rotation=90 * quarter_turns, mirrored=mirrored
    )
    expected = np.rot90(stored_image[:, ::-1] if mirrored else stored_image, -quarter_turns)
    (frame,) = read_video(path)
    assert frame.image.flags.c_contiguous and np.abs(frame.image.astype(int) - expected).mean() < 3


def test_start_after_last_frame_is_reported(clip):
    with pytest.raises(StorefrontError, match=r"clip\.mp4: ends at 3\.9 s, before the start at 90 s"):
        list(read_video(clip, 90))


@given(start=st.floats(0, 3.9), duration=st.floats(0.01, 2), threads=st.integers(1, 3))
def test_time_range_yields_the_same_frames_as_a_full_read(clip, start, duration, threads):
    def to_tuples(frames):
        return [(frame.index, frame.time, frame.image.tobytes()) for frame in frames]

    expected = to_tuples(frame for frame in read_video(clip) if start - 1e-6 <= frame.time < start + duration)
    assert to_tuples(read_video(clip, start, start + duration, threads)) == expected


def test_prefetch_is_bounded_and_leaks_no_thread():
    produced_items, initial_thread_count = [], threading.active_count()
    items = prefetch_items((produced_items.append(index) or index for index in range(100)), 4)
    assert next(items) == 0
    scenes.wait_until(lambda: len(produced_items) == 5)
    items.close()
    assert len(produced_items) == 5 and threading.active_count() <= initial_thread_count


# Arguments: the output path, and the file size limit in bytes. Exits without closing the writer.
_FAILING_WRITER_SCRIPT = """
import os, resource, sys, pathlib, numpy as np
from storefront.io.video import VideoWriter
resource.setrlimit(resource.RLIMIT_FSIZE, (int(sys.argv[2]),) * 2)
writer, rng = VideoWriter(pathlib.Path(sys.argv[1]), 1), np.random.default_rng(0)
for index in range(150):
    writer.write(rng.integers(0, 255, (64, 96, 3), np.uint8), index / 15)
os._exit(9)
"""


@pytest.mark.skipif(sys.platform == "win32", reason="requires RLIMIT_FSIZE")
@pytest.mark.parametrize("max_file_size, is_playable", [(10**8, True), (100_000, True), (300, False)])
def test_kill_or_full_disk_leaves_a_playable_video_or_no_file(tmp_path, max_file_size, is_playable):
    def run_failing_writer():
        command = [sys.executable, "-c", _FAILING_WRITER_SCRIPT, path, str(max_file_size)]
        assert subprocess.run(command, capture_output=True).returncode

    path = tmp_path / "out.mp4"
    run_failing_writer()
    if is_playable:
        assert len(list(read_video(path, end=1))) == 15
    else:
        assert not path.exists()
    writer = VideoWriter(path, origin="retry")  # The output of the failed run does not block a retry.
    writer.write(NOISE, 0)
    writer.close()
    previous_content = path.read_bytes()
    run_failing_writer()
    assert path.read_bytes() == previous_content and read_origin(path) == "retry"
    if max_file_size < 10**8:  # Unlike a kill, a write error lets the writer delete its temporary file.
        assert list(tmp_path.iterdir()) == [path]


def test_playlist_with_video_extension_is_not_followed(clip, tmp_path):
    (tmp_path / "other.mp4").write_bytes(clip.read_bytes())
    (tmp_path / "list.mp4").write_text("ffconcat version 1.0\nfile other.mp4\n")
    with pytest.raises(StorefrontError, match="cannot be read as video"):
        list(read_video(tmp_path / "list.mp4"))
