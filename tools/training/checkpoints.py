"""Float checkpoints: all trained sizes of one network, and the position in its learning rate schedule."""

import argparse
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import nn

from storefront.io.atomic_write import replace_atomically
from tools.training.task import Task


def get_checkpoint_path(options: argparse.Namespace, network_name: str) -> Path:
    return options.work / "checkpoints" / f"{network_name}.pt"


@dataclass
class Checkpoint:
    """The optimizer's momenta are not stored, because the warmup of a resumed run restores them."""

    models: nn.ModuleDict
    """By size, the largest first."""
    progress: float = 0.0
    """The finished fraction of the schedule."""
    learning_rate_factor: float = 1.0

    def save(self, path: Path) -> None:
        """Replace the file at `path` atomically. Kernels are stored as float16, which halves its size."""
        weights = {
            size: {
                name: (tensor.half() if tensor.ndim > 1 else tensor).cpu().contiguous()
                for name, tensor in model.state_dict().items()
            }
            for size, model in self.models.items()
        }
        path.parent.mkdir(parents=True, exist_ok=True)
        with replace_atomically(path) as temporary_path, temporary_path.open("wb") as file:
            torch.save((weights, self.progress, self.learning_rate_factor), file)

    @staticmethod
    def load(path: Path, task: Task) -> "Checkpoint":
        """Return the checkpoint of `task` at `path`, with its models on the CPU."""
        weights, progress, learning_rate_factor = torch.load(path, weights_only=True)
        models = nn.ModuleDict({size: task.create_model(size) for size in weights})
        for size, model in models.items():
            model.load_state_dict(weights[size])
        return Checkpoint(models, progress, learning_rate_factor)
