"""Define the layers of Glow. Each one keeps the shape (n, channels, height, width) and returns its log-determinant."""

from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn.functional import conv2d, logsigmoid

Start = Literal["random", "reversal", "components"]

_LEAST_VARIANCE = 1e-5  # About that of rounding to whole grey levels, as a share of a pixel's variance.


class ActNorm(nn.Module):
    """A shift and a scale for each channel. While `initialising` is set, they are taken from the next input."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.shift = nn.Parameter(torch.zeros(channels))
        self.log_scale = nn.Parameter(torch.zeros(channels))
        self.initialising = False

    def initialise(self, grid: Tensor) -> None:
        """Set the shift and the scale so that `grid` comes out standardised."""
        variance, mean = torch.var_mean(grid, (0, 2, 3), correction=0)
        self.shift.data, self.log_scale.data = -mean, -0.5 * (variance + 1e-4).log()

    def after(self, grid: Tensor, weight: Tensor, padding: tuple[int, int] = (0, 0)) -> Tensor:
        """Convolve `grid` with `weight` and normalise the result, by folding the normalisation into the weights."""
        if self.initialising:
            self.initialise(conv2d(grid, weight, padding=padding))
        scale = self.log_scale.exp()
        return conv2d(grid, weight * scale[:, None, None, None], self.shift * scale, padding=padding)


class Mix(nn.Module):
    """An actnorm layer followed by an invertible 1×1 convolution in LU form.

    It starts as a random rotation, or as a reversal of the channels. Or it is fixed to the whitened principal
    components of its first input, the largest first.
    """

    order: Tensor
    signs: Tensor

    def __init__(self, channels: int, start: Start = "random") -> None:
        super().__init__()
        self.norm, self._start = ActNorm(channels), start
        for name, shape in ("order", (channels, channels)), ("signs", (channels,)):
            self.register_buffer(name, torch.empty(shape))
        self.triangles = nn.Parameter(torch.empty(channels, channels))
        self.log_diagonal = nn.Parameter(torch.empty(channels))
        identity = torch.eye(channels)
        self._factorise(nn.init.orthogonal_(identity) if start == "random" else identity.flip(0))
        self.requires_grad_(start != "components")  # Any step would leak the large components into the small ones.

    def _factorise(self, matrix: Tensor) -> None:
        order, lower, upper = torch.linalg.lu(matrix)
        self.order, self.signs = order.contiguous(), upper.diag().sign()
        self.triangles.data = (lower.tril(-1) + upper.triu(1)).contiguous()
        self.log_diagonal.data = upper.diag().abs().log()

    def _initialise(self, grid: Tensor) -> None:
        self.norm.initialise(grid)
        if self._start == "components":
            standardised = (grid.movedim(1, -1).flatten(0, 2) + self.norm.shift) * self.norm.log_scale.exp()
            variances, axes = torch.linalg.eigh(standardised.T.double().cov(correction=0))
            # With few values for each channel, the smallest variances are underestimated.
            ridge = max(_LEAST_VARIANCE, (len(axes) / len(standardised)) ** 2)
            self._factorise((axes * (variances + ridge).rsqrt()).T.flip(0).float())

    def _matrix(self) -> Tensor:
        lower = self.triangles.tril(-1) + torch.ones_like(self.signs).diag()
        upper = self.triangles.triu(1) + (self.signs * self.log_diagonal.exp()).diag()
        return self.order @ lower @ upper * self.norm.log_scale.exp()

    def forward(self, grid: Tensor) -> tuple[Tensor, Tensor]:
        """Return the mixed channels and the log-determinant."""
        if self.norm.initialising:
            self._initialise(grid)
        matrix, places = self._matrix(), grid.shape[2] * grid.shape[3]
        log_det = places * (self.log_diagonal + self.norm.log_scale).sum()
        return conv2d(grid, matrix[:, :, None, None], matrix @ self.norm.shift), log_det

    def inverse(self, grid: Tensor) -> Tensor:
        """Undo `forward`."""
        return conv2d(grid, self._matrix().inverse()[:, :, None, None], -self.norm.shift)


def _zero_convolution(inputs: int, outputs: int, kernel: tuple[int, int]) -> nn.Conv2d:
    layer = nn.Conv2d(inputs, outputs, kernel, padding=(kernel[0] // 2, kernel[1] // 2))
    for parameter in layer.parameters():
        nn.init.zeros_(parameter)
    return layer


class Coupling(nn.Module):
    """An affine coupling, which shifts and shrinks the second half of the channels, given the first half."""

    def __init__(self, channels: int, hidden: int, kernel: tuple[int, int]) -> None:
        super().__init__()
        self.halves = [channels // 2, channels - channels // 2]
        self.first = nn.Parameter(0.05 * torch.randn(hidden, self.halves[0], *kernel))
        self.second = nn.Parameter(0.05 * torch.randn(hidden, hidden, 1, 1))
        self.first_norm, self.second_norm = ActNorm(hidden), ActNorm(hidden)
        self.last = _zero_convolution(hidden, 2 * self.halves[1], kernel)
        self._padding = kernel[0] // 2, kernel[1] // 2

    def _affine(self, given: Tensor) -> tuple[Tensor, Tensor]:
        hidden = self.first_norm.after(given, self.first, self._padding).relu_()
        shift, gate = self.last(self.second_norm.after(hidden, self.second).relu_()).chunk(2, 1)
        return shift, logsigmoid(gate + 2)

    def forward(self, grid: Tensor) -> tuple[Tensor, Tensor]:
        """Return the transformed grid and each row's log-determinant."""
        given, moved = grid.split(self.halves, 1)
        shift, log_scale = self._affine(given)
        return torch.cat([given, (moved + shift) * log_scale.exp()], 1), log_scale.sum((1, 2, 3))

    def inverse(self, grid: Tensor) -> Tensor:
        """Undo `forward`."""
        given, moved = grid.split(self.halves, 1)
        shift, log_scale = self._affine(given)
        return torch.cat([given, moved * (-log_scale).exp() - shift], 1)


class Prior(Coupling):
    """A learned Gaussian prior, which standardises the half that is about to be split off, given the other half."""

    def __init__(self, channels: int, kernel: tuple[int, int]) -> None:
        nn.Module.__init__(self)
        self.halves = [channels // 2, channels - channels // 2]
        self.last = _zero_convolution(self.halves[0], 2 * self.halves[1], kernel)

    def _affine(self, given: Tensor) -> tuple[Tensor, Tensor]:
        shift, log_scale = self.last(given).chunk(2, 1)
        return shift, 8 * (log_scale / 8).tanh()  # Without a bound, an unusual row could overflow.
