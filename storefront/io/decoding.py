"""Decoding of an open PyAV container into frames in display orientation.

demux ─ repair timestamps ─ skip to the start time ─ decode ─ deinterlace ─ convert to upright sRGB
"""

import itertools
import math
from collections import deque
from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass, field
from typing import Any

import cv2
import numpy as np

from storefront.arrays import Image
from storefront.io import tone_mapping
from storefront.io.deinterlacing import DecodedFrame, deinterlace_frames

TIME_TOLERANCE = 1e-6  # seconds; absorbs rounding errors when a frame time is compared with the start time
MAX_REORDER_FRAMES = 4.5  # A larger backward timestamp step is a discontinuity.
MAX_TIMESTAMP_GAP = 10.0  # seconds; in a broadcast format, a larger forward step is a discontinuity too
MAX_BUFFERED_PACKETS = 2000  # while searching for the last keyframe before the start time
MAX_CONSECUTIVE_ERRORS = 1000  # corrupt packets; about 30 s, which exceeds the keyframe interval
MAX_FRAME_PIXELS = 100_000_000  # above 12K video; a decoder holds up to 16 frames
# With these options, FFmpeg refuses a larger frame before allocating it, also while it probes a file.
DECODER_OPTIONS = {"max_pixels": str(MAX_FRAME_PIXELS)}
_COVER_ART_CODECS = ("mjpeg", "png", "bmp", "webp", "gif")


@dataclass(frozen=True)
class VideoFrame:
    """A BGR image with its zero-based index and its time in the source."""

    image: Image
    index: int
    time: float
    """Seconds on the source's clock."""


@dataclass
class DecodeProgress:
    """The time ranges of a source that have been decoded so far, in seconds."""

    last_frame_time: float | None = None
    gaps: list[tuple[float, float]] = field(default_factory=list)
    """Corrupt intervals, each from the last valid frame before it to the first frame after it."""
    stream_end_times: dict[int, float] = field(default_factory=dict)
    """By stream index, excluding data streams: the end of the last packet on the container's clock."""
    _is_in_gap: bool = False

    def record_corruption(self) -> None:
        """Start a gap at the last frame, unless one is already open."""
        if not self._is_in_gap:
            self.gaps.append((self.last_frame_time or 0.0, self.last_frame_time or 0.0))
        self._is_in_gap = True

    def record_frame(self, time: float) -> None:
        """Record a frame at `time`, which ends an open gap."""
        if self._is_in_gap:
            self.gaps[-1] = self.gaps[-1][0], time
        self.last_frame_time, self._is_in_gap = time, False


def select_video_stream(container: Any) -> Any:
    """Return the main video stream of `container`, in preference to cover art and previews."""
    import av

    def rank_stream(stream: Any) -> tuple[bool, ...]:
        is_attached = bool(stream.disposition & av.stream.Disposition.attached_pic)
        is_best = stream.index == container.streams.best("video").index
        return not is_attached, not _has_cover_codec(stream), is_best

    return max(container.streams.video, key=rank_stream)


def count_video_tracks(container: Any) -> int:
    """Return the number of video streams in `container`, excluding cover art and thumbnails."""
    import av

    disposition = av.stream.Disposition
    still_flags = disposition.attached_pic | disposition.timed_thumbnails | disposition.still_image

    has_cover_codecs_only = all(map(_has_cover_codec, container.streams.video))

    def is_still(stream: Any) -> bool:
        # Matroska declares no frame count.
        has_single_frame = stream.frames == 1 or not (stream.frames or has_cover_codecs_only)
        return bool(stream.disposition & still_flags) or (_has_cover_codec(stream) and has_single_frame)

    return sum(not is_still(stream) for stream in container.streams.video)


def _has_cover_codec(stream: Any) -> bool:
    return stream.codec_context is not None and stream.codec_context.name in _COVER_ART_CODECS


def get_frame_period(stream: Any) -> float:
    """Return the nominal interval between two frames of `stream`, in seconds."""
    return 1 / float(stream.average_rate or stream.guessed_rate or 25)


def decode_frames(
    container: Any,
    start: float = 0.0,
    end: float = math.inf,
    threads: int = 0,
    progress: DecodeProgress | None = None,
) -> Generator[VideoFrame]:
    """Yield the frames in [`start`, `end`) seconds with non-decreasing times, skipping corrupt packets.

    For a file, pass `progress` to receive the corrupt intervals. Without it, the source is treated as a live
    stream that may never end, so decoding raises after `MAX_CONSECUTIVE_ERRORS` undecodable packets.
    """
    stream = select_video_stream(container)
    if stream.codec_context is None:
        raise ValueError("its codec is unknown")
    _check_frame_size(stream.codec_context.width, stream.codec_context.height)
    stream.codec_context.options = dict(DECODER_OPTIONS)
    stream.codec_context.thread_count = threads
    if threads > 2:  # With two threads, recognition needs the second core.
        stream.codec_context.thread_type = "AUTO"
    max_error_count = math.inf
    if progress is None:
        max_error_count, progress = MAX_CONSECUTIVE_ERRORS, DecodeProgress()
    time_origin = float((stream.start_time or 0) * stream.time_base)
    packets = _demux_packets(container, stream, progress)
    packets = _repair_timestamps(packets, stream, _can_have_discontinuities(container))
    skipped_count = 0
    if start:
        skipped_count, packets = _skip_to_keyframe(time_origin + start, packets)
    frames = _decode_packets(packets, stream, max_error_count)
    timed_frames = _assign_times(frames, skipped_count, time_origin, get_frame_period(stream), progress)
    to_image = None
    for frame, index, time in deinterlace_frames(timed_frames, threads):
        if time >= end:
            return
        if time >= start - TIME_TOLERANCE:
            to_image = to_image or _create_converter(frame, float(stream.sample_aspect_ratio or 1))
            yield VideoFrame(to_image(frame), index, time)


def _assign_times(
    frames: Iterator[Any | None],
    first_index: int,
    time_origin: float,
    period: float,
    progress: DecodeProgress,
) -> Iterator[DecodedFrame]:
    """Number `frames` and give them non-decreasing times. None is an undecodable frame, which is omitted."""
    time = (first_index - 1) * period
    for index, frame in enumerate(frames, first_index):
        if frame is None:
            progress.record_corruption()
            continue
        if frame.time is None:
            time += period
        else:
            time = max(frame.time - time_origin, progress.last_frame_time or 0.0)
        if frame.is_corrupt:  # Still yielded: after error concealment, most of its pixels are usually valid.
            progress.record_corruption()
        progress.record_frame(time)
        yield DecodedFrame(frame, index, time)


def _check_frame_size(width: int, height: int) -> None:
    if width * height > MAX_FRAME_PIXELS:
        raise ValueError(
            f"its frames of {width}×{height} pixels are larger than the limit of "
            f"{MAX_FRAME_PIXELS // 10**6} megapixels"
        )


def _demux_packets(container: Any, stream: Any, progress: DecodeProgress) -> Iterator[Any]:
    """Yield the packets of `stream`. Audio and subtitles are demuxed too: the duration includes them."""
    import av

    streams, error_count = [stream, *container.streams.audio, *container.streams.subtitles], 0
    end_times = progress.stream_end_times
    while True:
        try:
            for packet in container.demux(streams):
                if not packet.size:  # PyAV's end-of-stream marker
                    continue
                error_count, stream_index = 0, packet.stream_index
                if (timestamp := packet.dts if packet.pts is None else packet.pts) is not None:
                    packet_end = float((timestamp + (packet.duration or 0)) * packet.time_base)
                    end_times[stream_index] = max(packet_end, end_times.get(stream_index, 0.0))
                if stream_index == stream.index:
                    yield packet
            return
        except av.InvalidDataError:  # The next `demux` call resumes after the corrupt data.
            progress.record_corruption()
            error_count += 1
            if error_count > MAX_CONSECUTIVE_ERRORS:
                raise


def _can_have_discontinuities(container: Any) -> bool:
    """Return True for broadcast formats and live streams. In other files, a long gap is a real pause."""
    import av

    return bool(container.format.flags & av.format.Flags.ts_discont.value) or not container.duration


def _repair_timestamps(packets: Iterator[Any], stream: Any, can_have_discontinuities: bool) -> Iterator[Any]:
    """Shift the timestamps after a discontinuity, as in concatenated files, to continue one frame later."""
    # All times in this function are in units of `stream.time_base`.
    period = max(1, round(get_frame_period(stream) / stream.time_base))
    min_step, max_step = -MAX_REORDER_FRAMES * period, math.inf
    if can_have_discontinuities:
        max_step = max(MAX_TIMESTAMP_GAP / float(stream.time_base), 5 * period)
    offset, max_dts = 0, None
    for packet in packets:
        # Around a cut in an edit list, packets that are decoded but not shown overlap the others in time.
        if packet.dts is not None and packet.is_discard:
            packet.dts, max_dts = packet.dts + offset, None
        elif packet.dts is not None:
            if max_dts is not None and not min_step < packet.dts + offset - max_dts < max_step:
                offset = max_dts + period - packet.dts
            packet.dts += offset
            max_dts = packet.dts if max_dts is None else max(max_dts, packet.dts)
        if packet.pts is not None:
            packet.pts += offset
        yield packet


def _skip_to_keyframe(time: float, packets: Iterator[Any]) -> tuple[int, Iterator[Any]]:
    """Skip to the last keyframe at or before `time`. Return the skipped frame count and the other packets.

    Counting packets needs no decoding. Unlike a seek, it preserves frame indices and crosses discontinuities.
    """
    skipped_count, buffer = 0, list[Any]()
    for packet in packets:
        timestamp = packet.dts if packet.pts is None else packet.pts
        is_after_time = timestamp is None or timestamp * packet.time_base > time
        if packet.is_keyframe and not packet.is_discard and not is_after_time:
            skipped_count += sum(not buffered_packet.is_discard for buffered_packet in buffer)
            buffer.clear()
        buffer.append(packet)
        if is_after_time or len(buffer) > MAX_BUFFERED_PACKETS:
            break
    return skipped_count, itertools.chain(buffer, packets)


def _decode_packets(packets: Iterator[Any], stream: Any, max_error_count: float) -> Iterator[Any | None]:
    """Yield PyAV frames, and None for each undecodable packet, up to `max_error_count` consecutive ones."""
    import av

    # AVI has timestamps for packets only, and its decoding order may differ from the presentation order.
    error_count, is_avi, avi_timestamps = 0, stream.container.format.name == "avi", deque[int]()
    for packet in itertools.chain(packets, [None]):  # None flushes the decoder.
        try:
            frames = stream.codec_context.decode(packet)
        except av.FFmpegError:
            _check_frame_size(stream.codec_context.width, stream.codec_context.height)
            error_count += 1
            if error_count > max_error_count:
                raise
            yield None
            continue
        if is_avi and packet is not None:
            avi_timestamps.append(packet.dts)
        for frame in frames:
            error_count, frame.time_base = 0, stream.time_base
            if avi_timestamps:
                frame.pts = avi_timestamps.popleft()
            yield frame


def _create_converter(first_frame: Any, pixel_aspect_ratio: float) -> Callable[[Any], Image]:
    """Return a function that converts a frame to square BGR pixels, with `first_frame`'s display matrix."""
    from av.video.reformatter import VideoReformatter

    # Side data is read only once: accessing it creates a reference cycle, which delays freeing the pixels.
    display_matrix, reformatter = first_frame.side_data.get("DISPLAYMATRIX"), VideoReformatter()
    # The stored point (x, y) is displayed at (a x + c y, b x + d y).
    a, b, _, c, d = np.frombuffer(display_matrix, np.int32, 5).tolist() if display_matrix else (1, 0, 0, 0, 1)
    is_transposed = abs(b) > abs(a)
    x_scale, y_scale = (c, b) if is_transposed else (a, d)
    flip_code = {(True, False): 1, (False, True): 0, (True, True): -1}.get((x_scale < 0, y_scale < 0))

    def to_image(frame: Any) -> Image:
        display_width = max(1, round(frame.width * pixel_aspect_ratio))
        _check_frame_size(display_width, frame.height)
        is_hdr = frame.color_trc in tone_mapping.HDR_TRANSFERS
        pixel_format = "rgb48le" if is_hdr else "bgr24"
        pixels = reformatter.reformat(frame, display_width, frame.height, pixel_format).to_ndarray()
        if is_hdr:
            bgr_pixels = cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR)
            pixels = tone_mapping.convert_to_srgb(bgr_pixels, frame.color_trc, frame.color_primaries)
        if is_transposed:
            pixels = cv2.transpose(pixels)
        return np.ascontiguousarray(pixels) if flip_code is None else cv2.flip(pixels, flip_code)

    return to_image
