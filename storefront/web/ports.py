"""Port selection. A restarted server reuses its port, so that open pages reconnect."""

import errno
import hashlib
import os
import socket
import time
from contextlib import suppress
from pathlib import Path

from platformdirs import user_state_path

DEFAULT_PORTS = range(8000, 8020)
RESTART_WINDOW = 600  # seconds within which a new server for the same database counts as a restart


class Listener:
    """A listening socket on `host` and `port`.

    If `port` is None, it tries the port last used for `db` within RESTART_WINDOW, then DEFAULT_PORTS,
    then an ephemeral port.
    """

    def __init__(self, host: str, port: int | None, db: Path | None) -> None:
        db_digest = hashlib.sha256(os.fsencode(db.resolve() if db else "")).hexdigest()[:16]
        self._port_file = user_state_path("storefront") / f"port-{db_digest}" if port is None else None
        candidate_ports = [port] if port is not None else [*self._read_recent_ports(), *DEFAULT_PORTS, 0]
        self.socket = _bind_first_free_port(host, candidate_ports)
        self.port: int = self.socket.getsockname()[1]
        self.save_port()

    def save_port(self) -> None:
        """Record an automatically selected port for the next start, unless it is the first default port."""
        if self._port_file is None:
            return
        with suppress(OSError):  # with a read-only home directory, the port is just not reused
            if self.port == DEFAULT_PORTS[0]:
                self._port_file.unlink(missing_ok=True)
            else:
                self._port_file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                self._port_file.write_text(str(self.port))

    def _read_recent_ports(self) -> list[int]:
        """Return the saved port as a one-element list, or an empty list if it is missing or expired."""
        with suppress(OSError, ValueError):
            if self._port_file and time.time() - self._port_file.stat().st_mtime < RESTART_WINDOW:
                return [int(self._port_file.read_text())]
        return []


def _bind_first_free_port(host: str, ports: list[int]) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    for port in ports[:-1]:
        try:
            return socket.create_server((host, port), family=family)
        except OSError as error:
            if error.errno != errno.EADDRINUSE:
                raise
    return socket.create_server((host, ports[-1]), family=family)
