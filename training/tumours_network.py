"""The 2D U-Net that finds, outlines and classifies a tumour, and its loss."""

import io

import numpy as np
import onnx
import torch
from torch import nn
from torch.nn import functional

N_CLASSES = 3
PRIOR_LOGIT = -3.0  # An untrained network takes tumours to be rare.


class Block(nn.Module):
    """A 3 x 3 convolution, batch normalisation and a ReLU, with a shortcut if the shapes allow.

    The kernel is stored as a matrix, which is what the Muon optimiser takes.
    """

    def __init__(self, inputs: int, outputs: int, stride: int = 1):
        super().__init__()
        self.kernel = nn.Parameter(torch.randn(outputs, 9 * inputs) / (9 * inputs) ** 0.5)
        self.norm = nn.BatchNorm2d(outputs, momentum=0.02)
        self.stride, self.has_shortcut = stride, stride == 1 and inputs == outputs

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        weight = self.kernel.view(self.kernel.shape[0], 3, 3, -1).permute(0, 3, 1, 2)
        y = self.norm(functional.conv2d(x, weight, stride=self.stride, padding=1))
        return functional.relu(y + x if self.has_shortcut else y, inplace=True)


class Context(nn.Module):
    """Lets each place see its mirror image across the head, and the slice as a whole."""

    def __init__(self, width: int):
        super().__init__()
        self.kernel = nn.Parameter(torch.randn(width, 3 * width) / (3 * width) ** 0.5)
        self.norm = nn.BatchNorm2d(width, momentum=0.02)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        seen = torch.cat([x, x.flip(3), x.mean((2, 3), keepdim=True).expand_as(x)], dim=1)
        return functional.relu(x + self.norm(functional.conv2d(seen, self.kernel[..., None, None])))


class Up(nn.Module):
    """Doubles the resolution of coarse features, and adds them to finer ones."""

    def __init__(self, inputs: int, outputs: int):
        super().__init__()
        self.narrow = nn.Conv2d(inputs, outputs, 1, bias=False)
        self.block = Block(outputs, outputs)

    def forward(self, coarse: torch.Tensor, fine: torch.Tensor) -> torch.Tensor:
        return self.block(fine + functional.interpolate(self.narrow(coarse), scale_factor=2.0))


class UNet(nn.Module):
    """Takes slices shaped (batch, 1, size, size), scaled as `braincad`'s windows scale them.

    It gives the logit of tumour at half the resolution, and at an eighth of it the logit that the
    slice's tumour lies there, followed by the logit of each class. `widths` are its channels at
    1/4, 1/8, 1/16 and 1/32 of the resolution.
    """

    def __init__(self, widths: tuple[int, int, int, int]):
        super().__init__()
        a, b, c, d = widths
        self.down = nn.ModuleList(
            [
                nn.Sequential(Block(16, a), Block(a, a), Block(a, a)),
                nn.Sequential(Block(a, b, 2), Block(b, b), Block(b, b)),
                nn.Sequential(Block(b, c, 2), Block(c, c), Context(c), Block(c, c), Block(c, c)),
                nn.Sequential(Block(c, d, 2), Block(d, d), Context(d), Block(d, d)),
            ]
        )
        self.up = nn.ModuleList([Up(d, c), Up(c, b), Up(b, a)])
        self.edges = Block(a, a)
        self.cells, self.pixels = nn.Conv2d(b, 1 + N_CLASSES, 1), nn.Conv2d(a, 4, 1)

    def forward(self, slices: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        # Folding 4 x 4 pixels into channels spares the slow convolutions at full resolution.
        x = functional.pixel_unshuffle(6 * slices - 1.5, 4)
        x, levels = x.contiguous(memory_format=torch.channels_last), []
        for stage in self.down:
            levels.append(x := stage(x))
        x = self.up[1](self.up[0](x, levels[2]), levels[1])
        fine = self.edges(self.up[2](x, levels[0]))
        pixels = functional.pixel_shuffle(self.pixels(fine), 2)
        return pixels.float() + PRIOR_LOGIT, self.cells(x).float()


def presence(cells: torch.Tensor) -> torch.Tensor:
    """Give the logit that each slice has a tumour: a soft maximum over its cells."""
    return cells[:, 0].flatten(1).logsumexp(1) + 2 * PRIOR_LOGIT


def loss(
    outputs: tuple[torch.Tensor, torch.Tensor],
    masks: torch.Tensor,
    labels: torch.Tensor,
    class_weights: torch.Tensor,
) -> torch.Tensor:
    """Give the losses of the outline, of presence and of the class. `labels` is -1 for none."""
    pixels, cells = outputs
    has_tumour, shares = labels >= 0, functional.avg_pool2d(masks, 2)
    found, axes = pixels.sigmoid(), (1, 2, 3)
    dice = (2 * (found * shares).sum(axes) + 1) / ((found + shares).sum(axes) + 1)
    # On an empty mask, Dice would reward silence so richly that faint tumours were given up.
    outline = ((1 - dice) * has_tumour).mean()
    outline = outline + 5 * functional.binary_cross_entropy_with_logits(pixels, shares)

    # A tumour must be seen where it is, and everywhere else must look like a slice without one.
    weights = functional.avg_pool2d(shares, 4)
    near = functional.max_pool2d(weights, 5, 1, 2) > 0
    inside, outside = (presence(cells.masked_fill(hide, -30)) for hide in (weights == 0, near))
    seen = (functional.softplus(-inside) * has_tumour).mean()
    seen = seen + (functional.softplus(outside) * torch.where(has_tumour, 0.3, 1.5)).mean()

    targets = labels.clamp(min=0)
    by_cell = functional.cross_entropy(
        cells[:, 1:],
        targets[:, None, None].expand_as(weights[:, 0]),
        reduction="none",
        label_smoothing=0.05,
    )
    by_slice = (by_cell * weights[:, 0]).sum((1, 2)) / (weights.sum(axes) + 1e-3)
    named = (by_slice * class_weights[targets] * has_tumour).mean()
    return torch.stack([outline, 0.2 * seen, 0.3 * named])


class _Exported(nn.Module):
    def __init__(self, network: UNet):
        super().__init__()
        self.network = network

    def forward(self, slices: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        pixels, cells = self.network(slices[:, None])
        return pixels[:, 0], presence(cells), cells[:, 1:]


def export(network: UNet, size: int) -> np.ndarray:
    """Give the bytes of the network for ONNX Runtime, with its weights stored in half precision."""
    names = ["slices", "pixels", "presence", "classes"]
    torch.onnx.export(
        _Exported(network).eval(),
        (torch.zeros(2, size, size),),
        file := io.BytesIO(),
        input_names=names[:1],
        output_names=names[1:],
        dynamic_axes={name: {0: "batch"} for name in names},
        opset_version=17,
        dynamo=False,
    )
    model = onnx.load_from_string(file.getvalue())
    for tensor in model.graph.initializer:
        values, name = onnx.numpy_helper.to_array(tensor), tensor.name
        if values.ndim == 4:  # The kernels, which ONNX Runtime widens again as it loads them.
            tensor.CopyFrom(onnx.numpy_helper.from_array(values.astype(np.float16), name + ".half"))
            widen = onnx.helper.make_node("Cast", [tensor.name], [name], to=onnx.TensorProto.FLOAT)
            model.graph.node.insert(0, widen)
    return np.frombuffer(model.SerializeToString(), np.uint8)
