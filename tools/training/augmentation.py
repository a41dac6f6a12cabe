"""Augmentation of whole batches on the training device, so that a reused sample differs each time."""

import torch
from torch import Tensor
from torch.nn import functional


def augment_colors(pixels: Tensor, invert_probability: float) -> Tensor:
    """Return `(n, height, width, 3)` uint8 `pixels` in random colors.

    Images are inverted with probability `invert_probability`.
    """
    count, device = len(pixels), pixels.device
    if device.type == "cpu":  # on a CPU, the full augmentation would cost as much as the training step
        swapped = pixels.flip(3) if torch.rand(()) < 0.3 else pixels
        return 255 - swapped if torch.rand(()) < invert_probability else swapped
    permutations = torch.eye(3, device=device)[torch.rand(count, 3, device=device).argsort(1)]
    keeps_order = torch.rand(count, 1, 1, device=device) < 0.5
    matrices = torch.where(keeps_order, torch.eye(3, device=device), permutations)
    matrices = matrices + 0.07 * torch.randn(count, 3, 3, device=device)
    matrices = matrices * torch.empty(count, 1, 1, device=device).uniform_(0.6, 1.15)
    matrices = matrices * torch.where(torch.rand(count, 1, 1, device=device) < invert_probability, -1, 1)
    mixed = ((pixels.flatten(1, 2).float() - 128) @ matrices).view(pixels.shape)
    noise = torch.randn_like(mixed[..., :1]) * 3 * torch.rand(count, 1, 1, 1, device=device)
    return (mixed + noise + 128).clamp(0, 255).byte()


def augment_strokes(pixels: Tensor, jitter_scale: float = 0.0) -> Tensor:
    """Return `(n, height, width, 3)` uint8 `pixels`, some with dilated or blurred strokes.

    `jitter_scale` multiplies a random affine transform of about one pixel; with 0, nothing moves.
    """
    count, height, width, _ = pixels.shape
    images, device = pixels.permute(0, 3, 1, 2).float(), pixels.device

    def sample_mask(probability: float) -> Tensor:
        return torch.rand(count, 1, 1, 1, device=device) < probability

    dilation_weights, blur_weights = torch.rand(2, count, 1, 1, 1, device=device)
    images = images.lerp(functional.max_pool2d(images, 3, 1, 1), 0.7 * dilation_weights * sample_mask(0.12))
    blurred = functional.avg_pool2d(images, 3, 1, 1, count_include_pad=False)
    images = images.lerp(blurred, blur_weights * sample_mask(0.25))
    if jitter_scale:
        deviations = [[0.012, 0.09 * height / width, 2 / width], [0.008 * width / height, 0.04, 1.4 / height]]
        noise = images.new_tensor(deviations) * torch.randn(count, 2, 3, device=device)
        matrices = torch.eye(2, 3, device=device) + jitter_scale * noise
        grid = functional.affine_grid(matrices, list(images.shape), align_corners=False)
        jittered = functional.grid_sample(images, grid, "bicubic", "border", align_corners=False)
        images = torch.where(sample_mask(0.6), jittered, images)
    return images.clamp(0, 255).round().byte().permute(0, 2, 3, 1).contiguous()
