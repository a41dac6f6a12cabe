"""Reading of video files with corruption checks, and writing of H.264 and VP9 files."""

import logging
import math
from collections.abc import Generator, Iterator
from contextlib import ExitStack, contextmanager, suppress
from fractions import Fraction
from pathlib import Path
from typing import Any

import cv2

from storefront.arrays import Image
from storefront.errors import StorefrontError, describe_error
from storefront.io import images
from storefront.io.atomic_write import replace_atomically
from storefront.io.decoding import (
    DECODER_OPTIONS,
    MAX_FRAME_PIXELS,
    TIME_TOLERANCE,
    DecodeProgress,
    VideoFrame,
    count_video_tracks,
    decode_frames,
    get_frame_period,
    select_video_stream,
)
from storefront.io.prefetch import prefetch_items

WRITABLE_SUFFIXES = frozenset({".mp4", ".m4v", ".mov", ".mkv", ".avi", ".webm"})
_READ_ONLY_SUFFIXES = {".mpg", ".mpeg", ".ts", ".mts", ".m2ts", ".wmv", ".flv", ".3gp", ".h264", ".mjpeg"}
SUFFIXES = WRITABLE_SUFFIXES | _READ_ONLY_SUFFIXES
MAX_PREFETCH_FRAMES = 16  # more than the number of frames between two searches of the tracker
MAX_PREFETCH_PIXELS = 16 * 1920 * 1080  # 100 MB
MAX_REPORTED_GAPS = 5
# Without the allowlist, FFmpeg decodes text files as video, and follows playlists to other files and hosts.
_DEMUXER_OPTIONS = {
    "format_whitelist": "mov,matroska,avi,mpeg,mpegts,mpegvideo,asf,flv,h264,hevc,mjpeg,jpeg_pipe,ogg,m4v"
}
# With 1 s fragments, an MP4 file is playable after the process is killed. Closing makes it a regular MP4.
_FRAGMENTED_MP4_OPTIONS = {"movflags": "+hybrid_fragmented", "frag_duration": "1000000"}
_TIME_BASE = Fraction(1, 1000)
_BT709 = 1  # its code in ITU-T H.273, as a matrix, as primaries and as a transfer function

log = logging.getLogger("storefront")


@contextmanager
def open_video(path: Path, name: str | None = None) -> Iterator[Any]:
    """Yield `path` as a PyAV container that has a video stream.

    Decoding and I/O errors, including those of the block, become a `StorefrontError` that starts with `name`.
    """
    import av

    try:
        url = str(path.absolute())
        with av.open(url, options=DECODER_OPTIONS, container_options=_DEMUXER_OPTIONS) as container:
            if not container.streams.video:
                raise StorefrontError(f"{name or path}: contains no video stream.")
            yield container
    except (av.FFmpegError, OSError, ValueError) as error:
        raise StorefrontError(f"{name or path}: cannot be read as video: {describe_error(error)}.") from None


def is_video(path: Path) -> bool:
    """Return True if `path` is not a still image, and has a video extension or a duration above 0.1 s."""
    with suppress(StorefrontError), images.open_image(path):
        return path.suffix.lower() == ".mjpeg"
    return path.suffix.lower() in SUFFIXES or (read_duration(path) or 0) > 0.1


def read_duration(path: Path) -> float | None:
    """Return the duration of `path` in seconds, or None if it is unreadable or declares no duration."""
    with suppress(StorefrontError), open_video(path) as container:
        return container.duration / 1e6 if container.duration else None
    return None


def read_video(
    path: Path, start: float = 0.0, end: float = math.inf, threads: int = 0, name: str | None = None
) -> Generator[VideoFrame]:
    """Yield the frames of `path` in [`start`, `end`) seconds. If `threads` > 1, they are prefetched.

    Corrupt intervals are skipped with a warning. A truncated file raises `StorefrontError` after its last
    frame. Messages refer to the file as `name`.
    """
    name, progress = name or str(path), DecodeProgress()
    with open_video(path, name) as container:
        frames = decode_frames(container, start, end, threads, progress)
        stream = select_video_stream(container)
        if (track_count := count_video_tracks(container)) > 1:
            log.warning(
                f"{name}: has {track_count} video tracks, and only stream {stream.index} is searched. "
                "Extract each of the others with: ffmpeg -i FILE -map 0:STREAM -c copy track.mkv"
            )
        codec = stream.codec_context
        if threads > 1 and codec is not None:
            buffer_size = MAX_PREFETCH_PIXELS // max(codec.width * codec.height, 1)
            frames = prefetch_items(frames, min(max(buffer_size, 1), MAX_PREFETCH_FRAMES))
        try:
            yield from frames
        finally:
            _report_gaps(progress, start, name)
        if progress.last_frame_time is None:
            # The JPEG decoder resets the frame size when it refuses a frame for its size.
            limit = "" if codec.width else f" within the limit of {MAX_FRAME_PIXELS // 10**6} megapixels"
            raise StorefrontError(f"{name}: contains no decodable frames{limit}.")
        if progress.last_frame_time < end:
            _check_truncation(container, progress, name)
            check_start_time(name, start, progress.last_frame_time)


def check_start_time(name: str, start: float, last_frame_time: float) -> None:
    """Raise `StorefrontError` for the source `name` if `start` is after `last_frame_time`."""
    if last_frame_time < start - TIME_TOLERANCE:
        raise StorefrontError(f"{name}: ends at {last_frame_time:.1f} s, before the start at {start:g} s.")


def _report_gaps(progress: DecodeProgress, start: float, name: str) -> None:
    gaps = [f"{gap_start:.2f}–{gap_end:.2f} s" for gap_start, gap_end in progress.gaps if gap_end >= start]
    if gaps and progress.last_frame_time is not None:
        omitted_count = len(gaps) - MAX_REPORTED_GAPS
        suffix = f" and in {omitted_count} more intervals" if omitted_count > 0 else ""
        log.warning(
            f"{name}: is damaged at {', '.join(gaps[:MAX_REPORTED_GAPS])}{suffix}. "
            "Frames that cannot be decoded were skipped."
        )


def _check_truncation(container: Any, progress: DecodeProgress, name: str) -> None:
    """Compare the demuxed duration with the header, because FFmpeg reports no error for a truncated file."""
    stream, format_name = select_video_stream(container), container.format.name.partition(",")[0]
    actual_duration = progress.stream_end_times.get(stream.index, 0.0)
    if format_name == "mov":
        declared_duration = float(((stream.start_time or 0) + (stream.duration or 0)) * stream.time_base)
    elif format_name == "avi":  # FFmpeg adjusts the duration to the file size, but not the frame count.
        declared_duration = float(stream.frames * stream.time_base)
    elif format_name in ("matroska", "asf", "flv"):  # These declare only the longest stream's duration.
        declared_duration = (container.duration or 0) / 1e6
        actual_duration = max(progress.stream_end_times.values(), default=0.0)
    else:
        return
    if actual_duration < declared_duration - 0.5 - 2 * get_frame_period(stream):
        raise StorefrontError(
            f"{name}: is truncated: it ends after {actual_duration:.1f} of {declared_duration:.1f} seconds."
        )


class VideoWriter:
    """Writes a BT.709 video that browsers can play, even while it is incomplete.

    An existing Storefront output at `path` is replaced atomically by `close`; any other non-empty file raises
    `StorefrontError`. `threads` is the encoder's thread count. `origin` is stored for `read_origin`.
    """

    def __init__(self, path: Path, threads: int = 0, origin: str = "") -> None:
        if path.exists() and path.stat().st_size and not is_storefront_output(path):
            raise StorefrontError(f"{path}: exists, and Storefront did not write it. Choose another name.")
        self._path, self._threads, self._origin = path, threads, origin
        # A new file is written directly, so that it remains playable if the process is killed.
        self._replaces_file = path.is_file()
        self._replacement = ExitStack()
        self._container: Any = None
        self._last_pts = -1

    def write(self, image: Image, time: float) -> None:
        """Append the BGR `image` at `time` seconds, resized to the size of the first frame."""
        import av

        with self._handle_write_errors():
            if self._container is None:
                self._open_container(image)
            frame = self._reformatter.reformat(
                av.VideoFrame.from_ndarray(cv2.resize(image, self._size), "bgr24"),
                format="yuv420p",
                dst_colorspace="ITU709",
                dst_color_range="MPEG",
                threads=1,
            )
            self._last_pts = frame.pts = max(round(time / _TIME_BASE), self._last_pts + 1)
            frame.time_base = _TIME_BASE
            self._container.mux(self._stream.encode(frame))

    def close(self) -> None:
        """Flush the encoder and finalize the file. Do nothing if no frame was written."""
        if self._container is None:
            return
        with self._handle_write_errors():
            self._container.mux(self._stream.encode(None))
            self._container.close()
            self._container = None
            self._replacement.close()

    def _open_container(self, first_image: Image) -> None:
        import av

        suffix, options = self._path.suffix.lower(), {"flush_packets": "1"}
        if suffix in (".mp4", ".m4v", ".mov"):
            options |= _FRAGMENTED_MP4_OPTIONS
        self._path.parent.mkdir(parents=True, exist_ok=True)
        output_path = self._path
        if self._replaces_file:
            output_path = self._replacement.enter_context(replace_atomically(self._path))
        self._container = av.open(str(output_path.absolute()), "w", options=options)
        self._container.metadata["comment"] = f"{images.SOFTWARE_TAG} {self._origin}".strip()
        if suffix == ".webm":  # WebM does not support H.264.
            encoder = "libvpx-vp9"
            encoder_options = {"deadline": "realtime", "cpu-used": "8", "crf": "32", "b": "0"}
        else:
            encoder = "libx264"
            encoder_options = {"preset": "veryfast", "crf": "23", "bf": "0"}
        self._stream = self._container.add_stream(encoder, 30, encoder_options)
        codec = self._stream.codec_context
        codec.width, codec.height = self._size = [side + side % 2 for side in first_image.shape[1::-1]]
        codec.pix_fmt, codec.time_base, codec.thread_count = "yuv420p", _TIME_BASE, self._threads
        # Without these tags, a player guesses the matrix from the frame size.
        codec.colorspace = codec.color_primaries = codec.color_trc = _BT709
        codec.color_range = av.video.reformatter.ColorRange.MPEG
        self._reformatter = av.video.reformatter.VideoReformatter()

    @contextmanager
    def _handle_write_errors(self) -> Iterator[None]:
        """After an error, such as a full disk, leave the previous video, a playable new video, or no file."""
        import av

        try:
            yield
        except (av.FFmpegError, OSError) as error:
            container, self._container = self._container, None
            with suppress(av.FFmpegError, OSError):
                if container is not None:
                    container.close()
            with suppress(OSError):
                if not self._replaces_file and self._path.is_file() and not _is_playable(self._path):
                    self._path.unlink()
            with self._replacement:  # Exiting with an exception deletes the temporary file.
                raise StorefrontError(f"{self._path}: cannot be written: {describe_error(error)}.") from None


def _is_playable(path: Path) -> bool:
    with suppress(StorefrontError), open_video(path) as container:
        return next(decode_frames(container, threads=1), None) is not None
    return False


def read_origin(path: Path) -> str | None:
    """Return the `origin` with which `VideoWriter` wrote `path`, or None for any other file."""
    with suppress(StorefrontError), open_video(path) as container:
        comment = next((text for key, text in container.metadata.items() if key.lower() == "comment"), "")
        software, _, origin = comment.partition(" ")
        return origin if software == images.SOFTWARE_TAG and " " not in origin else None
    return None


def is_storefront_output(path: Path) -> bool:
    """Return True if `VideoWriter` wrote the file at `path`."""
    return read_origin(path) is not None
