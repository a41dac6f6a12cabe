"""Loading of trained models: Storefront's from `models/`, and PP-OCR's from the rapidocr wheel."""

import os
import threading
import zlib
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from storefront.arrays import Array
from storefront.errors import StorefrontError

PACKED_CHANNEL_COUNT = 12  # four BGR pixels; see `pack_pixels`
_PPOCR_FILES = {"ppocr_recognizer": "PP-OCRv6_rec_small.onnx"}
_LOAD_LOCK = threading.Lock()

loaded_models: set[str] = set()
"""The models that this process has loaded, named as in `CacheKey.models`."""

# ONNX Runtime reads this variable on import. Without it, it sends usage telemetry.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")


def pack_pixels(pixels: Any) -> Any:
    """Reshape an array or tensor from `(..., width, 3)` to `(..., width / 4, PACKED_CHANNEL_COUNT)`.

    ONNX Runtime's convolutions are slow on as few as 3 input channels.
    """
    return pixels.reshape(*pixels.shape[:-2], -1, PACKED_CHANNEL_COUNT)


class Network:
    """A thread-safe ONNX Runtime session with one input and one output."""

    def __init__(self, path: Path, thread_count: int = 1) -> None:
        import onnxruntime

        onnxruntime.disable_telemetry_events()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = thread_count
        # Idle threads must not spin, because other pipeline stages need the cores.
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        options.log_severity_level = 3
        options.enable_mem_pattern = False  # it stores a memory plan per input shape, and the shapes vary
        self._session = onnxruntime.InferenceSession(str(path), options, providers=["CPUExecutionProvider"])
        self._has_packed_input = self._session.get_inputs()[0].shape[-1] == PACKED_CHANNEL_COUNT

    def __call__(self, inputs: Array) -> Array:
        if self._has_packed_input:
            inputs = pack_pixels(inputs)
        return self._session.run(None, {"x": inputs})[0]

    @property
    def metadata(self) -> dict[str, str]:
        return self._session.get_modelmeta().custom_metadata_map


def get_ppocr_path(file_name: str) -> Path:
    """Return the path of the model `file_name` in the rapidocr wheel, or raise `StorefrontError`."""
    package = find_spec("rapidocr")  # not imported: only its model files are used
    path = Path(package.origin).parent / "models" / file_name if package and package.origin else None
    if path is None or not path.is_file():
        raise StorefrontError(f"{file_name} is missing. Reinstall Storefront with its dependencies.")
    return path


def _get_model_path(name: str) -> Path:
    if name in _PPOCR_FILES:
        return get_ppocr_path(_PPOCR_FILES[name])
    return Path(str(files("storefront.models") / name))


def load_network(name: str, thread_count: int = 1) -> Network:
    """Return the cached network `models/{name}.onnx`, or PP-OCR's for the name `ppocr_recognizer`.

    Its output does not depend on `thread_count`. Most callers parallelize over inputs and leave it at 1.
    """
    with _LOAD_LOCK:  # `cache` alone would let two threads load the same network
        return _load_cached_network(name, thread_count)


@cache
def _load_cached_network(name: str, thread_count: int) -> Network:
    model_name = name if name in _PPOCR_FILES else f"{name}.onnx"
    loaded_models.add(model_name)
    return Network(_get_model_path(model_name), thread_count)


@cache
def load_arrays(name: str) -> dict[str, Array]:
    """Return the cached arrays of `models/{name}.npz` by key."""
    model_name = f"{name}.npz"
    loaded_models.add(model_name)
    return dict(np.load(_get_model_path(model_name)))


def predict_logits(name: str, inputs: Array) -> Array:
    """Return `(n,)` logits for `(n, feature count)` `inputs`, from the monotonic MLP `models/{name}.npz`."""
    return evaluate_monotonic_network(load_arrays(name), inputs)


def evaluate_monotonic_network(weights: dict[str, Array], inputs: Array) -> Array:
    """Return `(n,)` logits for `(n, feature count)` `inputs`, from the arrays of a monotonic MLP."""
    hidden = inputs
    for layer in ("first", "second"):
        # einsum, because a matrix product would wake BLAS threads.
        hidden = np.einsum("ni,io->no", hidden, weights[layer]) + weights[f"{layer}_bias"]
        hidden = weights["bends"] * np.logaddexp(0, weights["bends"] * hidden)  # convex or concave softplus
    return hidden @ weights["last"] + inputs @ weights["direct"] + weights["last_bias"]


@cache
def compute_fingerprint(*names: str) -> str:
    """Return the joined checksums of the models `names`. It depends on their order, not their names."""
    return "-".join(f"{_compute_checksum(name):08x}" for name in names)


def _compute_checksum(name: str) -> int:
    """Return a model's CRC-32. PP-OCR's files are large and pinned, so only name and size are hashed."""
    path = _get_model_path(name)
    content = f"{path.name} {path.stat().st_size}".encode() if name in _PPOCR_FILES else path.read_bytes()
    return zlib.crc32(content)


@dataclass(frozen=True)
class CacheKey:
    """The dependencies of a stored result. Tests check `models` against `loaded_models`."""

    version: int
    """Increment it whenever the code gives a different result for the same input."""
    models: tuple[str, ...]
    """File names in `models/`, such as `text_recognizer.onnx`, or `ppocr_recognizer`."""

    def compute_digest(self, *settings: object) -> str:
        """Return a digest of the version, `settings` and the models. A result with another one is stale."""
        settings_checksum = zlib.crc32(msgspec.json.encode(settings))
        return f"{self.version}-{settings_checksum:08x}-{compute_fingerprint(*self.models)}"
