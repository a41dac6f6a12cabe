"""Training, checkpoints, validation and export. PyTorch is imported late, because it is optional."""

import json
import shutil
import subprocess
import sys
from contextlib import closing
from types import SimpleNamespace

import numpy as np
import pytest

from storefront.geometry import quads
from storefront.runtime.models import load_network
from tests.training.workspace import CJK_CHARACTERS, REPOSITORY_ROOT
from tools.training.real_photos import load_real_photos

# Runs Storefront with the files in the directory `sys.argv[1]` in place of the shipped ones.
INFERENCE_SCRIPT = """
import json, sys
from pathlib import Path
import numpy as np
from storefront.runtime import models
from storefront.detection.embedding import embed_regions
from storefront.detection.detector import PyramidLevel, detect_regions
from storefront.detection.output_maps import compute_output_maps
from storefront.ocr.text_recognizer import recognize_line, supports_character
from tests.training.workspace import draw_photo

image = draw_photo(0)
line = detect_regions([PyramidLevel.from_image(image, np.eye(3))]).lines[0]
models._load_cached_network.cache_clear()
models._get_model_path = lambda name: Path(sys.argv[1], name)
outputs = {
    "detector": compute_output_maps(image),
    "text_recognizer": recognize_line(image, line).probabilities[0],
    "embedder": embed_regions(image, [line.quad] * 3),
    "cells": models.load_network("cells")(image[None]),
}
assert all(np.isfinite(output).all() for output in outputs.values())
assert supports_character("가")
print(json.dumps({name: output.shape for name, output in outputs.items()}))
"""


def run_python(*arguments):
    command = [sys.executable, "-c", *map(str, arguments)]
    return subprocess.check_output(command, cwd=REPOSITORY_ROOT, text=True)


def test_networks_train_export_install_and_run_in_storefront(workspace, tmp_path):
    work_directory = shutil.copytree(workspace.directory / "work", tmp_path / "work")
    arguments = "--work", work_directory, "--output", tmp_path / "models"
    output = workspace.run_stage("train_networks", *arguments, "--minutes=0.02", "--sizes", "small", "tiny")
    assert "tiny.distillation" in output
    assert " 0 retries" in output
    with pytest.raises(SystemExit, match="Pass --resume"):
        workspace.call_stage("train_networks", *arguments)

    output = workspace.run_stage("export_networks", *arguments, "--calibration-samples=6")
    for figure in ("words read (held_out_mall)", "words covered (total_text)", "logos retrieved"):
        assert figure in output
    assert "rejected" not in output
    with pytest.raises(SystemExit, match="Nothing was installed"):
        workspace.call_stage("install_networks", *arguments, "--install", "embedder=large")
    assert not (tmp_path / "models").exists()
    workspace.call_stage("install_networks", *arguments, "--install", "detector=tiny")

    installed, exported = tmp_path / "models/detector.onnx", work_directory / "exports/tiny/detector.onnx"
    assert installed.read_bytes() == exported.read_bytes()
    assert set("".join(CJK_CHARACTERS.values())) < set(
        np.load(tmp_path / "models/text_recognizer.npz")["alphabet"]
    )
    assert json.loads(run_python(INFERENCE_SCRIPT, tmp_path / "models")) == {
        "detector": [28, 40, 17],
        "text_recognizer": [6],
        "embedder": [3, 128],
        "cells": [1, 56, 80, 34],
    }


def test_training_stages_import_no_media_or_download_library():
    script = "import sys, tools.training.export_networks; print(*sys.modules)"
    unavailable = {
        "av",
        "resvg_py",
        "pillow_heif",
        "pypdfium2",
        "fontTools",
        "wordfreq",
        "rapidocr",
        "aiohttp",
    }
    assert not unavailable & set(run_python(script).split())


@pytest.mark.parametrize(("progress", "expected"), [(0.4, (0.4, 1.0)), (1.0, (0.0, 0.2))])
def test_resume_continues_the_schedule_or_fine_tunes(workspace, tmp_path, progress, expected):
    import torch

    from tools.training.checkpoints import get_checkpoint_path
    from tools.training.train_networks import prepare_checkpoint

    task = SimpleNamespace(
        name="cells", sizes=("large", "small"), create_model=lambda _: torch.nn.Linear(4, 4)
    )
    options = workspace.parse_options("--work", tmp_path, "--resume", "--sizes", "small", "large")
    saved = prepare_checkpoint(task, options)
    saved.progress = progress
    saved.save(get_checkpoint_path(options, "cells"))
    resumed = prepare_checkpoint(task, options)
    assert (resumed.progress, resumed.learning_rate_factor) == expected
    assert list(resumed.models) == ["large", "small"]
    torch.testing.assert_close(resumed.models.state_dict(), saved.models.state_dict(), atol=1e-3, rtol=0)


def test_resumed_schedule_runs_only_its_remaining_steps():
    import torch

    from tools.training.trainer import train_model

    model, progress_values = torch.nn.Linear(1, 1), []
    train_model(
        model,
        lambda: {"loss": model.weight.sum()},
        0.1,
        max_steps=8,
        initial_progress=0.75,
        on_step=progress_values.append,
    )
    assert progress_values == [0.875, 1.0]


def test_non_finite_loss_leaves_the_weights_unchanged():
    import torch

    from tools.training.trainer import train_model

    model = torch.nn.Linear(1, 1)
    expected = model.weight.item()
    train_model(model, lambda: {"loss": model.weight.sum() * torch.nan}, 0.1, max_steps=2)
    assert model.weight.item() == expected


@pytest.mark.filterwarnings("ignore:This process .* is multi-threaded")
def test_failing_sample_generator_stops_training():
    from tools.training.replay_buffer import ReplayBuffer

    samples = [(np.zeros(1),)]  # the next `pop` raises `IndexError`
    buffer = ReplayBuffer(samples.pop, np.random.default_rng(0), worker_count=1, capacity=8)
    with closing(buffer), pytest.raises(RuntimeError, match="has exited"):
        buffer.sample_batch(4)


def test_shipped_networks_pass_validation_and_constant_outputs_do_not(workspace):
    from tools.training import validation

    photos = load_real_photos(workspace.parse_options(), is_validation=True)
    coverage = validation.measure_word_coverage(load_network("detector"), photos)
    assert coverage.results == {
        "words covered (total_text)": [True],
        "words covered (held_out_mall)": [True] * 2,
    }
    retrieval = validation.measure_logo_retrieval(load_network("embedder"), photos)
    assert retrieval.results == {"logos retrieved": [True] * 4}
    constant = validation.measure_logo_retrieval(lambda crops: np.ones((len(crops), 8), np.float32), photos)
    assert not all(constant.results["logos retrieved"])


@pytest.mark.parametrize(
    ("line_box", "expected"), [((0, 0, 300, 22), True), ((0, 0, 50, 20), False), ((0, -20, 100, 40), False)]
)
def test_word_is_covered_only_by_a_line_of_similar_height(line_box, expected):
    from tools.training.validation import covers_word

    assert covers_word(quads.make_rectangle(*line_box), quads.make_rectangle(0, 0, 100, 20)) == expected


@pytest.mark.parametrize(
    ("relative_error", "lost_count", "failure_count"),
    [(0.05, 20, 0), (0.05, 21, 1), (0.3, 0, 1), (np.nan, 21, 2)],
)
def test_inaccurate_quantization_is_rejected(relative_error, lost_count, failure_count):
    from tools.training.export_networks import list_quantization_failures
    from tools.training.validation import Figures

    int8_figures = Figures({"words read": [False] * lost_count + [True] * (1000 - lost_count)})
    failures = list_quantization_failures(
        relative_error, int8_figures, Figures({"words read": [True] * 1000})
    )
    assert len(failures) == failure_count


def test_other_instances_of_a_design_are_not_negatives():
    import torch

    from tools.training.embedder import UNIQUE_DESIGN, compute_logit_offsets

    is_masked = compute_logit_offsets(torch.tensor([7, 7, UNIQUE_DESIGN, UNIQUE_DESIGN])) < 0
    assert is_masked[0].nonzero().flatten().tolist() == [0, 2, 3]
    assert is_masked[4].nonzero().flatten().tolist() == [4]
