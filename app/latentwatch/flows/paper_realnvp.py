"""Define the RealNVP of Jiang, Sun and Yu (2022): dense affine couplings, each followed by batch normalisation.

With one block, as in their main results, half of the values are only standardised.
"""

import torch
from torch import Tensor, nn

from latentwatch.compute.matmul import dense
from latentwatch.flows.base import Flow, Shape
from latentwatch.flows.training import Schedule, Trainer, in_chunks

_EPSILON = 1e-5  # This is the default of torch's batch normalisation.


class _Block(nn.Module):
    """One affine coupling and its batch normalisation."""

    mean: Tensor
    variance: Tensor

    def __init__(self, width: int, hidden: int, parity: int) -> None:
        super().__init__()
        # Slices replace the paper's mask, because masked weights would only multiply zeros.
        self.given, self.moved = slice(1 - parity, None, 2), slice(parity, None, 2)
        given, moved = (len(range(width)[half]) for half in (self.given, self.moved))
        sizes = [(hidden, given), (hidden, hidden), (moved, hidden)] * 2  # For the scale, and then for the shift.
        self.weights = nn.ParameterList(torch.zeros(size) for size in sizes)
        self.biases = nn.ParameterList(torch.zeros(size[0]) for size in sizes)
        self.log_gain, self.offset = nn.Parameter(torch.zeros(width)), nn.Parameter(torch.zeros(width))
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("variance", torch.ones(width))

    def reset(self, generator: torch.Generator) -> None:
        """Initialise each weight as a corner of an orthogonal matrix of the size that a masked layer would have."""
        width, hidden = len(self.mean), len(self.biases[0])
        for layer, weight in enumerate(self.weights):
            whole = torch.empty([(hidden, width), (hidden, hidden), (width, hidden)][layer % 3])
            nn.init.orthogonal_(whole, generator=generator)
            weight.data.copy_(whole[: weight.shape[0], : weight.shape[1]])

    def _affine(self, rows: Tensor) -> list[Tensor]:
        outputs = []
        for first, activation in (0, torch.tanh), (3, torch.relu):
            values = rows[:, self.given]
            for layer in range(first, first + 3):
                values = values if layer == first else activation(values)
                values = dense(values, self.weights[layer], self.biases[layer])
            outputs.append(values)
        return outputs

    def couple(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """Apply the coupling without the batch normalisation."""
        (log_scale, shift), coupled = self._affine(rows), rows.clone()
        coupled[:, self.moved] = rows[:, self.moved] * log_scale.exp() + shift
        return coupled, log_scale.sum(1)

    def forward(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """Apply the coupling and the batch normalisation."""
        coupled, log_det = self.couple(rows)
        variance, mean = torch.var_mean(coupled, 0, correction=0) if self.training else (self.variance, self.mean)
        log_gain = self.log_gain - 0.5 * (variance + _EPSILON).log()
        return (coupled - mean) * log_gain.exp() + self.offset, log_det + log_gain.sum()

    def inverse(self, latents: Tensor) -> Tensor:
        """Undo `forward`."""
        rows = (latents - self.offset) * (-self.log_gain).exp() * (self.variance + _EPSILON).sqrt() + self.mean
        log_scale, shift = self._affine(rows)
        rows[:, self.moved] = (rows[:, self.moved] - shift) * (-log_scale).exp()
        return rows


class PaperRealNVP(Flow):
    """The paper's flow, with `blocks` couplings whose networks have `hidden` units in each layer."""

    schedule = Schedule(steps=300, rate=1e-4, weight_decay=1e-6, check_every=50, checked_rows=256)

    def __init__(self, shape: Shape, blocks: int = 1, hidden: int | None = None) -> None:
        super().__init__(shape)
        hidden = hidden or (512 if self.width <= 1024 else 2048)
        self._blocks = [_Block(self.width, hidden, block % 2) for block in range(blocks)]
        self.blocks = nn.ModuleList(self._blocks)
        self.eval()

    def forward(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """Return the latents of the rows, and the log-determinant for each row."""
        log_det = rows.new_zeros(len(rows))
        for block in self._blocks:
            rows, step = block(rows)
            log_det = log_det + step
        return rows, log_det

    def inverse(self, latents: Tensor) -> Tensor:
        """Return the rows that have these latents."""
        for block in reversed(self._blocks):
            latents = block.inverse(latents)
        return latents

    def fit(self, rows: Tensor, held_out: Tensor, trainer: Trainer) -> None:
        """Initialise the weights from the trainer's seed, train them, and fix the batch normalisation."""
        self.reset(trainer.generator)
        trainer.run(self.train(), rows, held_out)
        self.eval().fit_batch_norms(rows)

    def reset(self, generator: torch.Generator) -> None:
        """Initialise the weights of every block."""
        for block in self._blocks:
            block.reset(generator)

    @torch.no_grad()
    def fit_batch_norms(self, rows: Tensor) -> None:
        """Compute the batch normalisation from all rows and the final weights, and not from the last minibatch."""
        for block in self._blocks:
            coupled = torch.cat([block.couple(some)[0] for some in in_chunks(rows)])
            block.variance, block.mean = torch.var_mean(coupled, 0, correction=0)
            if block is not self._blocks[-1]:
                rows = torch.cat([block(some)[0] for some in in_chunks(rows)])
