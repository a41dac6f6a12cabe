"""Input and output of images, videos, document pages and camera streams."""
