"""Camera passwords from the environment or a file, since any user can read a command line."""

import os
import re
from os import PathLike
from pathlib import Path
from urllib.parse import quote

from storefront.errors import StorefrontError, describe_error

PASSWORD_VARIABLE = "STOREFRONT_CAMERA_PASSWORD"
MAX_PASSWORD_BYTES = 4096
_USER_WITHOUT_PASSWORD_PATTERN = re.compile(r"\w+://[^:/?#]+(?=@[^@/?#]*(?:[/?#]|$))")


def add_password(url: str, camera_name: str | None, password_file: str | PathLike[str] | None) -> str:
    """Return `url` with a password, if it has a user name but no password and one is configured.

    The first of these applies: the variable `STOREFRONT_CAMERA_PASSWORD_<camera_name>`; `password_file`, or
    if that is a directory its file `camera_name`; and the variable `STOREFRONT_CAMERA_PASSWORD`.
    """
    if not (match := _USER_WITHOUT_PASSWORD_PATTERN.match(url)):
        return url
    password = None
    if camera_name:
        variable_suffix = re.sub(r"\W", "_", camera_name).upper()
        password = os.environ.get(f"{PASSWORD_VARIABLE}_{variable_suffix}")
    if not password and password_file is not None:
        password = _read_password(Path(password_file), camera_name)
    password = password or os.environ.get(PASSWORD_VARIABLE)
    if not password:
        return url
    return f"{match[0]}:{quote(password, safe='', errors='surrogateescape')}{url[match.end() :]}"


def _read_password(path: Path, camera_name: str | None) -> str:
    """Return the first line of the file at `path`, or of the file `camera_name` in the directory `path`."""
    if path.is_dir():
        if not camera_name:
            raise StorefrontError(f"{path}: is a directory, so each camera needs a name, as in NAME=URL.")
        path /= camera_name
    try:
        with path.open(encoding="utf-8-sig", errors="surrogateescape") as file:
            password = file.readline(MAX_PASSWORD_BYTES).removesuffix("\n")
    except OSError as error:
        raise StorefrontError(f"{path}: the password cannot be read: {describe_error(error)}.") from None
    if not password:
        raise StorefrontError(f"{path}: its first line contains no password.")
    return password
