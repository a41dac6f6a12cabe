"""Name the brands on shop signs, search photos for a logo, and find logos on scanned pages.

`__init__.pyi` lists the whole public API. Each name is imported when first used, so `--help` starts at once.
"""

import os

import lazy_loader

# Without this, some webcams take minutes to open on Windows. It must be set before OpenCV is imported.
os.environ.setdefault("OPENCV_VIDEOIO_MSMF_ENABLE_HW_TRANSFORMS", "0")

__version__ = "0.2.0"
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
