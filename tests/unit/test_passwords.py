"""Camera passwords from the environment and from files."""

from urllib.parse import unquote, urlsplit

import pytest
from hypothesis import given
from hypothesis import strategies as st

from storefront import StorefrontError
from storefront.io.passwords import PASSWORD_VARIABLE, add_password

URL = "rtsp://me@camera.invalid:554/stream"


@given(st.text(st.characters(codec="utf-8", exclude_characters="\0"), min_size=1))
def test_any_password_is_escaped(password):
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setenv(PASSWORD_VARIABLE, password)
        parts = urlsplit(add_password(URL, None, None))
    assert (parts.username, unquote(parts.password), parts.hostname) == ("me", password, "camera.invalid")


@pytest.mark.parametrize(
    "url", ["rtsp://camera.invalid/a@b", "rtsp://me:own@camera.invalid", "http://me:@camera.invalid/"]
)
def test_url_without_a_user_or_with_a_password_is_unchanged(monkeypatch, url):
    monkeypatch.setenv(PASSWORD_VARIABLE, "secret")
    assert add_password(url, None, None) == url


def test_precedence_of_password_sources(tmp_path, monkeypatch):
    def get_password(name, password_file):
        return urlsplit(add_password(URL, name, password_file)).password

    assert get_password("back door", None) is None
    monkeypatch.setenv(PASSWORD_VARIABLE, "shared")
    (path := tmp_path / "back door").write_bytes(b"\xef\xbb\xbffile\r\n")
    assert [get_password("back door", file) for file in (None, path, tmp_path)] == ["shared", "file", "file"]
    monkeypatch.setenv(f"{PASSWORD_VARIABLE}_BACK_DOOR", "named")
    assert get_password("back door", path) == "named"
    with pytest.raises(StorefrontError, match="front: the password cannot be read"):
        get_password("front", tmp_path)
