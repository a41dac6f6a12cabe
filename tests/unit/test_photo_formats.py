"""Raw photos, HDR photos, and the files that directory expansion skips."""

import io
import struct

import numpy as np
import PIL.Image
import pillow_heif
import pytest
from PIL.ExifTags import GPS, IFD, Base

from storefront import StorefrontError, read_image
from storefront.errors import raise_error
from storefront.io import images
from storefront.io.file_discovery import expand_paths
from storefront.io.file_types import detect_file_type


def make_dng(preview_size):
    """Return a DNG with an 80×60 thumbnail first, then 648×488 sensor data and a red JPEG preview."""
    data = bytearray(b"II*\0\0\0\0\0")

    def append_bytes(content):
        data.extend(content + b"\0" * (len(content) % 2))
        return len(data) - len(content) - len(content) % 2

    def append_directory(tags):
        """Each of `tags` is an integer, or `(type, count, value or offset)`."""
        entries = [
            struct.pack("<HHII", tag, *(value if isinstance(value, tuple) else (4, 1, value)))
            for tag, value in sorted(tags.items())
        ]
        return append_bytes(struct.pack("<H", len(entries)) + b"".join(entries) + b"\0" * 4)

    def append_image(size, content, photometric, compression=1, extra_tags=None):
        is_sensor_data = photometric == 32803
        tags = {
            Base.NewSubfileType: int(not is_sensor_data),
            Base.ImageWidth: size[0],
            Base.ImageLength: size[1],
            Base.BitsPerSample: (3, 1, 8),
            Base.Compression: (3, 1, compression),
            Base.PhotometricInterpretation: (3, 1, photometric),
            Base.SamplesPerPixel: (3, 1, 1 if is_sensor_data else 3),
            Base.StripOffsets: append_bytes(content),
            Base.StripByteCounts: len(content),
        }
        return append_directory(tags | (extra_tags or {}))

    PIL.Image.new("RGB", preview_size, "red").save(preview := io.BytesIO(), "JPEG")
    sensor_offset = append_image((648, 488), bytes(648 * 488), 32803)
    preview_offset = append_image(preview_size, preview.getvalue(), 6, 7)
    main_tags = {
        Base.Orientation: (3, 1, 6),
        Base.DNGVersion: (1, 4, 0x0401),
        Base.SubIFDs: (4, 2, append_bytes(struct.pack("<II", sensor_offset, preview_offset))),
        IFD.GPSInfo: append_directory({GPS.GPSLatitudeRef: (2, 2, ord("N"))}),
    }
    data[4:8] = struct.pack("<I", append_image((80, 60), bytes(80 * 60 * 3), 2, 1, main_tags))
    return bytes(data)


def test_dng_is_read_as_its_full_size_preview_with_its_exif(tmp_path):
    (path := tmp_path / "photo.dng").write_bytes(make_dng((640, 480)))
    image = read_image(path)
    assert detect_file_type(path) == "image" and image.shape == (640, 480, 3) and image[9, 9, 2] > 250
    with images.open_image(path) as pil_image:
        assert pil_image.getexif().get_ifd(IFD.GPSInfo) == {GPS.GPSLatitudeRef: "N"}


def test_dng_with_a_small_preview_is_refused():
    with pytest.raises(StorefrontError, match="raw photo without a full-size JPEG preview"):
        read_image(make_dng((320, 240)))


def test_hdr_heif_is_tone_mapped(tmp_path):
    reference_white = np.full((64, 64, 3), 0.58 * 65535, np.uint16)  # in PQ
    heif = pillow_heif.from_bytes("RGB;16", (64, 64), reference_white.tobytes())
    heif.save(
        path := tmp_path / "a.HIF", transfer_characteristics=16, color_primaries=9, matrix_coefficients=9
    )
    assert 215 < read_image(path).mean() < 235


def test_skipped_media_are_counted(tmp_path, caplog):
    for name in ("a.HIF", "b.mpo", "c.CR3", "d.cr3", "e.mxf", "notes.txt", "track.gpx", "README", ".f.cr3"):
        (tmp_path / name).touch()
    (tmp_path / "download").write_bytes(b"\xff\xd8\xff\xe0")
    assert [path.name for path in expand_paths(tmp_path, images.SUFFIXES, raise_error)] == ["a.HIF", "b.mpo"]
    assert "skipped 4 media files by type (2 .cr3, 1 without an extension, 1 .mxf)" in caplog.text
