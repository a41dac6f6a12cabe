"""The access token and TLS certificate for serving on a network."""

import datetime
import ipaddress
import os
import re
import secrets
import ssl
import time
from pathlib import Path

from platformdirs import user_state_path

from storefront.errors import UsageError
from storefront.io.atomic_write import write_bytes_atomically
from storefront.web.addresses import get_local_hostnames

TOKEN_VARIABLE = "STOREFRONT_TOKEN"
MAX_TOKEN_LENGTH = 512  # characters; even if escaped, the token must fit in a cookie of 4,096 bytes
CERTIFICATE_VALIDITY_DAYS = 820  # Apple devices reject a validity period over 825 days
CERTIFICATE_RENEWAL_DAYS = 800


def resolve_token(token: str | None, is_required: bool) -> str | None:
    """Return `token`, or else $STOREFRONT_TOKEN, or else the stored random token if one `is_required`.

    The random token persists in the user's state directory, so clients keep access across restarts.
    """
    if token is not None:
        return _validate_token(token, "`token`")
    if environment_token := os.environ.get(TOKEN_VARIABLE):
        return _validate_token(environment_token, TOKEN_VARIABLE)
    if not is_required:
        return None
    token_path = _create_state_directory() / "token"
    if not token_path.exists() or not token_path.read_text().strip():
        write_bytes_atomically(token_path, secrets.token_urlsafe(18).encode(), mode=0o600)
    return token_path.read_text().strip()


def create_ssl_context() -> ssl.SSLContext:
    """Return a server's TLS context. Its self-signed certificate persists in the user's state directory."""
    pem_path = _create_state_directory() / "tls.pem"
    if not pem_path.exists() or time.time() - pem_path.stat().st_mtime > CERTIFICATE_RENEWAL_DAYS * 86400:
        write_bytes_atomically(pem_path, _create_self_signed_pem(), mode=0o600)
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.load_cert_chain(pem_path)
    return context


def _validate_token(token: str, parameter_name: str) -> str:
    """Return `token` without surrounding whitespace, such as a secret file's newline. Errors omit it."""
    if not re.fullmatch(r"[!-~]+", token := token.strip()) or len(token) > MAX_TOKEN_LENGTH:
        raise UsageError(
            f"{parameter_name} must be 1 to {MAX_TOKEN_LENGTH} printable ASCII characters, without spaces."
        )
    return token


def _create_state_directory() -> Path:
    state_directory = user_state_path("storefront")
    state_directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    return state_directory


def _create_self_signed_pem() -> bytes:
    """Return a new private key followed by its self-signed certificate, in PEM format."""
    from cryptography import x509
    from cryptography.hazmat.primitives import hashes, serialization
    from cryptography.hazmat.primitives.asymmetric import ec

    key = ec.generate_private_key(ec.SECP256R1())
    subject = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "Storefront")])
    alternative_names = [
        *map(x509.DNSName, ["localhost", *get_local_hostnames()]),
        x509.IPAddress(ipaddress.ip_address("127.0.0.1")),
    ]
    now = datetime.datetime.now(datetime.UTC)
    validity = now - datetime.timedelta(days=1), now + datetime.timedelta(days=CERTIFICATE_VALIDITY_DAYS)
    certificate = (
        x509.CertificateBuilder(subject, subject, key.public_key(), x509.random_serial_number(), *validity)
        .add_extension(x509.SubjectAlternativeName(alternative_names), critical=False)
        .add_extension(x509.ExtendedKeyUsage([x509.OID_SERVER_AUTH]), critical=False)
        .sign(key, hashes.SHA256())
    )
    encoding = serialization.Encoding.PEM
    key_pem = key.private_bytes(encoding, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    return key_pem + certificate.public_bytes(encoding)
