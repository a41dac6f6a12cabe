"""This machine's hostnames and IP addresses."""

import socket
from contextlib import suppress


def encode_hostname(host: str) -> str:
    """Return `host` in the IDNA form of Host headers and certificates: `küche` becomes `xn--kche-0ra`."""
    return host.encode("idna").decode().lower()


def get_local_hostnames() -> list[str]:
    """Return this machine's hostname and its mDNS name, or an empty list if it has no IDNA form."""
    with suppress(UnicodeError):
        if hostname := encode_hostname(socket.gethostname()).removesuffix(".local"):
            return [hostname, f"{hostname}.local"]
    return []


def find_advertised_host(host: str) -> str:
    """Return the host part of the URL at which other devices reach a server that is bound to `host`."""
    if host not in ("0.0.0.0", "::"):
        return f"[{host}]" if ":" in host else encode_hostname(host)
    import ifaddr

    addresses = [ip.ip for adapter in ifaddr.get_adapters() for ip in adapter.ips if isinstance(ip.ip, str)]
    routable_addresses = [address for address in addresses if not address.startswith(("127.", "169.254."))]
    # Container bridge networks use 172.x.x.x, so those addresses have the lowest priority.
    return min(routable_addresses, key=lambda address: address.startswith("172."), default="localhost")
