"""Which training photos are held out of fitting, to validate the models."""

import zlib

# By the source that a photo's file name begins with. The held-out mall frames are not in the manifest.
HELD_OUT_PERCENTAGES = {"shop": 30, "logo": 12, "total_text": 12, "street": 10, "iiit5k": 10}


def is_held_out(photo_name: str) -> bool:
    """Return whether the photo with the file name `photo_name`, such as `shop-0179.webp`, is held out."""
    source = photo_name.rpartition("-")[0]
    return zlib.crc32(photo_name.encode()) % 100 < HELD_OUT_PERCENTAGES.get(source, 0)
