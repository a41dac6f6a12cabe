"""A photo's capture time, position, heading and lens, from its EXIF and XMP."""

import math
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta, timezone
from fractions import Fraction
from pathlib import Path
from typing import Any

import PIL.Image
from PIL.ExifTags import GPS, IFD, Base

from storefront.errors import StorefrontError
from storefront.geo import geodesy, gopro, xmp
from storefront.geo.geodesy import Position
from storefront.geo.lens import Lens
from storefront.io import images

ExifTags = Mapping[int, Any]
FILM_DIAGONAL = 43.27  # millimeters; the diagonal of the 35 mm frame that equivalent focal lengths refer to
_GOPRO_SEGMENT_PREFIX = b"GoPro\0"


@dataclass(frozen=True)
class PanoramaExtent:
    """The angular range that an equirectangular image covers, in degrees."""

    left: float = -180.0
    width: float = 360.0
    top: float = 90.0
    height: float = 180.0


@dataclass(frozen=True)
class PhotoMetadata:
    capture_time: datetime | None = None
    position: Position | None = None
    heading: float | None = None
    """The azimuth of the image center."""
    course: float | None = None
    """The direction of travel."""
    lens: Lens | None = None
    panorama: PanoramaExtent | None = None


def read_photo_metadata(source: object) -> PhotoMetadata:
    """Return the metadata of a `Path`, an encoded image's bytes or a PIL image.

    For any other `source`, and for an unreadable file, all fields are None.
    """
    if isinstance(source, PIL.Image.Image):
        return _try_parse(_parse_metadata, source) or PhotoMetadata()
    if isinstance(source, Path | bytes):
        with suppress(StorefrontError), images.open_image(source) as image:
            return _parse_metadata(image)
    return PhotoMetadata()


def _parse_metadata(image: PIL.Image.Image) -> PhotoMetadata:
    # getexif() would decode a whole PNG to look for an EXIF chunk after the pixel data.
    exif = PIL.Image.Exif() if image.format == "PNG" and "exif" not in image.info else image.getexif()
    camera_tags, gps_tags = exif.get_ifd(IFD.Exif), exif.get_ifd(IFD.GPSInfo)
    properties = xmp.parse_properties(image.info.get("xmp") or b"")
    panorama_tags = properties[xmp.PANORAMA_NAMESPACE]
    xmp_tags = properties[xmp.DJI_NAMESPACE] | properties[xmp.EXIF_NAMESPACE]
    extent = _try_parse(_parse_panorama_extent, panorama_tags)
    heading = _try_parse(_parse_azimuth, panorama_tags.get("PoseHeadingDegrees"))
    if heading is None:
        heading = _try_parse(
            _parse_azimuth, gps_tags.get(GPS.GPSImgDirection, xmp_tags.get("GPSImgDirection"))
        )
    elif extent:  # PoseHeadingDegrees refers to the center of the uncropped panorama
        heading = (heading + extent.left + extent.width / 2) % 360
    is_moving = bool(_try_parse(lambda: float(gps_tags[GPS.GPSSpeed]) > 2))  # in km/h, mph or knots
    return PhotoMetadata(
        capture_time=_parse_capture_time(camera_tags, gps_tags) or _try_parse(_parse_xmp_time, xmp_tags),
        position=_try_parse(_parse_position, gps_tags) or _try_parse(_parse_xmp_position, xmp_tags),
        heading=heading,
        course=_try_parse(_parse_azimuth, gps_tags.get(GPS.GPSTrack)) if is_moving else None,
        lens=_parse_gopro_lens(image) or _try_parse(_parse_lens, camera_tags),
        panorama=extent,
    )


def _try_parse[T](parse: Callable[..., T], *arguments: object) -> T | None:
    """Return `parse(*arguments)`, or None if a tag is missing, blank or of the wrong type."""
    with suppress(LookupError, TypeError, ValueError, AttributeError, ArithmeticError, SyntaxError, OSError):
        return parse(*arguments)
    return None


def _parse_position(gps_tags: ExifTags) -> Position | None:
    def to_degrees(sexagesimal: tuple[float, ...], hemisphere: str, signs: dict[str, int]) -> float:
        magnitude = sum(abs(float(value)) / 60**power for power, value in enumerate(sexagesimal))
        return signs[hemisphere[0].upper()] * magnitude

    lat = to_degrees(gps_tags[GPS.GPSLatitude], gps_tags[GPS.GPSLatitudeRef], {"N": 1, "S": -1})
    lon = to_degrees(gps_tags[GPS.GPSLongitude], gps_tags[GPS.GPSLongitudeRef], {"E": 1, "W": -1})
    has_fix = not str(gps_tags.get(GPS.GPSStatus)).startswith("V") and gps_tags.get(GPS.GPSMeasureMode) != "0"
    return (lat, lon) if has_fix and geodesy.is_valid_position(lat, lon) else None


def _parse_xmp_position(tags: dict[str, str]) -> Position | None:
    """Parse coordinates such as `52,12.5N` or `52,12,30N`, or the signed degrees that drones write."""

    def to_degrees(text: str, hemisphere: str) -> float:
        values = text.rstrip("NSEW").split(",")
        magnitude = sum(abs(float(value)) / 60**power for power, value in enumerate(values))
        return -magnitude if text[0] == "-" or text[-1] in "SW" or hemisphere in ("S", "W") else magnitude

    lat = to_degrees(tags.get("GPSLatitude") or tags["GpsLatitude"], tags.get("GPSLatitudeRef", ""))
    lon_text = tags.get("GPSLongitude") or tags.get("GpsLongitude") or tags["GpsLongtitude"]  # DJI's typo
    lon = to_degrees(lon_text, tags.get("GPSLongitudeRef", ""))
    return (lat, lon) if tags.get("GPSStatus") != "V" and geodesy.is_valid_position(lat, lon) else None


def _parse_xmp_time(tags: dict[str, str]) -> datetime | None:
    text = tags.get("DateTimeOriginal") or tags["GPSTimeStamp"]
    return datetime.fromisoformat(text) if "T" in text else None


def _parse_azimuth(value: Any) -> float | None:
    """Parse an EXIF rational, or XMP text such as `90.5` or `181/2`."""
    degrees = float(Fraction(value) if isinstance(value, str) and "/" in value else value)
    return degrees % 360 if abs(degrees) <= 360 else None


def _parse_lens(camera_tags: ExifTags) -> Lens:
    focal_length = int(camera_tags[Base.FocalLengthIn35mmFilm])
    return Lens(2 * math.degrees(math.atan(FILM_DIAGONAL / 2 / focal_length)), "diagonal")


def _parse_gopro_lens(image: PIL.Image.Image) -> Lens | None:
    """A GoPro's focal length does not describe its fisheye lens, but its JPEG's APP6 segment does."""
    for marker, payload in getattr(image, "applist", ()):
        if marker == "APP6" and payload.startswith(_GOPRO_SEGMENT_PREFIX):
            return gopro.parse_lens(gopro.parse_settings(payload.removeprefix(_GOPRO_SEGMENT_PREFIX)))
    return None


def _parse_capture_time(camera_tags: ExifTags, gps_tags: ExifTags) -> datetime | None:
    """Return the capture time, with the zone from OffsetTimeOriginal or else inferred from the GPS time."""
    local_time, gps_time = _try_parse(_parse_local_time, camera_tags), _try_parse(_parse_gps_time, gps_tags)
    if local_time is None:
        return gps_time
    if zone := _try_parse(lambda: datetime.strptime(camera_tags[Base.OffsetTimeOriginal][:6], "%z").tzinfo):
        return local_time.replace(tzinfo=zone)
    if gps_time:
        clock_offset = (local_time.replace(tzinfo=UTC) - gps_time).total_seconds()
        zone_offset = round(clock_offset / 900) * 900
        if abs(clock_offset - zone_offset) < 120 and abs(zone_offset) <= 14 * 3600:  # else the fix is stale
            return local_time.replace(tzinfo=timezone(timedelta(seconds=zone_offset)))
    return local_time


def _parse_local_time(camera_tags: ExifTags) -> datetime:
    fraction = re.sub(r"\D", "", str(camera_tags.get(Base.SubsecTimeOriginal, "")))
    numbers = re.findall(r"\d+", camera_tags[Base.DateTimeOriginal])
    year, month, day, hour, minute, second = map(int, numbers[:6])
    return datetime(year, month, day, hour, minute, second) + timedelta(seconds=float(f"0.{fraction}"))


def _parse_gps_time(gps_tags: ExifTags) -> datetime:
    hours, minutes, seconds = map(float, gps_tags[GPS.GPSTimeStamp])
    day = datetime.strptime(gps_tags[GPS.GPSDateStamp][:10], "%Y:%m:%d").replace(tzinfo=UTC)
    return day + timedelta(hours=hours, minutes=minutes, seconds=seconds)


def _parse_panorama_extent(tags: dict[str, str]) -> PanoramaExtent | None:
    if tags["ProjectionType"].lower() != "equirectangular":
        return None
    if "FullPanoWidthPixels" not in tags:
        return PanoramaExtent()
    left, top, width, height = (
        float(tags[f"CroppedArea{name}Pixels"]) * 360 / float(tags["FullPanoWidthPixels"])
        for name in ("Left", "Top", "ImageWidth", "ImageHeight")
    )
    if 0 < width <= 360 and 0 < height < 181:
        return PanoramaExtent(left - 180, width, 90 - top, height)
    return None
