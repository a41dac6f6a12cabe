"""Train the networks, and write their float checkpoints to `--work`/checkpoints.

With a GPU all networks train concurrently, and otherwise one on each CPU core. All sizes of a network train
on the same batches, and the smaller ones are also distilled from the largest.
"""

import argparse
import multiprocessing
import time
import zlib
from contextlib import closing
from multiprocessing.connection import wait

import torch
from torch import nn

from tools.training import trainer
from tools.training.assets import TrainingAssets
from tools.training.cells import CellsTask
from tools.training.checkpoints import Checkpoint, get_checkpoint_path
from tools.training.descriptor import DescriptorTask
from tools.training.detector import DetectorTask
from tools.training.embedder import EmbedderTask
from tools.training.options import DEFAULT_SIZE, parse_options
from tools.training.page_layout import PageLayoutTask
from tools.training.real_photos import RealPhotos, load_real_photos
from tools.training.replay_buffer import ReplayBuffer, reseed_generator
from tools.training.task import Losses, Task, Tensors
from tools.training.text_recognizer import TextRecognizerTask
from tools.training.validation import create_predictor

TASK_TYPES: dict[str, type[Task]] = {
    task_type.name: task_type
    for task_type in (
        DetectorTask,
        TextRecognizerTask,
        EmbedderTask,
        CellsTask,
        DescriptorTask,
        PageLayoutTask,
    )
}
HAS_GPU = trainer.DEVICE == "cuda"
FINE_TUNING_LEARNING_RATE_FACTOR = 0.2  # at the full learning rate, a short further run brings no net gain
CHECKPOINT_INTERVAL, VALIDATION_INTERVAL = 60, 180  # seconds
VALIDATION_STEP = 4  # during training, only every n-th validation photo and word is used


def prepare_checkpoint(task: Task, options: argparse.Namespace) -> Checkpoint:
    """Return the checkpoint to train: the stored one with `--resume`, if there is one, or else a new one."""
    path = get_checkpoint_path(options, task.name)
    if options.resume and path.exists():
        checkpoint = Checkpoint.load(path, task)
        if checkpoint.progress >= 1:
            checkpoint = Checkpoint(checkpoint.models, learning_rate_factor=FINE_TUNING_LEARNING_RATE_FACTOR)
        print(
            f"{task.name}: resuming {', '.join(checkpoint.models)} at {checkpoint.progress:.0%}", flush=True
        )
        return checkpoint
    requested_sizes = options.sizes or (task.sizes if HAS_GPU else ())
    sizes = [size for size in task.sizes if size in requested_sizes] or [DEFAULT_SIZE]
    print(f"{task.name}: training {', '.join(sizes)} from scratch", flush=True)
    return Checkpoint(nn.ModuleDict({size: task.create_model(size) for size in sizes}))


def compute_batch_losses(task: Task, models: nn.ModuleDict, batch: Tensors) -> Losses:
    """Return the loss terms of all `models` on `batch`. The first model is the teacher of the others."""
    inputs, targets = task.prepare_batch(batch)
    losses: Losses = {}
    teacher_output = None
    for size, model in models.items():
        output = trainer.run_forward_pass(model, inputs)
        losses |= {
            f"{size}.{name}": loss for name, loss in task.compute_losses(model, output, targets).items()
        }
        if teacher_output is None:
            teacher_output = output.detach()
        else:
            losses[f"{size}.distillation"] = task.compute_distillation_loss(output, teacher_output, targets)
    return losses


def train_network(
    task: Task, validation_photos: RealPhotos, worker_count: int, options: argparse.Namespace
) -> None:
    """Train `task` with `worker_count` sample generators, and save its checkpoint periodically."""
    checkpoint, path = prepare_checkpoint(task, options), get_checkpoint_path(options, task.name)
    models, batch_size = checkpoint.models, task.cpu_batch_size * trainer.BATCH_SIZE_FACTOR
    buffer = ReplayBuffer(task.generate_sample, task.assets.rng, worker_count, task.buffer_capacity)
    checkpoint_time = validation_time = time.monotonic()

    def finish_step(progress: float) -> None:
        nonlocal checkpoint_time, validation_time
        if progress >= 1 or time.monotonic() - checkpoint_time > CHECKPOINT_INTERVAL:
            checkpoint.progress, checkpoint_time = progress, time.monotonic()
            checkpoint.save(path)
        if progress >= 1 or time.monotonic() - validation_time > VALIDATION_INTERVAL:
            for size, model in models.eval().items():
                figures = task.validate_model(create_predictor(model), validation_photos)
                print(f"{task.name} {size}, {min(progress, 1):.0%}, {buffer}: {figures}", flush=True)
            models.train()
            validation_time = time.monotonic()

    with closing(buffer):
        trainer.train_model(
            models,
            lambda: compute_batch_losses(task, models, buffer.sample_batch(batch_size)),
            task.learning_rate * checkpoint.learning_rate_factor,
            task.time_fraction * options.minutes,
            initial_progress=checkpoint.progress,
            on_step=finish_step,
        )


def main() -> None:
    options = parse_options(__doc__)
    names = list(dict.fromkeys(options.networks))
    for name in names:
        if (path := get_checkpoint_path(options, name)).exists() and not options.resume:
            raise SystemExit(f"{path} exists. Pass --resume to continue from it, or delete it.")
    rng, photos = trainer.seed_generators(options.seed), load_real_photos(options, is_validation=False)
    assets = TrainingAssets(options, rng, photos.repeat_by_source())
    photos.decode_photos(options.workers)
    held_out = load_real_photos(options, is_validation=True)
    validation_photos = RealPhotos(held_out.photos[::VALIDATION_STEP], held_out.words[::VALIDATION_STEP])
    total_share = sum(TASK_TYPES[name].worker_share for name in names)

    def run_training_process(name: str) -> None:
        # A resumed run must not repeat the samples of the run that wrote its checkpoint.
        path = get_checkpoint_path(options, name)
        seed = zlib.crc32(path.read_bytes() if path.exists() else name.encode(), options.seed)
        reseed_generator(rng, seed)
        torch.manual_seed(seed)
        task = TASK_TYPES[name](assets, photos)
        worker_count = max(1, round(options.workers * task.worker_share / total_share)) if HAS_GPU else 1
        train_network(task, validation_photos, worker_count, options)

    # The processes are forked, so they share the decoded photos.
    context = multiprocessing.get_context("fork")
    processes = [context.Process(target=run_training_process, args=(name,), name=name) for name in names]
    sentinels: list[int] = []
    for process in processes:
        if not HAS_GPU and len(sentinels) >= options.workers:
            finished_sentinels = wait(sentinels)
            sentinels = [sentinel for sentinel in sentinels if sentinel not in finished_sentinels]
        process.start()
        sentinels.append(process.sentinel)
    for process in processes:
        process.join()
    if failed_names := [process.name for process in processes if process.exitcode]:
        raise SystemExit(f"Training failed for {', '.join(failed_names)}.")


if __name__ == "__main__":
    main()
