"""The building blocks that the convolutional networks share."""

import numpy as np
from torch import Tensor, nn

PIXEL_OFFSET, PIXEL_DIVISOR = 128, 128  # `normalize_pixels` maps uint8 values to [-1, 1)
type Size2d = int | tuple[int, int]


def create_conv_block(
    in_channels: int, out_channels: int, kernel_size: Size2d = 3, stride: Size2d = 1, dilation: Size2d = 1
) -> nn.Module:
    """Return a convolution, batch normalization and ReLU, padded so that only `stride` reduces the size."""
    padding = tuple((np.broadcast_to(dilation, 2) * (np.broadcast_to(kernel_size, 2) - 1) // 2).tolist())
    return nn.Sequential(
        nn.Conv2d(in_channels, out_channels, kernel_size, stride, padding, dilation, bias=False),
        nn.BatchNorm2d(out_channels),
        nn.ReLU(),
    )


class ResidualBlock(nn.Module):
    """One convolution block with a skip connection."""

    def __init__(self, channel_count: int, kernel_size: Size2d = 3, dilation: Size2d = 1) -> None:
        super().__init__()
        self.layer = create_conv_block(channel_count, channel_count, kernel_size, dilation=dilation)

    def forward(self, features: Tensor) -> Tensor:
        return features + self.layer(features)


def normalize_pixels(pixels: Tensor) -> Tensor:
    """Convert `(n, height, width, channels)` uint8 to `(n, channels, height, width)` float32 in [-1, 1)."""
    return (pixels.permute(0, 3, 1, 2).float() - PIXEL_OFFSET) / PIXEL_DIVISOR
