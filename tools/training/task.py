"""What the training and export stages need to know about one network."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import ClassVar

from torch import Tensor, nn

from storefront.arrays import Array
from tools.training.assets import TrainingAssets
from tools.training.logos import LogoGenerator
from tools.training.options import DEFAULT_SIZE
from tools.training.real_photos import RealPhotos
from tools.training.validation import Figures, Predictor

type Sample = tuple[Array, ...]
type Tensors = Sequence[Tensor]
type Losses = dict[str, Tensor]


class Task(ABC):
    """A network's architectures, samples, losses and validation."""

    name: ClassVar[str]
    """The stem of its model files."""
    sizes: ClassVar[tuple[str, ...]] = (DEFAULT_SIZE,)
    """The largest first. All sizes have the same inputs, and are interchangeable in Storefront."""
    learning_rate: ClassVar[float]
    cpu_batch_size: ClassVar[int]
    buffer_capacity: ClassVar[int]
    """The number of samples in the replay buffer."""
    dynamic_axes: ClassVar[tuple[int, ...]]
    """The input axes that may have any size in the exported model."""
    worker_share: ClassVar[int]
    """Its relative number of sample generator processes, when the networks share a GPU."""
    time_fraction: ClassVar[float] = 1.0
    """Its fraction of `--minutes`."""

    def __init__(self, assets: TrainingAssets, photos: RealPhotos) -> None:
        """`photos` is the training split."""
        self.assets, self.logo_generator = assets, LogoGenerator(assets)

    @abstractmethod
    def create_model(self, size: str) -> nn.Module:
        """Return an untrained network in one of `sizes`."""

    @abstractmethod
    def generate_sample(self) -> Sample:
        """Return arrays with fixed shapes. All random numbers must come from `assets.rng`."""

    @abstractmethod
    def prepare_batch(self, batch: Tensors) -> tuple[Tensor, Tensors]:
        """Return the network's augmented input and the targets, for the stacked samples in `batch`."""

    @abstractmethod
    def compute_losses(self, model: nn.Module, output: Tensor, targets: Tensors) -> Losses:
        """Return the weighted loss terms for the `output` of `model`."""

    @abstractmethod
    def extract_inputs(self, sample: Sample) -> Array:
        """Return an input of the exported model from `sample`, to calibrate and check its quantization."""

    def compute_distillation_loss(self, output: Tensor, teacher_output: Tensor, targets: Tensors) -> Tensor:
        """Return the weighted loss of a smaller network against the largest. Needed with several `sizes`."""
        raise NotImplementedError

    def validate_model(self, predict: Predictor, photos: RealPhotos) -> Figures:
        """Return the figures of the model that `predict` runs, on the validation split `photos`."""
        return Figures()

    def write_tables(self, model: nn.Module, path: Path) -> None:
        """Write the weights of `model` that are not in its ONNX file to the `.npz` file `path`, if any."""
        return
