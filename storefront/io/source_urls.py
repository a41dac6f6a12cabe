"""Parsing of live source addresses, and redaction of the secrets in URLs."""

import os
import re

SCHEMES = ("rtsp://", "rtsps://", "http://", "https://", "rtmp://", "udp://", "tcp://", "srt://")
REDACTED = "***"

# Cameras accept passwords and tokens in any URL component and under any parameter name. A path or query
# segment is therefore kept only if it consists of these words and at most one number of up to 3 digits.
_ALLOWED_WORDS = (
    "action amp avc avi axis cam camera cgi ch channel channels extra faststream feed h264 h265 hd hevc high "
    "hls index isapi jpeg jpg live low m3u8 main master media mjpeg mjpg mkv mp4 onvif playlist preview "
    "profile realmonitor sd sdp stream streaming sub subtype track ts video"
)
_SAFE_TEXT = "(?:" + "|".join(_ALLOWED_WORDS.split()) + "|[-_.=])*"
_SAFE_SEGMENT = rf"[/?&]{_SAFE_TEXT}(?:\d{{1,3}}{_SAFE_TEXT})?(?=[/?&]|$)"
_SAFE_PREFIX_PATTERN = re.compile(rf"(?:{_SAFE_SEGMENT})*", re.IGNORECASE)
_HOST_PATTERN = re.compile(r"(?:[\w.-]*|\[[\w:.%]+\])(?::\d+)?")


def split_name(source: str) -> tuple[str | None, str]:
    """Split `NAME=ADDRESS` into `(name, address)`. Return `(None, source)` for any other string.

    An existing path, such as `year=2024`, is never split.
    """
    name, _, address = source.partition("=")
    has_name = "://" not in name and is_live_address(address) and not os.path.exists(source)
    return (name.strip() or None, address) if has_name else (None, source)


def is_live_address(text: str) -> bool:
    """Return True if `text` is a webcam index, `picamera`, `browser` or a URL with one of `SCHEMES`."""
    return text.isdecimal() or text in ("picamera", "browser") or text.lower().startswith(SCHEMES)


def has_ambiguous_authority(url: str) -> bool:
    """Return True if the parsed host of `url` may be credentials with an unescaped `/`, `?` or `#`."""
    authority, remainder = _split_authority(url)
    return "@" in remainder and bool(set(authority) & set(":@"))


def redact_url(url: str) -> str:
    """Return `url` without credentials, and with `***` from the first segment that is not allowlisted."""
    scheme, separator, _ = url.partition("://")
    if not separator:
        return url
    authority, remainder = _split_authority(url)
    host = authority.rpartition("@")[2]
    if has_ambiguous_authority(url) or not _HOST_PATTERN.fullmatch(host):
        return f"{scheme}://{REDACTED}"
    safe_length = len(match[0]) if (match := _SAFE_PREFIX_PATTERN.match(remainder)) else 0
    if safe_length < len(remainder):
        remainder = remainder[: safe_length + 1] + REDACTED
    return f"{scheme}://{host}{remainder}"


def _split_authority(url: str) -> tuple[str, str]:
    """Return the authority of `url`, and the path, query and fragment that follow it."""
    after_scheme = url.partition("://")[2]
    authority = re.split("[/?#]", after_scheme)[0]
    return authority, after_scheme.removeprefix(authority)
