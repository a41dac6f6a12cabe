"""TLS trust configuration, certificate pinning and diagnosis of verification failures."""

import hashlib
import re
import socket
import ssl
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime
from os import PathLike
from pathlib import Path

from storefront.errors import StorefrontError, UsageError, describe_error
from storefront.io import devices

_PEM_PATTERN = re.compile(rb"-----BEGIN CERTIFICATE-----.+?-----END CERTIFICATE-----", re.DOTALL)


@dataclass(frozen=True)
class TrustAnchors:
    """The certificates against which the certificate of a server is verified."""

    pem: str
    expected_hostname: str | None = None
    """Replaces the URL's host for a pinned certificate, which rarely contains the camera's address."""

    def create_context(self) -> ssl.SSLContext:
        """Return a client context that trusts `pem`. It skips the hostname check for a pinned certificate."""
        context = _create_client_context()
        context.load_verify_locations(cadata=self.pem)
        context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
        context.check_hostname = self.expected_hostname is None
        return context


class TrustStore:
    """The system's CA certificates, plus `entries`: certificate file paths or SHA-256 fingerprints."""

    def __init__(self, entries: Iterable[str | PathLike[str]] = ()) -> None:
        self._certificates: list[bytes] = []
        self._fingerprints: set[str] = set()
        for entry in [entries] if isinstance(entries, str | PathLike) else entries:
            if re.fullmatch("[0-9a-f]{64}", hex_digits := re.sub("[: ]", "", str(entry)).lower()):
                self._fingerprints.add(hex_digits)
            else:
                self._certificates += _read_certificates(Path(entry))
        self._fingerprints |= set(map(_compute_fingerprint, self._certificates))

    def get_ca_anchors(self) -> TrustAnchors:
        """Return the system's CA certificates together with the user's certificate files."""
        import certifi

        system_bundle = Path(ssl.get_default_verify_paths().cafile or certifi.where()).read_bytes()
        user_pems = map(ssl.DER_cert_to_PEM_cert, self._certificates)
        return TrustAnchors("\n".join([*map(bytes.decode, _PEM_PATTERN.findall(system_bundle)), *user_pems]))

    def select_anchors(self, host: str, port: int) -> TrustAnchors:
        """Return the certificate of `host`:`port` if its fingerprint is pinned, else the CA certificates."""
        if self._fingerprints:
            der = _fetch_certificate(host, port)
            if _compute_fingerprint(der) in self._fingerprints:
                return TrustAnchors(ssl.DER_cert_to_PEM_cert(der), _extract_hostname(der) or host)
        return self.get_ca_anchors()


def check_connection(host: str, port: int, anchors: TrustAnchors) -> None:
    """Raise an error that states the cause if a TLS handshake with `host`:`port` fails with `anchors`."""
    try:
        _run_handshake(host, port, anchors.create_context())
    except ssl.SSLCertVerificationError as error:
        from cryptography import x509

        der = _fetch_certificate(host, port)
        certificate = x509.load_der_x509_certificate(der)
        not_before, not_after = certificate.not_valid_before_utc, certificate.not_valid_after_utc
        if not not_before <= datetime.now(UTC) <= not_after:
            raise StorefrontError(
                f"its certificate is valid only from {not_before:%Y-%m-%d} to {not_after:%Y-%m-%d}. "
                "Renew it, or correct the system clock."
            ) from None
        raise StorefrontError(
            f"its certificate is not trusted: {error.verify_message.rstrip('.')}. "
            f"If this is the camera's SHA-256 fingerprint, add --trust {_compute_fingerprint(der)}"
        ) from None


def _create_client_context() -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    # Use FFmpeg's cipher list. Python's default list excludes every cipher that many cameras support.
    context.set_ciphers("DEFAULT")
    return context


def _run_handshake(host: str, port: int, context: ssl.SSLContext) -> bytes:
    """Return the server's certificate in DER format. No application data is sent."""
    with socket.create_connection((host, port), devices.TIMEOUT) as tcp_socket:
        try:
            with context.wrap_socket(tcp_socket, server_hostname=host) as tls_socket:
                return tls_socket.getpeercert(binary_form=True) or b""
        except ssl.SSLCertVerificationError:
            raise
        except OSError:
            raise StorefrontError(
                f"port {port} does not respond with TLS 1.2 or later. Check the URL's scheme and port."
            ) from None


def _fetch_certificate(host: str, port: int) -> bytes:
    """Return the server's certificate in DER format, without verifying it."""
    context = _create_client_context()
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    return _run_handshake(host, port, context)


def _compute_fingerprint(der: bytes) -> str:
    return hashlib.sha256(der).hexdigest()


def _extract_hostname(der: bytes) -> str | None:
    """Return a hostname that the certificate is valid for: an alternative name, or else its common name."""
    from cryptography import x509

    certificate, names = x509.load_der_x509_certificate(der), []
    for extension in certificate.extensions:
        if isinstance(extension.value, x509.SubjectAlternativeName):
            names += [name.replace("*", "any") for name in extension.value.get_values_for_type(x509.DNSName)]
            names += map(str, extension.value.get_values_for_type(x509.IPAddress))
    names += [str(name.value) for name in certificate.subject.get_attributes_for_oid(x509.OID_COMMON_NAME)]
    return next(iter(names), None)


def _read_certificates(path: Path) -> list[bytes]:
    """Return the certificates of a PEM or DER file, each in DER format."""
    try:
        data = path.read_bytes()
        certificates = [ssl.PEM_cert_to_DER_cert(pem.decode()) for pem in _PEM_PATTERN.findall(data)] or [
            data
        ]
        _create_client_context().load_verify_locations(cadata=b"".join(certificates))
    except (ssl.SSLError, ValueError):
        raise UsageError(f"{path}: contains no certificate in PEM or DER format.") from None
    except OSError as error:
        raise UsageError(
            f"{path}: {describe_error(error)}. "
            "Specify a certificate file, or a SHA-256 fingerprint of 64 hex digits."
        ) from None
    return certificates
