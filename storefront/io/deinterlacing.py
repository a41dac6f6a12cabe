"""Deinterlacing of decoded frames with FFmpeg's `bwdif`, which leaves the frame count unchanged."""

import itertools
from collections import deque
from collections.abc import Iterator
from typing import Any, NamedTuple

MIN_SIDE = 8  # pixels; `bwdif` rejects planes of fewer than 4 rows


class DecodedFrame(NamedTuple):
    """A PyAV frame with its zero-based number and its time in seconds."""

    frame: Any
    number: int
    time: float


def deinterlace_frames(frames: Iterator[DecodedFrame], threads: int) -> Iterator[DecodedFrame]:
    """Yield `frames` with those that are flagged as interlaced replaced by progressive ones.

    An interlaced frame is yielded once the next one has been read. Progressive video is not delayed.
    """
    for (is_interlaced, *_), group in itertools.groupby(frames, _get_filter_key):
        if is_interlaced:
            yield from _filter_frames(group, threads)
        else:
            yield from group


def _get_filter_key(decoded: DecodedFrame) -> tuple[Any, ...]:
    frame = decoded.frame
    is_interlaced = frame.interlaced_frame and min(frame.width, frame.height) >= MIN_SIDE
    return is_interlaced, frame.width, frame.height, frame.format.name


def _filter_frames(frames: Iterator[DecodedFrame], threads: int) -> Iterator[DecodedFrame]:
    import av

    graph, pending_frames = None, deque[DecodedFrame]()
    for decoded in itertools.chain(frames, [None]):  # None flushes the filter.
        if decoded:
            graph = graph or _create_graph(decoded.frame, threads)
            decoded.frame.pts = decoded.number
            pending_frames.append(decoded)
        assert graph
        graph.vpush(decoded and decoded.frame)
        while pending_frames:
            try:
                progressive_frame = graph.vpull()
            except (av.BlockingIOError, av.EOFError):
                break
            yield pending_frames.popleft()._replace(frame=progressive_frame)


def _create_graph(frame: Any, threads: int) -> Any:
    from av.filter import Graph

    graph = Graph()
    graph.threads = threads
    source = graph.add(
        "buffer",
        video_size=f"{frame.width}x{frame.height}",
        pix_fmt=frame.format.name,
        time_base=str(frame.time_base),
        colorspace=str(frame.colorspace),
        range=str(frame.color_range),
    )
    graph.link_nodes(source, graph.add("bwdif", mode="send_frame"), graph.add("buffersink")).configure()
    return graph
