"""Decoding of common file variants, compared with a reference image."""

import io
import struct
import zlib

import numpy as np
import PIL.ExifTags
import PIL.Image
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import storefront
from storefront import StorefrontError
from storefront.errors import raise_error
from storefront.io import images
from storefront.io.file_discovery import expand_paths
from storefront.io.video import VideoWriter, is_video, read_video
from tests import scenes

REFERENCE = scenes.mark_corner(scenes.make_shop("Velomar").render_crop())
REFERENCE_PIL = PIL.Image.fromarray(REFERENCE[..., ::-1])


def encode_image(pil_image, image_format, **options):
    pil_image.save(buffer := io.BytesIO(), image_format, **options)
    return buffer.getvalue()


def encode_rotated_reference(image_format, **options):
    """Encode the reference rotated counterclockwise, with the EXIF orientation that undoes the rotation."""
    exif = PIL.Image.Exif()
    exif[PIL.ExifTags.Base.Orientation] = 6  # rotate by 90° clockwise
    rotated_image = REFERENCE_PIL.transpose(PIL.Image.Transpose.ROTATE_90)
    return encode_image(rotated_image, image_format, exif=exif.tobytes(), **options)


def compute_mean_error(actual, expected):
    assert actual.shape == expected.shape
    return np.abs(actual.astype(int) - expected).mean()


@pytest.mark.parametrize(
    "image_format, mode",
    [
        *((image_format, "RGB") for image_format in images.FORMATS),
        ("PNG", "P"),
        ("JPEG", "CMYK"),
        ("TIFF", "CMYK"),
        ("PNG", "RGBA"),
    ],
)
def test_every_format_decodes_regardless_of_extension(image_format, mode, tmp_path):
    pil_image = REFERENCE_PIL.quantize() if mode == "P" else REFERENCE_PIL.convert(mode)
    (path := tmp_path / "招牌 é.JPG").write_bytes(encode_image(pil_image, image_format, quality=95))
    assert compute_mean_error(storefront.read_image(path), REFERENCE) < 4


@pytest.mark.parametrize("image_format", ["JPEG", "PNG", "WEBP", "TIFF", "HEIF", "AVIF"])
def test_exif_orientation_is_applied(image_format, tmp_path):
    (path := tmp_path / "photo").write_bytes(encode_rotated_reference(image_format, quality=95))
    assert compute_mean_error(storefront.read_image(path), REFERENCE) < 4
    assert images.read_downscaled(path, 2000)[1] == REFERENCE_PIL.size


@pytest.mark.parametrize("image_format, white_level", [("PNG", 65535), ("TIFF", 65535), ("TIFF", 4095)])
def test_high_bit_depth_grayscale_is_scaled_to_8_bits(image_format, white_level):
    expected = np.asarray(REFERENCE_PIL.convert("L"))
    pil_image = PIL.Image.fromarray((expected * (white_level / 255)).astype(np.uint16))
    actual = images.read_image(encode_image(pil_image, image_format))[..., 0]
    assert compute_mean_error(actual, expected) < 1


@pytest.mark.parametrize("foreground, background", [(0, 255), (255, 0)])
@pytest.mark.parametrize("mode", ["RGBA", "LA"])
def test_transparent_image_gets_a_contrasting_background(foreground, background, mode):
    alpha = scenes.make_shop("BRIXTON").artwork.pixels[..., 3]
    pil_image = PIL.Image.fromarray(np.dstack([np.full_like(alpha, foreground)] * 3 + [alpha])).convert(mode)
    image = images.read_image(encode_image(pil_image, "PNG"))
    assert (image[alpha == 255] == foreground).all() and (image[alpha == 0] == background).all()


def test_system_files_and_symlink_cycles_are_skipped(tmp_path):
    for name in ("a/1.PNG", "a/._1.png", ".DS_Store", "Thumbs.db", "__MACOSX/a/1.png", "notes.txt"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "a/loop").symlink_to(tmp_path)
    assert expand_paths(tmp_path, images.SUFFIXES, raise_error) == [tmp_path / "a/1.PNG"]


def test_oversized_image_is_rejected_from_its_header():
    data = bytearray(encode_image(REFERENCE_PIL, "PNG"))
    data[16:24] = struct.pack(">II", 60000, 60000)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    with pytest.raises(StorefrontError, match=r"huge.png: larger than the limit of 250 megapixels"):
        images.read_image(bytes(data), "huge.png")


@settings(max_examples=150)
@given(
    st.sampled_from(["JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF"]),
    st.integers(0, 300),
    st.binary(min_size=1, max_size=3),
    st.booleans(),
)
def test_corrupt_file_decodes_or_raises_with_its_name(image_format, offset, random_bytes, is_truncated):
    data = encode_image(REFERENCE_PIL.resize((40, 16)), image_format)
    corrupt_data = data[:offset] + random_bytes
    if not is_truncated:
        corrupt_data += data[offset + len(random_bytes) :]
    try:
        assert images.read_image(corrupt_data, "photo", 10**6).shape[2] == 3
    except StorefrontError as error:
        assert str(error).startswith("photo: ")


def test_video_preserves_timestamps_and_applies_rotation(tmp_path):
    upright_image, times = scenes.mark_corner(np.zeros((64, 96, 3), np.uint8)), [0, 0.04, 0.5, 0.52, 2]
    path = scenes.write_video(
        tmp_path / "phone.mp4", [(np.rot90(upright_image), time) for time in times], rotation=90
    ).rename(tmp_path / "phone.jpg")
    assert is_video(path)
    frames = list(read_video(path))
    assert [frame.time for frame in frames] == pytest.approx(times)
    assert compute_mean_error(frames[0].image, upright_image) < 3


def test_truncated_video_and_unknown_codec_are_reported(tmp_path):
    frames = [(np.roll(REFERENCE[:64, :96], index, 1), index / 15) for index in range(90)]
    mkv, mp4 = (scenes.write_video(tmp_path / name, frames) for name in ("truncated.mkv", "unknown.mp4"))
    mkv.write_bytes(mkv.read_bytes()[: mkv.stat().st_size // 2])
    mp4.write_bytes(mp4.read_bytes().replace(b"avc1", b"zzz9"))
    for path, expected_message in ((mkv, "it ends after"), (mp4, "codec is unknown")):
        with pytest.raises(StorefrontError, match=f"{path.name}.*{expected_message}"):
            list(read_video(path))


def test_start_time_preserves_frame_indices(video):
    expected = [(frame.index, frame.time) for frame in read_video(video) if 6.1 <= frame.time < 7]
    assert [(frame.index, frame.time) for frame in read_video(video, 6.1, 7)] == expected != []


@pytest.mark.parametrize("suffix", [".mp4", ".mkv", ".mov", ".webm"])
def test_written_video_round_trips(suffix, tmp_path):
    for _ in range(2):  # The second iteration replaces the output of the first.
        writer = VideoWriter(tmp_path / f"out{suffix}")
        for time in (0, 0.1, 0.7):
            writer.write(REFERENCE[:51, :75], time)
        writer.close()
    assert [frame.time for frame in read_video(tmp_path / f"out{suffix}")] == pytest.approx([0, 0.1, 0.7])


def test_as_image_accepts_pillow_images_and_bytes():
    rotated_png = encode_rotated_reference("PNG")
    rotated_image = PIL.Image.open(io.BytesIO(rotated_png))
    rgba_image = REFERENCE_PIL.convert("RGBA")
    for source in (REFERENCE_PIL, rgba_image, rotated_image, rotated_png, bytearray(rotated_png)):
        assert np.array_equal(images.as_image(source), REFERENCE)
    assert rotated_image.size == REFERENCE_PIL.size[::-1]
    with pytest.raises(StorefrontError, match="cannot be read"):
        images.as_image(PIL.Image.open(io.BytesIO(rotated_png[:-200])))
