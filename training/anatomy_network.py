"""The 3D U-Net that labels brain structures, its loss, and its export to ONNX."""

from pathlib import Path

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from braincad.runtime.compiled import kernel
from braincad.segmentation.anatomy_structures import KINDS, N_UNPAIRED

N_KINDS = len(KINDS)
PRIOR_FLOOR = 0.01  # The atlas may favour a kind, but never rule one out.
DICE_WEIGHT = 2.0  # Against the cross-entropy.
DICE_SMOOTHING = 20.0  # Voxels added to each kind's size.


class Block(nn.Module):
    """A 3 x 3 x 3 convolution, batch normalisation and a ReLU.

    The kernel is stored as a matrix, which is what the Muon optimiser takes.
    """

    def __init__(self, inputs: int, outputs: int):
        super().__init__()
        self.kernel = nn.Parameter(torch.randn(outputs, 27 * inputs) / (27 * inputs) ** 0.5)
        self.norm = nn.BatchNorm3d(outputs, momentum=0.01)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        weight = self.kernel.view(self.kernel.shape[0], 3, 3, 3, -1).permute(0, 4, 1, 2, 3)
        return functional.relu(self.norm(functional.conv3d(x, weight, padding=1)), inplace=True)


class Up(nn.Module):
    """Doubles the resolution, as a transposed convolution does but several times faster."""

    def __init__(self, inputs: int, outputs: int):
        super().__init__()
        self.linear = nn.Linear(inputs, 8 * outputs, bias=False)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        n, _, a, b, c = x.shape
        cells = self.linear(x.permute(0, 2, 3, 4, 1)).reshape(n * a, b, c, 2, 2, -1)
        fine = cells.permute(0, 3, 1, 4, 2, 5).reshape(n, 2 * a, 2 * b, 2 * c, -1)
        return fine.permute(0, 4, 1, 2, 3)


class UNet(nn.Module):
    """Takes a standard head, the atlas's probabilities and MNI coordinates, with channels last.

    It gives a logit for each kind of structure, to be added to the log of the atlas's probability,
    and the logit of lying on the patient's right.
    """

    def __init__(self):
        super().__init__()
        self.embed = nn.Linear(N_KINDS + 4, 6)
        self.fine = nn.Sequential(Block(8, 16), Block(16, 16))
        self.medium = nn.Sequential(Block(16, 32), Block(32, 32))
        self.coarse = nn.Sequential(Block(32, 64), Block(64, 64), Block(64, 64))
        self.coarse_up, self.medium_up = Up(64, 32), Up(48, 16)
        self.medium_out = nn.Sequential(Block(64, 48), Block(48, 48))
        self.fine_out = Block(32, 32)
        self.kinds, self.side = nn.Linear(32, N_KINDS), nn.Linear(32, 1)

    def forward(
        self, image: torch.Tensor, prior: torch.Tensor, mni: torch.Tensor
    ) -> tuple[torch.Tensor, torch.Tensor]:
        side = torch.tanh(mni[..., :1] / 8)
        place = torch.cat([prior, side, mni[..., :1].abs() / 40, mni[..., 1:] / 60], dim=-1)
        embedded = self.embed(place)
        levels = torch.cat([3 * (image - 0.68), 6 * (image.clamp(0.5, 1.1) - 0.8)], dim=-1)
        x = torch.cat([levels.to(embedded.dtype), embedded], dim=-1).permute(0, 4, 1, 2, 3)
        fine = self.fine(x)
        medium = self.medium(functional.max_pool3d(fine, 2))
        coarse = self.coarse(functional.max_pool3d(medium, 2))
        medium = self.medium_out(torch.cat([medium, self.coarse_up(coarse)], dim=1))
        x = self.fine_out(torch.cat([fine, self.medium_up(medium)], dim=1)).permute(0, 2, 3, 4, 1)
        return self.kinds(x), (self.side(x) + 6 * side)[..., 0]


def backpropagate(
    outputs: tuple[torch.Tensor, torch.Tensor],
    prior: torch.Tensor,
    shares: torch.Tensor,
    right_share: torch.Tensor,
) -> float:
    """Backpropagate the cross-entropies of kind and side, and a Dice loss, which is returned.

    `shares` holds the share of each voxel that each kind fills, and `right_share` the share that
    structures of the right side fill.
    """
    kinds, side = outputs
    arrays = (kinds.detach().float().softmax(dim=-1), prior, shares)
    gradient, paired, dice_loss = _gradient(*(each.reshape(-1, N_KINDS).numpy() for each in arrays))
    paired = torch.from_numpy(paired)
    side_loss = functional.binary_cross_entropy_with_logits(
        side.ravel(), (right_share.ravel() / (paired + 1e-6)).clamp(0, 1), weight=paired
    )
    gradient = torch.from_numpy(gradient).view(kinds.shape).to(kinds.dtype)
    torch.autograd.backward([kinds, side_loss], [gradient, None])
    return dice_loss


@kernel
def _gradient(likelihoods, prior, shares):
    """Differentiate the loss of the kinds by their logits, in a fifth of autograd's time.

    The Dice loss is each kind's squared error over its size in the batch. The size is held
    constant, so the best answer is the true probability, and sums of probabilities are volumes.
    Each voxel's share of paired structures is returned too. `likelihoods` is overwritten.
    """
    p = likelihoods
    errors, sizes = np.zeros(N_KINDS), np.full(N_KINDS, DICE_SMOOTHING)
    paired = np.zeros(len(p), np.float32)
    for i in range(len(p)):
        total = np.float32(0)
        for k in range(N_KINDS):
            p[i, k] *= prior[i, k] + np.float32(PRIOR_FLOOR)
            total += p[i, k]
        for k in range(N_KINDS):
            p[i, k] /= total
            errors[k] += (p[i, k] - shares[i, k]) ** 2
            sizes[k] += p[i, k] ** 2 + shares[i, k] ** 2
        for k in range(N_UNPAIRED, N_KINDS):
            paired[i] += shares[i, k]
    slopes = (2 * DICE_WEIGHT / N_KINDS / sizes).astype(np.float32)
    per_voxel = np.float32(1 / len(p))
    for i in range(len(p)):
        mean_slope = np.float32(0)
        for k in range(N_KINDS):
            mean_slope += p[i, k] * slopes[k] * (p[i, k] - shares[i, k])
        for k in range(N_KINDS):
            error = p[i, k] - shares[i, k]
            p[i, k] = error * per_voxel + p[i, k] * (slopes[k] * error - mean_slope)
    return p, paired, (errors / sizes).mean()


class _Probabilities(nn.Module):
    def __init__(self, network: UNet):
        super().__init__()
        self.network = network

    def forward(
        self, image: torch.Tensor, prior: torch.Tensor, mni: torch.Tensor
    ) -> tuple[torch.Tensor, torch.Tensor]:
        kinds, side = self.network(image[None], prior[None], mni[None])
        return (kinds[0] + torch.log(prior + PRIOR_FLOOR)).softmax(dim=-1), side[0].sigmoid()


def export(network: UNet, path: Path) -> None:
    """Write the network for ONNX Runtime: for one head of any size, and giving probabilities."""
    inputs, outputs = ["image", "prior", "mni"], ["kinds", "right"]
    torch.onnx.export(
        _Probabilities(network).eval(),
        tuple(torch.zeros(8, 12, 16, channels) for channels in (1, N_KINDS, 3)),
        path,
        input_names=inputs,
        output_names=outputs,
        dynamic_axes={name: {0: "x", 1: "y", 2: "z"} for name in inputs + outputs},
        opset_version=17,
        dynamo=False,
    )
