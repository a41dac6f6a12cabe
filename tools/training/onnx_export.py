"""Export a network as an 8-bit ONNX model."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
import onnx
import torch
from onnxruntime import quantization
from torch import nn

from storefront.arrays import Array
from tools.training.layers import PIXEL_DIVISOR, PIXEL_OFFSET

_QLINEAR_CONV_BIAS_INPUT = 8  # the index of the bias among the inputs of a QLinearConv node


def export_model(
    model: nn.Module, path: Path, calibration_inputs: Iterable[Array], dynamic_axes: tuple[int, ...]
) -> None:
    """Write `model` to `path` as ONNX, quantized to 8 bits, which halves its inference time.

    `calibration_inputs` are representative batches. The input's `dynamic_axes` may have any size.
    """
    batches = list(calibration_inputs)
    torch.onnx.export(
        model,
        (torch.from_numpy(batches[0]),),
        path,
        input_names=["x"],
        output_names=["y"],
        dynamic_axes={"x": {axis: f"axis{axis}" for axis in dynamic_axes}},
        opset_version=17,
        dynamo=False,
    )
    _quantize_model(path, batches)
    if batches[0].dtype == np.uint8:
        _fold_input_normalization(path)


def _quantize_model(path: Path, batches: list[Array]) -> None:
    """Quantize all but the last layer, in place. Weights get 7 bits, because 8 overflow with AVX2."""
    feeds = ({"x": batch} for batch in batches)

    class CalibrationReader(quantization.CalibrationDataReader):
        def get_next(self) -> dict[str, Array] | None:
            return next(feeds, None)

    layer_names = [node.name for node in onnx.load(path).graph.node if node.op_type in ("Conv", "Gemm")]
    quantization.quantize_static(
        path,
        path,
        CalibrationReader(),
        quantization.QuantFormat.QOperator,
        per_channel=True,
        reduce_range=True,
        activation_type=quantization.QuantType.QUInt8,
        nodes_to_exclude=layer_names[-1:],
        calibrate_method=quantization.CalibrationMethod.Percentile,
    )


def _fold_input_normalization(path: Path) -> None:
    """Feed the uint8 input directly to the first quantized convolution of the model at `path`.

    This removes the conversion to float32 by `normalize_pixels`, and the quantization that reverses it.
    """
    model = onnx.load(path)
    graph = model.graph
    first_conv = next(node for node in graph.node if node.op_type == "QLinearConv")
    preprocessing_nodes = list(graph.node)[: list(graph.node).index(first_conv)]
    for node in preprocessing_nodes:
        if node.op_type in ("Transpose", "Cast", "Sub", "Div", "QuantizeLinear"):
            graph.node.remove(node)
    graph.node.insert(0, onnx.helper.make_node("Transpose", ["x"], ["planes"], perm=[0, 3, 1, 2]))
    first_conv.input[:3] = "planes", "pixel_scale", "pixel_zero"
    graph.initializer.append(onnx.numpy_helper.from_array(np.float32(1 / PIXEL_DIVISOR), "pixel_scale"))
    graph.initializer.append(onnx.numpy_helper.from_array(np.uint8(PIXEL_OFFSET), "pixel_zero"))
    # The int32 bias is in units of the input scale, which has just changed.
    initializers = {initializer.name: initializer for initializer in graph.initializer}
    quantize_node = next(node for node in preprocessing_nodes if node.op_type == "QuantizeLinear")
    previous_scale = onnx.numpy_helper.to_array(initializers[quantize_node.input[1]])
    bias = initializers[first_conv.input[_QLINEAR_CONV_BIAS_INPUT]]
    rescaled_bias = np.rint(onnx.numpy_helper.to_array(bias) * previous_scale * PIXEL_DIVISOR)
    bias.CopyFrom(onnx.numpy_helper.from_array(rescaled_bias.astype(np.int32), bias.name))
    onnx.save(model, path)
