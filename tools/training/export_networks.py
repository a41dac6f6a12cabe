"""Export every size of each checkpoint as an 8-bit ONNX model, to `--work`/exports/SIZE.

For each, and for the model in `--output`, it prints the validation figures and the CPU time. An export that
differs too much from its float network is not written.
"""

import argparse
import time

import numpy as np
from torch import nn

from storefront.arrays import Array
from storefront.runtime.models import Network
from tools.training import trainer
from tools.training.assets import TrainingAssets
from tools.training.checkpoints import Checkpoint, get_checkpoint_path
from tools.training.install_networks import get_export_path
from tools.training.onnx_export import export_model
from tools.training.options import parse_options, require_output
from tools.training.real_photos import RealPhotos, load_real_photos
from tools.training.replay_buffer import generate_with_retries
from tools.training.task import Task
from tools.training.train_networks import TASK_TYPES
from tools.training.validation import Figures, Predictor, create_predictor

MAX_RELATIVE_ERROR = 0.2
# Quantization may lose this fraction of a figure's cases, or this number of them if that is more.
MAX_LOST_FRACTION, MAX_LOST_COUNT = 0.02, 3


def compute_relative_error(predict: Predictor, reference: Predictor, inputs: list[Array]) -> float:
    """Return the RMS difference of the outputs for `inputs`, over the standard deviation of `reference`'s."""
    outputs, expected = (np.array(list(map(predictor, inputs))) for predictor in (predict, reference))
    return float(np.sqrt(np.square(outputs - expected).mean()) / expected.std())


def list_quantization_failures(
    relative_error: float, int8_figures: Figures, float_figures: Figures
) -> list[str]:
    """Return a message for each limit that the 8-bit model exceeds."""
    failures = []
    if not relative_error <= MAX_RELATIVE_ERROR:  # also if it is NaN
        failures.append(f"the relative error {relative_error:.3f} exceeds {MAX_RELATIVE_ERROR}")
    for name, results in float_figures.results.items():
        lost_count = sum(results) - sum(int8_figures.results[name])
        if lost_count > max(MAX_LOST_FRACTION * len(results), MAX_LOST_COUNT):
            failures.append(f"{name} fell by {lost_count} of {len(results)}")
    return failures


def measure_cpu_milliseconds(predict: Predictor, inputs: list[Array]) -> float:
    """Return the mean CPU time of `predict` for one of `inputs`."""
    start_time = time.process_time()
    for batch in inputs:
        predict(batch)
    return 1000 * (time.process_time() - start_time) / len(inputs)


def export_network(task: Task, photos: RealPhotos, options: argparse.Namespace) -> None:
    """Export each size of the checkpoint of `task`, and validate it on `photos`."""
    calibration_inputs, test_inputs = (
        [
            task.extract_inputs(generate_with_retries(task.generate_sample)[0])
            for _ in range(options.calibration_samples)
        ]
        for _ in range(2)
    )

    def validate_export(label: str, network: Network) -> Figures:
        figures, milliseconds = (
            task.validate_model(network, photos),
            measure_cpu_milliseconds(network, test_inputs),
        )
        print(f"{task.name} {label}: {figures}; {milliseconds:.2f} ms per input", flush=True)
        return figures

    def export_size(size: str, model: nn.Module) -> None:
        path = get_export_path(options, task.name, size)
        path.parent.mkdir(parents=True, exist_ok=True)
        unchecked_path = path.with_suffix(".unchecked.onnx")
        export_model(model, unchecked_path, calibration_inputs, task.dynamic_axes)
        network, reference = Network(unchecked_path), create_predictor(model)
        relative_error = compute_relative_error(network, reference, test_inputs)
        float_figures = task.validate_model(reference, photos)
        print(f"{task.name} {size} float: {float_figures}; relative error of int8 {relative_error:.3f}")
        int8_figures = validate_export(f"{size} int8", network)
        if failures := list_quantization_failures(relative_error, int8_figures, float_figures):
            print(f"{task.name} {size} is rejected: {'; '.join(failures)}", flush=True)
        else:
            task.write_tables(model, path.with_suffix(".npz"))
            unchecked_path.replace(path)

    if (installed_path := options.output / f"{task.name}.onnx").exists():
        validate_export("installed", Network(installed_path))
    checkpoint = Checkpoint.load(get_checkpoint_path(options, task.name), task)
    for size in task.sizes:  # an earlier checkpoint's export must not be installed
        get_export_path(options, task.name, size).unlink(missing_ok=True)
    for size, model in checkpoint.models.eval().items():
        export_size(size, model)


def main() -> None:
    options = parse_options(__doc__)
    for name in options.networks:
        require_output(get_checkpoint_path(options, name), "train_networks")
    photos = load_real_photos(options, is_validation=False)
    assets = TrainingAssets(options, trainer.seed_generators(options.seed), photos.repeat_by_source())
    validation_photos = load_real_photos(options, is_validation=True)
    for name in options.networks:
        export_network(TASK_TYPES[name](assets, photos), validation_photos, options)


if __name__ == "__main__":
    main()
