"""Discovery of recurring signs in images and videos, without a database."""
