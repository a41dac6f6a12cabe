"""Generators of GPX tracks, geotagged photos, panoramas, and GoPro and CAMM videos for the tests."""

import struct
from datetime import UTC, datetime, timedelta
from fractions import Fraction

import av
import cv2
import numpy as np
import PIL.Image
from PIL.ExifTags import GPS, IFD, Base

from storefront.geo import geodesy

ORIGIN = (52.2, 0.12)
START_TIME = datetime(2026, 5, 4, 12, tzinfo=UTC)


def to_position(east, north, origin=ORIGIN):
    """Return the `(lat, lon)` at `east` and `north` meters from `origin`."""
    return geodesy.apply_offset(origin, np.array([east, north], float))


def to_meters(point, origin=ORIGIN):
    """Return the meters east and north from `origin` to a dict or an object with `lat` and `lon`."""
    lat, lon = (point["lat"], point["lon"]) if isinstance(point, dict) else (point.lat, point.lon)
    return geodesy.compute_offset(origin, (lat, lon))


def write_gpx(path, fixes, start_time=START_TIME, zone="Z"):
    """Each of `fixes` is `(seconds after start_time, meters east, meters north)`."""
    points = "".join(
        '<trkpt lat="{:.7f}" lon="{:.7f}"><time>{:%Y-%m-%dT%H:%M:%S}{}</time></trkpt>\n'.format(
            *to_position(east, north), start_time + timedelta(seconds=seconds), zone
        )
        for seconds, east, north in fixes
    )
    path.write_text(
        '<?xml version="1.0" encoding="UTF-8"?>\n<gpx version="1.1" xmlns="http://www.topografix.com/GPX/1/1">'
        f"<trk><name>Café</name><trkseg>{points}</trkseg></trk></gpx>",
        encoding="utf-8",
    )
    return path


def write_northbound_gpx(path, first_second=-20, last_second=40, speed=5, **options):
    """Write a track that passes ORIGIN at second 0, at `speed` meters per second."""
    fixes = [(second, 0, speed * second) for second in range(first_second, last_second + 1)]
    return write_gpx(path, fixes, **options)


def write_photo(path, image=None, position=None, gps=(), camera=(), **options):
    """`gps` and `camera` map EXIF tag names to values. `options` are passed to Pillow's `save`."""
    exif = PIL.Image.Exif()
    if position:
        lat, lon = ((int(angle), int(angle * 60) % 60, angle * 3600 % 60) for angle in map(abs, position))
        exif[IFD.GPSInfo] = {
            GPS.GPSLatitudeRef: "S" if position[0] < 0 else "N",
            GPS.GPSLatitude: lat,
            GPS.GPSLongitudeRef: "W" if position[1] < 0 else "E",
            GPS.GPSLongitude: lon,
        } | {GPS[name]: value for name, value in dict(gps).items()}
    exif[IFD.Exif] = {Base[name]: value for name, value in dict(camera).items()}
    path.parent.mkdir(parents=True, exist_ok=True)
    pixels = np.full((48, 64, 3), 128, np.uint8) if image is None else image[..., ::-1]
    PIL.Image.fromarray(pixels).save(path, exif=exif.tobytes(), quality=92, **options)
    return path


def render_view(signs, camera_offset, heading=0, size=(640, 360), fov=70):
    """Render `(image, east, north)` signs, each 3 m wide and facing south, with a pinhole camera."""
    view = np.full((*size[::-1], 3), 170, np.uint8)
    focal_length = size[0] / 2 / np.tan(np.radians(fov / 2))
    cos, sin = np.cos(np.radians(heading)), np.sin(np.radians(heading))
    unit_square = np.array([[0, 0], [1, 0], [1, 1], [0, 1]])
    for sign_image, east, north in sorted(signs, key=lambda sign: -sign[2]):
        height, width = sign_image.shape[:2]
        offset_east = east - camera_offset[0] + 3 * (unit_square[:, 0] - 0.5)
        offset_north = north - camera_offset[1]
        up = 1.5 - unit_square[:, 1] * 3 * height / width
        right, depth = offset_east * cos - offset_north * sin, offset_east * sin + offset_north * cos
        if depth.min() > 1:
            quad = np.stack([right, -up], 1) / depth[:, None] * focal_length + np.array(size) / 2
            scale = min(1, 4 * focal_length / depth.min() / width)
            resized = cv2.resize(sign_image, None, fx=scale, fy=scale)
            corners = np.float32(unit_square * resized.shape[1::-1])
            homography = cv2.getPerspectiveTransform(corners, np.float32(quad))
            cv2.warpPerspective(resized, homography, size, view, borderMode=cv2.BORDER_TRANSPARENT)
    return view


def render_panorama(signs, width=3000):
    """Render `(image, yaw in degrees)` signs, 28° wide and above the horizon, in equirectangular form."""
    panorama = np.tile(np.linspace(220, 90, width // 2).astype(np.uint8)[:, None, None], (1, width, 3))
    yaws, pitches = np.meshgrid(
        np.radians((np.arange(width) + 0.5) * 360 / width - 180),
        np.radians(90 - (np.arange(width // 2) + 0.5) * 360 / width),
    )
    for sign_image, sign_yaw in signs:
        relative_yaws, focal_length = yaws - np.radians(sign_yaw), sign_image.shape[1] * 2
        cosines = np.cos(relative_yaws)
        x = np.where(cosines > 0.3, np.tan(relative_yaws) * focal_length + sign_image.shape[1] / 2, -9)
        y = (0.45 - np.tan(pitches) / np.maximum(cosines, 0.3)) * focal_length
        maps = (np.float32(coordinates.clip(-9, 9999)) for coordinates in (x, y))
        cv2.remap(sign_image, *maps, cv2.INTER_LINEAR, panorama, cv2.BORDER_TRANSPARENT)
    return panorama


def make_panorama_xmp(**properties):
    attributes = "".join(f' GPano:{name}="{value}"' for name, value in properties.items())
    return (
        '<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">'
        f'<rdf:Description xmlns:GPano="http://ns.google.com/photos/1.0/panorama/"{attributes}>'
        "<GPano:ProjectionType>equirectangular</GPano:ProjectionType></rdf:Description></rdf:RDF></x:xmpmeta>"
    ).encode()


def pack_gpmf_item(key, value_type, data, sample_count=1):
    header = struct.pack(">4scBH", key, value_type, len(data) // sample_count, sample_count)
    return header + data + bytes(-len(data) % 4)


def pack_gpmf_container(key, *items):
    data = b"".join(items)
    return pack_gpmf_item(key, b"\0", data, len(data) // 4)


def make_gopro_packet(second, has_fix, uses_gps9):
    """Return one second of a ride north at 5 m/s. Without a fix, a GoPro repeats a stale position."""
    sample_rate = 10 if uses_gps9 else 18
    times = second + np.arange(sample_rate) / sample_rate
    positions = [to_position(0 if has_fix else 9000, 5 * time) for time in times]
    rows = [[round(lat * 1e7), round(lon * 1e7), 0, 0, 0] for lat, lon in positions]
    fix_type = 3 if has_fix else 0
    scales = [10**7, 10**7, 1000, 1000, 100]
    if uses_gps9:
        scales += [1, 1000, 100, 1]
        days = (START_TIME - datetime(2000, 1, 1, tzinfo=UTC)).days
        data = b"".join(
            struct.pack(">7i2H", *row, days, round((12 * 3600 + time) * 1000), 150, fix_type)
            for row, time in zip(rows, times, strict=True)
        )
        items = [pack_gpmf_item(b"GPS9", b"?", data, len(rows))]
    else:
        timestamp = f"{START_TIME + timedelta(seconds=second):%y%m%d%H%M%S}.000"
        items = [
            pack_gpmf_item(b"GPSF", b"L", struct.pack(">I", fix_type)),
            pack_gpmf_item(b"GPSU", b"U", timestamp.encode()),
            pack_gpmf_item(b"GPS5", b"l", np.array(rows, ">i4").tobytes(), len(rows)),
        ]
    scale_item = pack_gpmf_item(b"SCAL", b"l", struct.pack(f">{len(scales)}i", *scales), len(scales))
    stream = pack_gpmf_container(b"STRM", scale_item, *items)
    return pack_gpmf_container(b"DEVC", pack_gpmf_item(b"DVNM", b"c", b"Hero7"), stream)


def write_gopro_video(path, packets, creation_time="2026-05-04T13:00:00Z", settings=None):
    """As on an older GoPro, the header labels local time as UTC. `settings` maps GPMF keys to bytes."""
    write_telemetry_video(path, packets, b"gpmd", "GoPro MET", creation_time)
    if settings:
        insert_box(path, [b"moov"], pack_box(b"udta", pack_box(b"GPMF", pack_gopro_settings(settings))))
    return path


def pack_gopro_settings(settings):
    return pack_gpmf_container(b"DEVC", *(pack_gpmf_item(key, b"c", data) for key, data in settings.items()))


def pack_box(box_type, payload):
    return struct.pack(">I4s", 8 + len(payload), box_type) + payload


def insert_box(path, parent_types, box):
    """Append `box` to the first MP4 box at the path `parent_types`. `moov` must be the file's last box."""
    content, start, end = bytearray(path.read_bytes()), 0, 0
    for parent_type in parent_types:
        while content[start + 4 : start + 8] != parent_type:
            start += int.from_bytes(content[start : start + 4])
        end = start + int.from_bytes(content[start : start + 4])
        content[start : start + 4] = (end - start + len(box)).to_bytes(4)
        start += 8
    path.write_bytes(content[:end] + box + content[end:])


def tag_as_spherical(path):
    """Add the box of Google's Spherical Video V1 to the MP4 file at `path`."""
    properties = {"Spherical": "true", "Stitched": "true", "StitchingSoftware": "x"}
    properties["ProjectionType"] = "equirectangular"
    xml = "".join(f"<GSpherical:{name}>{value}</GSpherical:{name}>" for name, value in properties.items())
    payload = bytes.fromhex("ffcc8263f8554a938814587a02521fdd") + xml.encode()
    insert_box(path, [b"moov", b"trak"], pack_box(b"uuid", payload))
    return path


def write_telemetry_video(path, packets, codec_tag, handler_name, creation_time):
    """Write one frame and one of the data `packets` for each second."""
    with av.open(str(path), "w", format="mov") as container:
        container.metadata["creation_time"] = creation_time
        video_stream, data_stream = container.add_stream("libx264", 1), container.add_stream("png", 1)
        for stream in (video_stream, data_stream):
            stream.codec_context.width, stream.codec_context.height = 64, 48
        data_stream.metadata["handler_name"], data_stream.codec_context.pix_fmt = handler_name, "rgb24"
        for second, payload in enumerate(packets):
            frame = av.VideoFrame.from_ndarray(np.zeros((48, 64, 3), np.uint8), "bgr24")
            container.mux(video_stream.encode(frame))
            packet = av.Packet(payload)
            packet.stream, packet.time_base = data_stream, Fraction(1)
            packet.pts, packet.dts, packet.duration = second, second, 1
            container.mux(packet)
        container.mux(video_stream.encode(None))
    # PyAV cannot write a data stream to this format, so the second video stream is relabeled as one.
    before, _, after = path.read_bytes().rpartition(b"mhlrvide")
    path.write_bytes(before + b"mhlrmeta" + after.replace(b"png ", codec_tag))
    return path
