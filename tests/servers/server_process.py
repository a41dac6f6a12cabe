"""Runs the CLI as a server subprocess, and sends HTTP requests to it."""

import json
import re
import signal
from contextlib import contextmanager
from urllib.parse import urlsplit

from tests import scenes
from tests.servers.http_client import send_request


class ServerProcess:
    def __init__(self, *arguments, **options):
        self._arguments, self._options = arguments, options
        self.start(0)

    def start(self, port=None):
        """Start the process on `port`, by default the port of its previous run."""
        port = urlsplit(self.url).port if port is None else port
        self.process = scenes.start_cli(*self._arguments, "--port", port, **self._options)
        self.url = self.wait_for_stderr(r"Live page: (\S+)")[1]

    def wait_for_stderr(self, pattern):
        """Read standard error until a line matches the regular expression `pattern`, and return the match."""
        lines = []
        for line in self.process.stderr:
            lines.append(line)
            if match := re.search(pattern, line):
                return match
        raise AssertionError("".join(lines))

    def stop(self, signal_number=signal.SIGINT):
        """Send `signal_number`, assert that no traceback was printed, and return the exit status."""
        self.process.send_signal(signal.SIGCONT)
        self.process.send_signal(signal_number)
        try:
            self.stderr = self.process.communicate(timeout=90)[1]
        finally:
            self.process.kill()
        assert "Traceback" not in self.stderr, self.stderr
        return self.process.returncode

    def send_request(self, method, path, body=None, ssl_context=None, **headers):
        """Return the response. Underscores in the names of `headers` become hyphens."""
        return send_request(self.url, method, path, body, ssl_context, **headers)

    def post_api(self, path, body=None, **headers):
        """Post `body` to /api/`path`, assert status 200, and return the parsed JSON."""
        response = self.send_request("POST", f"/api/{path}", body, **headers)
        content = json.load(response)
        assert response.status == 200, content
        return content

    def get_state(self):
        return json.load(self.send_request("GET", "/api/state"))


@contextmanager
def run_server(*arguments, expected_status=0, **options):
    """Yield a `ServerProcess`. If it is still running afterwards, stop it and assert `expected_status`."""
    server = ServerProcess(*arguments, **options)
    try:
        yield server
    finally:
        exit_status = server.stop() if server.process.returncode is None else expected_status
    assert exit_status == expected_status, server.stderr


def run_live_page(*arguments, **options):
    return run_server("run", *arguments, "--show", **options)
