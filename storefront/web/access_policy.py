"""The token, hosts and origins that a server accepts, and the validation of those options."""

import ipaddress
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from storefront.errors import UsageError
from storefront.web.addresses import encode_hostname, get_local_hostnames

_DEFAULT_PORTS = {"http": 80, "https": 443}


@dataclass(frozen=True)
class AccessPolicy:
    token: str | None = field(repr=False)
    """None disables authentication."""
    hostnames: frozenset[str]
    """The names and addresses that a Host header may contain, besides loopback addresses."""
    allows_any_ip: bool
    origins: frozenset[str]
    """The foreign origins that may send requests, as an Origin header spells them."""

    def is_allowed_host(self, hostname: str) -> bool:
        """Return True if `hostname`, from a Host header and without its port, names this server."""
        if hostname in self.hostnames:
            return True
        try:
            return ipaddress.ip_address(hostname).is_loopback or self.allows_any_ip
        except ValueError:
            return False


def create_access_policy(
    host: str | None, token: str | None, allowed_hosts: Iterable[str], allowed_origins: Iterable[str]
) -> AccessPolicy:
    """Return the policy of a server that is bound to `host`, or to loopback if that is None.

    Raise UsageError for an invalid member of `allowed_hosts` or `allowed_origins`. Either may be one string.
    """
    hostnames = {"localhost", *map(normalize_host, _as_iterable(allowed_hosts))}
    if host:
        hostnames.update([encode_hostname(host), *get_local_hostnames()])
    origins = frozenset(map(normalize_origin, _as_iterable(allowed_origins)))
    return AccessPolicy(token, frozenset(hostnames), bool(host), origins)


def normalize_host(host: str) -> str:
    """Return the hostname or IP address in `host` in canonical form. A port is ignored."""
    with suppress(ValueError):
        return str(ipaddress.ip_address(host))
    with suppress(ValueError):
        return _split_authority(host)[0]
    raise UsageError(
        f"An allowed host must be one hostname or IP address, such as signs.example.org; got {host!r}."
    )


def normalize_origin(origin: str) -> str:
    """Return `origin` as browsers serialize it: in lowercase and IDNA form, without a default port."""
    if match := re.fullmatch(r"([a-z][a-z0-9+.-]*)://([^/]+)/?", origin.lower()):
        with suppress(ValueError):
            scheme, (hostname, port) = match[1], _split_authority(match[2])
            host = f"[{hostname}]" if ":" in hostname else hostname
            is_default_port = port in (None, _DEFAULT_PORTS.get(scheme))
            return f"{scheme}://{host}" if is_default_port else f"{scheme}://{host}:{port}"
    raise UsageError(
        "An allowed origin must be a scheme, one host and an optional port, such as "
        f"https://app.example.org; got {origin!r}."
    )


def _split_authority(authority: str) -> tuple[str, int | None]:
    """Return the canonical hostname and the port of `host[:port]`. Raise ValueError for any other text."""
    parts = urlsplit(f"//{authority}")
    if parts.netloc != authority or "@" in authority or not parts.hostname:
        raise ValueError(authority)
    if ":" in parts.hostname:
        return str(ipaddress.ip_address(parts.hostname)), parts.port
    if not re.fullmatch(r"[a-z0-9_.-]+", hostname := encode_hostname(parts.hostname)):
        raise ValueError(authority)
    return hostname, parts.port


def _as_iterable(values: Iterable[str]) -> Iterable[str]:
    return [values] if isinstance(values, str) else values
