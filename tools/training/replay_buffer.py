"""Generation of training samples in worker processes."""

import itertools
import mmap
import multiprocessing
import os
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor

import cv2
import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from storefront.arrays import Array
from tools.training.task import Sample
from tools.training.trainer import DEVICE

# The limit on the mean number of uses of a sample. A network memorizes a few samples that are used often.
MAX_SAMPLE_REUSE = 10 if DEVICE == "cuda" else 1
MAX_RETRY_COUNT = 20


def reseed_generator(rng: Generator, seed: int) -> None:
    """Reseed `rng` in place, because the sample generators of a forked process all hold that object."""
    rng.bit_generator.state = np.random.default_rng(seed).bit_generator.state


def generate_with_retries(generate_sample: Callable[[], Sample]) -> tuple[Sample, int]:
    """Return a sample, and the number of failed attempts. A few random renderings have zero area."""
    retry_count = 0
    while True:
        try:
            return generate_sample(), retry_count
        except (cv2.error, ValueError, IndexError, ZeroDivisionError):
            retry_count += 1
            if retry_count > MAX_RETRY_COUNT:
                raise


class ReplayBuffer:
    """A shared-memory ring buffer of the latest `capacity` samples, filled by `worker_count` processes.

    `generate_sample` must take its random numbers from `rng`, which each worker reseeds, and must
    return a tuple of arrays with fixed shapes. The workers are forked, so create it before using CUDA.
    """

    def __init__(
        self, generate_sample: Callable[[], Sample], rng: Generator, worker_count: int, capacity: int
    ) -> None:
        self._rng, self._worker_count, self._use_count = rng, worker_count, 0
        sample, _ = generate_with_retries(generate_sample)
        self._columns = [_allocate_shared_array((capacity, *array.shape), array.dtype) for array in sample]
        self._sample_counts, self._retry_counts = _allocate_shared_array(
            (2, worker_count), np.dtype(np.int64)
        )
        parent_id = os.getpid()

        def run_worker(worker_index: int, seed: int) -> None:
            os.nice(10)  # the training process has priority
            reseed_generator(rng, seed)
            for row in itertools.cycle(range(worker_index, capacity - capacity % worker_count, worker_count)):
                if os.getppid() != parent_id:  # the training process was killed
                    return
                sample, retry_count = generate_with_retries(generate_sample)
                for column, array in zip(self._columns, sample, strict=True):
                    column[row] = array
                self._sample_counts[worker_index] += 1
                self._retry_counts[worker_index] += retry_count

        self._workers = [
            multiprocessing.get_context("fork").Process(target=run_worker, args=arguments, daemon=True)
            for arguments in enumerate(rng.integers(2**32, size=worker_count))
        ]
        for worker in self._workers:
            worker.start()
        self._prefetcher = ThreadPoolExecutor(1)
        self._next_batch: Future[list[Tensor]] | None = None

    def __len__(self) -> int:
        rows_per_worker = len(self._columns[0]) // self._worker_count
        return min(int(self._sample_counts.min()), rows_per_worker) * self._worker_count

    def __str__(self) -> str:
        return f"{self._sample_counts.sum()} samples, {self._retry_counts.sum()} retries"

    def sample_batch(self, batch_size: int) -> list[Tensor]:
        """Return `batch_size` distinct samples on `DEVICE`, as one tensor for each element of a sample.

        Blocks until there are enough samples for `MAX_SAMPLE_REUSE`, and prefetches the next batch.
        """
        batch = self._next_batch.result() if self._next_batch else self._load_batch(batch_size)
        self._next_batch = self._prefetcher.submit(self._load_batch, batch_size)
        return batch

    def close(self) -> None:
        """Stop the workers and the prefetching thread."""
        for worker in self._workers:
            worker.terminate()
        self._prefetcher.shutdown()

    def _load_batch(self, batch_size: int) -> list[Tensor]:
        self._use_count += batch_size
        while True:
            if not all(worker.is_alive() for worker in self._workers):
                raise RuntimeError("A sample generator process has exited.")
            if len(self) >= batch_size and self._use_count <= MAX_SAMPLE_REUSE * self._sample_counts.sum():
                break
            time.sleep(0.01)
        rows = self._rng.choice(len(self), batch_size, replace=False)
        return [torch.from_numpy(column[rows]).to(DEVICE) for column in self._columns]


def _allocate_shared_array(shape: tuple[int, ...], dtype: np.dtype) -> Array:
    return np.frombuffer(mmap.mmap(-1, int(np.prod(shape)) * dtype.itemsize), dtype).reshape(shape)
