"""An H.264 camera on GStreamer's RTSP server. It runs on the system's Python, which has the bindings.

Usage: rtsp_camera.py IMAGE.png PASSWORD PORT [CERTIFICATE_AND_KEY.pem]
Prints the bound port once the server is listening.
"""

import sys

import gi

gi.require_versions({"Gst": "1.0", "GstRtsp": "1.0", "GstRtspServer": "1.0"})
from gi.repository import Gio, GLib, Gst, GstRtsp, GstRtspServer  # noqa: E402

image_path, password, port, *certificate_paths = sys.argv[1:]
Gst.init(None)

factory = GstRtspServer.RTSPMediaFactory()
factory.set_launch(
    f'( filesrc location="{image_path}" ! pngdec ! videoconvert ! imagefreeze is-live=true'
    " ! video/x-raw,format=I420,framerate=10/1"
    " ! x264enc tune=zerolatency speed-preset=ultrafast key-int-max=10 threads=1"
    " ! rtph264pay name=pay0 config-interval=1 )"
)
permissions = "viewer, media.factory.access=true, media.factory.construct=true"
factory.add_role_from_structure(Gst.Structure.new_from_string(permissions))

token, auth = GstRtspServer.RTSPToken(), GstRtspServer.RTSPAuth()
token.set_string("media.factory.role", "viewer")
auth.set_supported_methods(GstRtsp.RTSPAuthMethod.DIGEST)
auth.add_digest("me", password, token)
if certificate_paths:
    auth.set_tls_certificate(Gio.TlsCertificate.new_from_file(certificate_paths[0]))

server = GstRtspServer.RTSPServer(address="127.0.0.1", service=port)
server.set_auth(auth)
server.get_mount_points().add_factory("/live", factory)
server.attach(None)
print(server.get_bound_port(), flush=True)
GLib.MainLoop().run()
