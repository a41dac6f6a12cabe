"""Runs the unit tests of the page's JavaScript modules that need no browser, with Node.js."""

import os
import subprocess
from pathlib import Path

import pytest

import storefront.web
from tests import scenes


@pytest.mark.parametrize(
    "test_file", sorted(Path(__file__).with_name("page").glob("*.test.js")), ids=lambda path: path.name
)
def test_javascript_module(test_file):
    static_directory = Path(storefront.web.__file__).with_name("static")
    environment = os.environ | {"STATIC_DIRECTORY_URL": static_directory.as_uri()}
    command = [scenes.require_program("node"), "--test", test_file]
    result = subprocess.run(command, env=environment, capture_output=True, encoding="utf-8")
    assert result.returncode == 0, result.stdout + result.stderr
