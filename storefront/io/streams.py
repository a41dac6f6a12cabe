"""The driver for network cameras and broadcast streams, based on FFmpeg."""

import math
import tempfile
import time
import warnings
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from storefront.errors import StorefrontError
from storefront.io import devices
from storefront.io.decoding import DECODER_OPTIONS, VideoFrame, decode_frames, select_video_stream
from storefront.io.devices import FrameGenerator
from storefront.io.hls import HlsFetcher
from storefront.io.source_urls import has_ambiguous_authority
from storefront.io.tls import TrustStore, check_connection

TLS_PORTS = {"https": 443, "rtsps": 322}
PLAYLIST_TIMEOUT = 30.0  # seconds; live HLS sends no data between segments, which can be 10 s long
MAX_LAG = 1.0  # seconds of delay that pacing recovers after a stall
_ESCAPING_HINT = "In a password, write / as %2F, ? as %3F and # as %23."
CONTAINER_OPTIONS = {
    "rtsp_transport": "tcp",
    "analyzeduration": "500000",  # microseconds
}
PLAYLIST_OPTIONS = {
    "live_start_index": "-2",  # The next segment is then available while the current one plays.
    "http_persistent": "0",  # FFmpeg cannot reuse the connections that `HlsFetcher` opens.
}

# The demuxer, and therefore the applicable options, are known only after the server has responded.
warnings.filterwarnings("ignore", "The demuxer did not use these options", module=__name__)


def read_frames(url: str, trust_store: TrustStore) -> FrameGenerator:
    """Yield `(image, timestamp)` from `url`, verifying TLS certificates against `trust_store`.

    A recording is paced in real time and ends normally. The end of a live stream raises `StorefrontError`.
    """
    scheme, _, remainder = url.partition("://")
    url = f"{scheme.lower()}://{remainder}"
    with ExitStack() as stack:
        is_playlist = url.startswith("http") and "m3u8" in url.lower()
        container = _open_container(url, trust_store, stack, is_playlist)
        if not container.streams.video:
            raise StorefrontError("contains no video stream")
        is_recording, format_name = bool(container.duration), container.format.name
        if format_name == "hls":
            _discard_other_streams(select_video_stream(container), container)
        frames = decode_frames(container, threads=1)
        for frame in _pace_frames(frames) if is_recording or format_name == "hls" else frames:
            # Motion JPEG has no timestamps, and FFmpeg would synthesize them at 25 fps.
            yield frame.image, time.monotonic() if "jpeg" in format_name else frame.time
    if not is_recording:
        raise StorefrontError("the stream ended")


def _discard_other_streams(selected_stream: Any, container: Any) -> None:
    """Prevent FFmpeg from downloading the HLS variants other than `selected_stream`."""
    for stream in container.streams:
        if stream.index != selected_stream.index:
            stream.discard = type(stream.discard).all


def _pace_frames(frames: Iterator[VideoFrame]) -> Iterator[VideoFrame]:
    """Delay `frames`, which arrive in bursts, until their presentation times."""
    time_origin = -math.inf  # the value of `time.monotonic` at the source's time 0
    for frame in frames:
        delay = time_origin + frame.time - time.monotonic()
        if -MAX_LAG < delay < devices.TIMEOUT:
            time.sleep(max(0.0, delay))
        else:  # the first frame, a stall or a timestamp discontinuity
            time_origin = time.monotonic() - frame.time
        yield frame


def _open_container(url: str, trust_store: TrustStore, stack: ExitStack, is_playlist: bool) -> Any:
    import av

    scheme = url.partition("://")[0]
    tls_endpoint = _parse_endpoint(url, TLS_PORTS[scheme]) if scheme in TLS_PORTS else None
    anchors = trust_store.select_anchors(*tls_endpoint) if tls_endpoint else trust_store.get_ca_anchors()
    options, fetcher = dict(CONTAINER_OPTIONS), None
    if is_playlist:
        fetcher = HlsFetcher(url, anchors.create_context())
        options |= PLAYLIST_OPTIONS
    elif tls_endpoint or scheme == "http":  # HTTP can redirect to HTTPS.
        # The FFmpeg in PyAV's wheels searches only Red Hat's path for CA certificates.
        ca_file = Path(stack.enter_context(tempfile.TemporaryDirectory()), "anchors.pem")
        ca_file.write_text(anchors.pem, encoding="ascii")
        options |= {"tls_verify": "1", "ca_file": str(ca_file)}
        if anchors.expected_hostname:
            options["verifyhost"] = anchors.expected_hostname
    timeout = PLAYLIST_TIMEOUT if is_playlist else devices.TIMEOUT
    try:
        container = av.open(
            url, options=DECODER_OPTIONS, container_options=options, timeout=timeout, io_open=fetcher
        )
    except av.ProtocolNotFoundError:
        raise StorefrontError(
            f"PyAV's FFmpeg was built without {scheme.upper()}. Configure the sender for RTSP, RTMP or HTTP."
        ) from None
    except (av.FFmpegError, StorefrontError):
        if has_ambiguous_authority(url):
            raise StorefrontError(f"cannot be opened. {_ESCAPING_HINT}") from None
        if tls_endpoint:  # FFmpeg reports every TLS failure as "Input/output error".
            check_connection(*tls_endpoint, anchors)
        raise
    if container.format.name == "hls" and not is_playlist:
        container.close()
        return _open_container(url, trust_store, stack, is_playlist=True)
    return stack.enter_context(container)


def _parse_endpoint(url: str, default_port: int) -> tuple[str, int]:
    try:
        url_parts = urlsplit(url)
        return url_parts.hostname or "", url_parts.port or default_port
    except ValueError:  # Its message would expose the URL.
        raise StorefrontError(f"has no valid host and port. {_ESCAPING_HINT}") from None
