"""Camera servers on the loopback interface, and their TLS certificates."""

import base64
import datetime
import itertools
import re
import ssl
import subprocess
import threading
import time
from contextlib import contextmanager, suppress
from functools import partial
from http.server import BaseHTTPRequestHandler, SimpleHTTPRequestHandler, ThreadingHTTPServer
from ipaddress import ip_address
from pathlib import Path
from typing import NamedTuple

import av
import numpy as np
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from storefront.io.images import encode_jpeg
from tests import scenes

PASSWORD = "hunter2"
FPS = 10
SYSTEM_PYTHON = "/usr/bin/python3"


class Identity(NamedTuple):
    certificate: Path
    certificate_and_key: Path


def create_identity(path, common_name, issuer=None, is_ca=False, valid_days=30):
    """Write a certificate and its key beside `path`. Without an `issuer`, it is self-signed.

    As in most cameras, a self-signed certificate has a common name but no subject alternative name.
    """
    key = ec.generate_private_key(ec.SECP256R1())
    subject = x509.Name.from_rfc4514_string(f"CN={common_name}")
    signing_key, issuer_name = key, subject
    now = datetime.datetime.now(datetime.UTC)
    builder = x509.CertificateBuilder(
        subject_name=subject,
        public_key=key.public_key(),
        serial_number=x509.random_serial_number(),
        not_valid_before=now - datetime.timedelta(60),
        not_valid_after=now + datetime.timedelta(valid_days),
    ).add_extension(x509.BasicConstraints(is_ca, None), critical=True)
    if issuer:
        signing_key = serialization.load_pem_private_key(issuer.certificate_and_key.read_bytes(), None)
        issuer_name = x509.load_pem_x509_certificate(issuer.certificate.read_bytes()).subject
        if common_name[0].isdigit():
            alternative_name = x509.IPAddress(ip_address(common_name))
        else:
            alternative_name = x509.DNSName(common_name)
        builder = builder.add_extension(x509.SubjectAlternativeName([alternative_name]), critical=False)
    pem = serialization.Encoding.PEM
    certificate_pem = builder.issuer_name(issuer_name).sign(signing_key, hashes.SHA256()).public_bytes(pem)
    key_pem = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    identity = Identity(path.with_suffix(".pem"), path.with_suffix(".key"))
    identity.certificate.write_bytes(certificate_pem)
    identity.certificate_and_key.write_bytes(certificate_pem + key_pem)
    return identity


@contextmanager
def serve_http(handler, identity=None):
    """Yield a server, with TLS if it has an `identity`. It exposes `origin` and `request_paths`."""
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        if identity:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(identity.certificate_and_key)
            server.socket = context.wrap_socket(server.socket, True, do_handshake_on_connect=False)
        server.origin = f"{'https' if identity else 'http'}://127.0.0.1:{server.server_port}"
        server.request_paths, server.handle_error = [], lambda *_: None
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


def add_credentials(url, password=PASSWORD):
    return url.replace("://", f"://me:{password}@")


def _authenticate_request(request):
    """Return True if `request` has valid Basic credentials. Otherwise, send a 401 response."""
    if request.headers["Authorization"] == "Basic " + base64.b64encode(f"me:{PASSWORD}".encode()).decode():
        return True
    request.send_response(401)
    request.send_header("WWW-Authenticate", 'Basic realm="camera"')
    request.end_headers()
    return False


class MotionJpegHandler(BaseHTTPRequestHandler):
    """Streams the sign of the brand in the request path, and closes the connection after 25 frames."""

    def do_GET(self):
        if not _authenticate_request(self):
            return
        self.server.request_paths.append(self.path)
        self.send_response(200)
        self.send_header("Content-Type", "multipart/x-mixed-replace; boundary=frame")
        self.end_headers()
        jpeg = encode_jpeg(scenes.render_frame(scenes.make_shop(self.path[1:].partition("?")[0]))[0])
        part_header = b"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n" % len(jpeg)
        with suppress(ConnectionError):
            for _ in range(25):
                self.wfile.write(part_header + jpeg + b"\r\n")
                time.sleep(0.04)

    def log_message(self, *arguments):
        pass


class _DirectoryHandler(SimpleHTTPRequestHandler):
    """Serves files and byte ranges. `/moved/NAME` redirects to `/NAME`; `/private/NAME` needs credentials."""

    def do_GET(self):
        self.server.request_paths.append(self.path)
        if self.path.startswith("/moved/") and self.path.endswith(".m3u8"):
            self.send_response(302)
            self.send_header("Location", self.path.removeprefix("/moved"))
            return self.end_headers()
        if self.path.startswith("/private/") and not _authenticate_request(self):
            return None
        self.path = self.path.removeprefix("/private")
        if not (range_match := re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers["Range"] or "")):
            return super().do_GET()
        data = Path(self.translate_path(self.path)).read_bytes()
        first_byte, last_byte = map(int, range_match.groups())
        self.send_response(206)
        self.send_header("Content-Range", f"bytes {first_byte}-{last_byte}/{len(data)}")
        self.end_headers()
        self.wfile.write(data[first_byte : last_byte + 1])

    def log_message(self, *arguments):
        pass


def serve_directory(directory, identity=None):
    return serve_http(partial(_DirectoryHandler, directory=directory), identity)


def write_playlist(path, frame_indices, segment_seconds, **options):
    """Write HLS at `FPS` with FFmpeg's muxer. Every pixel of a frame equals its index modulo 256."""
    options = {"hls_time": str(segment_seconds), "hls_list_size": "0"} | options
    with av.open(str(path), "w", "hls", container_options=options) as container:
        stream = container.add_stream(
            "libx264", FPS, {"tune": "zerolatency", "g": str(segment_seconds * FPS)}
        )
        stream.codec_context.width, stream.codec_context.height = 64, 48
        for index in frame_indices:
            frame = av.VideoFrame.from_ndarray(np.full((48, 64, 3), index % 256, np.uint8), "bgr24")
            frame.pts = index
            container.mux(stream.encode(frame))


@contextmanager
def write_live_playlist(path, segment_seconds):
    """Write HLS in real time during the block. When the block starts, the playlist has one segment."""
    stop, start_time = threading.Event(), time.monotonic() - segment_seconds
    frame_indices = itertools.takewhile(
        lambda index: not stop.wait(start_time + index / FPS - time.monotonic()), itertools.count()
    )
    thread = threading.Thread(target=write_playlist, args=(path, frame_indices, segment_seconds))
    thread.start()
    try:
        scenes.wait_until(path.exists)
        yield
    finally:
        stop.set()
        thread.join()


@contextmanager
def serve_rtsp(image_path, identity=None, port=0, password=PASSWORD):
    """Stream `image_path` over RTSP, and yield the URL without the required credentials."""
    probe = [SYSTEM_PYTHON, "-c", "import gi; gi.require_version('GstRtspServer', '1.0')"]
    is_installed = Path(SYSTEM_PYTHON).exists() and not subprocess.run(probe, capture_output=True).returncode
    scenes.require_dependency(is_installed, "GStreamer's RTSP server")
    command = [SYSTEM_PYTHON, Path(__file__).with_name("rtsp_camera.py"), image_path, password, str(port)]
    if identity:
        command.append(identity.certificate_and_key)
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        try:
            yield f"{'rtsps' if identity else 'rtsp'}://127.0.0.1:{int(process.stdout.readline())}/live"
        finally:
            process.kill()
