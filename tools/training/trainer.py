"""The training loop that all networks share. It uses a GPU if there is one."""

import math
import time
from collections.abc import Callable
from functools import reduce

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor, nn

DEVICE = "cuda" if torch.cuda.device_count() else "cpu"
BATCH_SIZE_FACTOR = 8 if DEVICE == "cuda" else 1  # on a GPU, a larger batch takes little more time
# Without hardware support, bfloat16 is many times slower than float32.
HAS_BFLOAT16 = DEVICE == "cuda" or torch.cpu._is_avx512_bf16_supported()
FAST_DTYPE = torch.bfloat16 if HAS_BFLOAT16 else torch.float32
WARMUP_STEP_COUNT = 100
DECAY_FRACTION = 0.7  # the learning rate decays linearly to 0 over this final fraction of the run


def seed_generators(seed: int) -> Generator:
    """Seed PyTorch with `seed` and limit it to one thread. Return a NumPy generator with the same seed."""
    torch.manual_seed(seed)
    torch.set_num_threads(1)
    torch.backends.cudnn.benchmark = True
    return np.random.default_rng(seed)


def run_forward_pass(model: nn.Module, inputs: Tensor) -> Tensor:
    """Return `model(inputs)` as float32. It is computed in bfloat16 if the hardware supports that."""
    with torch.autocast(DEVICE, torch.bfloat16, enabled=HAS_BFLOAT16):
        return model(inputs).float()


def train_model(
    model: nn.Module,
    compute_losses: Callable[[], dict[str, Tensor]],
    learning_rate: float,
    max_minutes: float = math.inf,
    max_steps: float = math.inf,
    initial_progress: float = 0.0,
    on_step: Callable[[float], None] = lambda progress: None,
) -> None:
    """Train `model` for `max_minutes` or `max_steps`, and leave it on the CPU in evaluation mode.

    `compute_losses` runs one batch and returns the named loss terms, whose sum is minimized. Progress runs
    from `initial_progress` to 1, and `on_step` receives it after each step. The members of an `nn.ModuleDict`
    are independent networks. Kernels that precede a batch normalization are optimized with Muon, and all
    other parameters with AdamW.
    """
    model.to(DEVICE, memory_format=torch.channels_last).train()  # type: ignore[call-overload, unused-ignore]
    networks = list(model.values()) if isinstance(model, nn.ModuleDict) else [model]
    convolutions = [layer for layer in model.modules() if isinstance(layer, nn.Conv2d)]
    kernels = [layer.weight for layer in convolutions if layer.bias is None]
    kernel_ids = set(map(id, kernels))
    other_parameters = [parameter for parameter in model.parameters() if id(parameter) not in kernel_ids]
    optimizer = torch.optim.AdamW(other_parameters, learning_rate, (0.9, 0.98), weight_decay=0.03, fused=True)
    momenta = [torch.zeros_like(kernel) for kernel in kernels]
    start_time, step, progress, recent_losses = time.monotonic(), 0, initial_progress, []
    while progress < 1:
        warmup, decay = min((step + 1) / WARMUP_STEP_COUNT, 1), min((1 - progress) / DECAY_FRACTION, 1)
        step_learning_rate = optimizer.param_groups[0]["lr"] = learning_rate * warmup * decay
        losses = compute_losses()
        model.zero_grad()
        reduce(torch.add, losses.values()).backward()
        norms = [nn.utils.clip_grad_norm_(network.parameters(), 2.0) for network in networks]
        if torch.stack(norms).isfinite().all():  # one degenerate sample must not corrupt the weights
            optimizer.step()
            for kernel, momentum in zip(kernels, momenta, strict=True):
                apply_muon_step(kernel, momentum, step_learning_rate)
        recent_losses.append(torch.stack(list(losses.values())).detach())
        step, elapsed_seconds, previous_progress = step + 1, time.monotonic() - start_time, progress
        progress = initial_progress + max(step / max_steps, elapsed_seconds / 60 / max_minutes)
        if int(progress * 10) > int(previous_progress * 10):
            means = zip(losses, torch.stack(recent_losses).mean(0).tolist(), strict=True)
            summary = " ".join(f"{name} {mean:.4f}" for name, mean in means)
            print(
                f"{type(networks[0]).__name__}, step {step}, {elapsed_seconds:.0f} s: {summary}", flush=True
            )
            recent_losses = []
        on_step(progress)
    model.to("cpu", memory_format=torch.contiguous_format).eval()  # type: ignore[call-overload, unused-ignore]


@torch.no_grad()  # type: ignore[untyped-decorator, unused-ignore]
def apply_muon_step(kernel: Tensor, momentum: Tensor, learning_rate: float) -> None:
    """Update `kernel` and `momentum` in place, along the orthogonalized momentum (Jordan et al., 2024).

    Muon needs fewer samples than Adam.
    """
    assert kernel.grad is not None
    momentum.lerp_(kernel.grad, 0.05)
    update = kernel.grad.lerp(momentum, 0.95).flatten(1).to(FAST_DTYPE)
    is_tall = update.shape[0] > update.shape[1]
    update = (update.T if is_tall else update) / (update.norm() + 1e-7)
    for _ in range(5):  # Newton-Schulz iterations
        gram = update @ update.T
        polynomial = torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315)
        update = torch.addmm(update, polynomial, update, beta=3.4445)
    kernel.mul_(1 - 0.05 * learning_rate)
    step_size = 0.2 * learning_rate * max(update.shape) ** 0.5
    kernel.sub_((update.T if is_tall else update).reshape(kernel.shape), alpha=step_size)
