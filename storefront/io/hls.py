"""An HTTP client for HLS, because FFmpeg does not apply its TLS verification options to segment requests."""

import http.client
import io
import re
import ssl
import string
import urllib.error
import urllib.request
from typing import Any, BinaryIO
from urllib.parse import quote, unquote, urljoin, urlsplit

from storefront.errors import StorefrontError, describe_error
from storefront.io import devices

MAX_RESPONSE_BYTES = 200_000_000  # per playlist or segment; 10 s of 4K video is about 50 MB
_URI_PATTERN = re.compile(r'^[^#\s].*|(?<=URI=")[^"]+')  # a segment, playlist or key URI in a playlist line


class HlsFetcher:
    """A callback for `av.open(io_open=)`. The credentials in `url` are sent only to the host of `url`."""

    def __init__(self, url: str, context: ssl.SSLContext) -> None:
        url_parts, passwords = urlsplit(url), urllib.request.HTTPPasswordMgrWithDefaultRealm()
        if url_parts.username:
            origin = urljoin(_strip_credentials(url), "/")
            passwords.add_password(
                None, origin, unquote(url_parts.username), unquote(url_parts.password or "")
            )
        self._opener = urllib.request.build_opener(
            urllib.request.HTTPSHandler(context=context),
            urllib.request.HTTPDigestAuthHandler(passwords),
            urllib.request.HTTPBasicAuthHandler(passwords),
            urllib.request.HTTPCookieProcessor(),
        )

    def __call__(self, url: str, flags: int, options: dict[str, Any]) -> BinaryIO:
        """Return the body of `url`. `options` has the byte range, and the key and IV of a `crypto+` URL."""
        is_encrypted, request_url = url.startswith("crypto+"), _strip_credentials(url.removeprefix("crypto+"))
        if urlsplit(request_url).scheme not in ("http", "https"):
            raise StorefrontError("its playlist contains a URL that is not HTTP or HTTPS")
        request = urllib.request.Request(quote(request_url, safe=string.punctuation))
        if "end_offset" in options:
            request.add_header("Range", f"bytes={options['offset']}-{int(options['end_offset']) - 1}")
        try:
            response = self._opener.open(request, timeout=devices.TIMEOUT)
            if not (is_encrypted or response.peek().startswith(b"#")):
                return response  # An unencrypted segment is decoded while it downloads.
            with response:
                data = response.read(MAX_RESPONSE_BYTES)
        except urllib.error.HTTPError as error:
            raise StorefrontError(f"Server returned {error.code} {error.reason}") from None
        except (http.client.HTTPException, ValueError):  # Their messages would expose the URL.
            raise StorefrontError("its playlist or a segment cannot be fetched") from None
        except OSError as error:
            reason = getattr(error, "reason", None)
            raise StorefrontError(describe_error(reason if isinstance(reason, OSError) else error)) from None
        if is_encrypted:
            data = _decrypt_segment(data, bytes.fromhex(options["key"]), bytes.fromhex(options["iv"]))
        elif data.startswith(b"#EXTM3U"):
            data = _resolve_uris(data, response.url)
        return io.BytesIO(data)


def _resolve_uris(playlist: bytes, base_url: str) -> bytes:
    """Return `playlist` with absolute URIs, because FFmpeg does not know `base_url` after a redirect."""
    lines = playlist.decode(errors="replace").splitlines()
    resolved_lines = (_URI_PATTERN.sub(lambda match: urljoin(base_url, match[0]), line) for line in lines)
    return "\n".join(resolved_lines).encode() + b"\n"


def _strip_credentials(url: str) -> str:
    url_parts = urlsplit(url)
    return url_parts._replace(netloc=url_parts.netloc.rpartition("@")[2]).geturl()


def _decrypt_segment(data: bytes, key: bytes, iv: bytes) -> bytes:
    """Decrypt `data` with AES-128 in CBC mode, and remove the PKCS #7 padding."""
    from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

    padded = Cipher(algorithms.AES(key), modes.CBC(iv)).decryptor().update(data)
    return padded[: -padded[-1]]
