"""A small multilayer perceptron whose output is monotonic in chosen inputs.

Half of each layer's activations are convex and half are concave, so that their sum can approximate any
increasing function. `storefront.runtime.models.predict_logits` evaluates the stored arrays.
"""

from collections.abc import Sequence
from functools import reduce

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from storefront.arrays import Array
from tools.training import trainer

HIDDEN_SIZE, BATCH_SIZE, STEP_COUNT = 32, 1024, 8000
# In standard deviations of a constrained input. Real signs differ from synthetic ones, so the
# network must not fit fine detail.
INPUT_NOISE = 0.12
SHIFT_PENALTY = 2e-3  # on the squared weights of the term for synthetic examples


class MonotonicNetwork(nn.Module):
    """`constraints` has one entry for each input: 1 (increasing), -1 (decreasing) or 0 (unconstrained)."""

    constraints: Tensor
    convexity_signs: Tensor

    def __init__(self, constraints: Sequence[int]) -> None:
        super().__init__()
        self.first_layer = nn.Linear(len(constraints), HIDDEN_SIZE)
        self.second_layer = nn.Linear(HIDDEN_SIZE, HIDDEN_SIZE)
        self.output_layer = nn.Linear(HIDDEN_SIZE, 1)
        self.skip_layer = nn.Linear(len(constraints), 1, bias=False)
        self.synthetic_shift = nn.Linear(len(constraints), 1)
        self.register_buffer("constraints", torch.tensor(constraints, dtype=torch.float32))
        self.register_buffer("convexity_signs", torch.arange(HIDDEN_SIZE) % 2 * 2.0 - 1)

    def compute_constrained_weights(self) -> list[Tensor]:
        """Return the sign-constrained weights of the first, second, output and skip layers, inputs first."""
        first, skip = (
            torch.where(self.constraints == 0, layer.weight, layer.weight.abs() * self.constraints).T
            for layer in (self.first_layer, self.skip_layer)
        )
        return [first, self.second_layer.weight.abs().T, self.output_layer.weight.abs()[0], skip[:, 0]]

    def forward(self, inputs: Tensor) -> Tensor:
        first, second, output, skip = self.compute_constrained_weights()
        signs = self.convexity_signs
        hidden = signs * functional.softplus(signs * (inputs @ first + self.first_layer.bias))
        hidden = signs * functional.softplus(signs * (hidden @ second + self.second_layer.bias))
        return hidden @ output + inputs @ skip + self.output_layer.bias


def fit_network(
    features: Array,
    labels: Array,
    sample_weights: Array,
    constraints: Sequence[int],
    is_synthetic: Array | None = None,
    step_count: int = STEP_COUNT,
) -> dict[str, Array]:
    """Fit a `MonotonicNetwork` to `(n, len(constraints))` `features` and `(n,)` binary `labels`.

    The rows that `is_synthetic` marks get an additional linear term, which is not stored. It absorbs how
    their class frequencies differ from the other rows', which therefore determine the calibration.

    Return the float32 arrays of its `.npz` file, with the input standardization folded into them.
    """
    mean, std, model = features.mean(0), features.std(0).clip(0.1), MonotonicNetwork(constraints)
    inputs, targets, weights, noise_std, shift_mask = (
        torch.tensor(array, dtype=torch.float32, device=trainer.DEVICE)
        for array in (
            (features - mean) / std,
            labels,
            sample_weights / sample_weights.mean(),
            INPUT_NOISE * np.abs(constraints),
            np.zeros(len(labels)) if is_synthetic is None else is_synthetic,
        )
    )

    def compute_losses() -> dict[str, Tensor]:
        rows = torch.randint(len(inputs), (BATCH_SIZE,))
        logits = model(inputs[rows] + noise_std * torch.randn_like(inputs[rows]))
        logits = logits + shift_mask[rows] * model.synthetic_shift(inputs[rows])[:, 0]
        cross_entropy = functional.binary_cross_entropy_with_logits(logits, targets[rows], weights[rows])
        squared_norm = reduce(torch.add, (parameter.square().sum() for parameter in model.parameters()))
        shift_norm = model.synthetic_shift.weight.square().sum()
        return {"cross_entropy": cross_entropy, "l2": 1e-5 * squared_norm + SHIFT_PENALTY * shift_norm}

    trainer.train_model(model, compute_losses, 1e-2, max_steps=step_count)
    with torch.no_grad():
        first, second, output, skip = (weight.numpy() for weight in model.compute_constrained_weights())
        logits = model(inputs.cpu()).numpy()
    arrays = {
        "first": first / std[:, None],
        "first_bias": model.first_layer.bias.detach().numpy() - (mean / std) @ first,
        "second": second,
        "second_bias": model.second_layer.bias.detach().numpy(),
        "last": output,
        "direct": skip / std,
        "last_bias": model.output_layer.bias.item() - (mean / std) @ skip,
        "bends": model.convexity_signs.numpy(),
        # The baseline of integrated gradients: the mean example near the decision boundary.
        "doubtful": features[np.abs(logits) < 2].mean(0),
    }
    return {key: np.asarray(array, np.float32) for key, array in arrays.items()}


def merge_ensemble(networks: list[dict[str, Array]]) -> dict[str, Array]:
    """Return the arrays of one wider network whose logit is the mean of the logits of `networks`."""
    by_key = {key: [network[key] for network in networks] for key in networks[0]}
    arrays = {key: np.hstack(by_key[key]) for key in ("first", "first_bias", "second_bias", "bends")}
    arrays["second"] = torch.block_diag(*map(torch.tensor, by_key["second"])).numpy()
    arrays["last"] = np.hstack(by_key["last"]) / len(networks)
    return arrays | {key: np.mean(by_key[key], 0) for key in ("direct", "last_bias", "doubtful")}
