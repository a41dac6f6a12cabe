"""Tiny drawn training assets. The tests need the `tools` extra."""

from importlib.util import find_spec

import pytest

from tests.scenes import require_dependency
from tests.training.workspace import create_workspace


@pytest.fixture(scope="session", autouse=True)
def require_tools_extra():
    require_dependency(find_spec("torch") and find_spec("onnx"), "the `tools` extra")


@pytest.fixture(scope="session")
def workspace(tmp_path_factory):
    """A `Workspace` after the stages `pack_assets`, `extract_photos` and `pseudo_labels`."""
    workspace = create_workspace(tmp_path_factory.mktemp("training"))
    for stage in ("pack_assets", "extract_photos", "pseudo_labels"):
        workspace.call_stage(stage)
    return workspace
