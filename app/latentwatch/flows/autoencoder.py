"""Define the autoencoder of Jiang et al., which follows LSA (Abati et al., 2019): a short code, and a RealNVP on it."""

import math

import torch
from torch import Tensor, nn

from latentwatch.flows.base import Shape, as_grid
from latentwatch.flows.paper_realnvp import PaperRealNVP
from latentwatch.flows.training import Schedule, Trainer, in_chunks

CODE_LENGTH = 64

# These sizes and the schedule below were chosen by hand. Larger ones take longer to train on a CPU.
_CHANNELS = 32, 64
_DENSE = 64
_FLOW_HIDDEN = 128


class Autoencoder(nn.Module):
    """A convolutional autoencoder for flat rows whose values span about 1. It is not invertible, so not a `Flow`."""

    schedule = Schedule(steps=400, batch=64, rate=2e-3, check_every=50, checked_rows=256)

    def __init__(self, shape: Shape, code: int = CODE_LENGTH) -> None:
        super().__init__()
        self.grid = height, width, channels = as_grid(shape)
        kernel, stride = ((k if height > 1 else 1, k if width > 1 else 1) for k in (3, 2))
        steps = {"kernel_size": kernel, "stride": stride, "padding": (kernel[0] // 2, kernel[1] // 2)}
        back = steps | {"output_padding": (stride[0] - 1, stride[1] - 1)}
        small, (first, second) = (-(-height // 4), -(-width // 4)), _CHANNELS
        flat = second * math.prod(small)
        with torch.random.fork_rng(devices=[]):  # Leave the caller's generator as it was.
            self.encoder = nn.Sequential(
                *(nn.Conv2d(channels, first, **steps), nn.LeakyReLU()),  # type: ignore[arg-type]
                *(nn.Conv2d(first, second, **steps), nn.LeakyReLU()),  # type: ignore[arg-type]
                *(nn.Flatten(), nn.Linear(flat, _DENSE), nn.BatchNorm1d(_DENSE), nn.LeakyReLU()),
                *(nn.Linear(_DENSE, code), nn.Sigmoid()),
            )
            self.decoder = nn.Sequential(
                *(nn.Linear(code, _DENSE), nn.BatchNorm1d(_DENSE), nn.LeakyReLU()),
                *(nn.Linear(_DENSE, flat), nn.LeakyReLU(), nn.Unflatten(1, (second, *small))),
                *(nn.ConvTranspose2d(second, first, **back), nn.LeakyReLU()),  # type: ignore[arg-type]
                nn.ConvTranspose2d(first, channels, **back),  # type: ignore[arg-type]
            )
        self.flow = PaperRealNVP(code, blocks=2, hidden=_FLOW_HIDDEN)
        self.eval()

    def _code(self, rows: Tensor) -> Tensor:
        return self.encoder(rows.unflatten(1, self.grid).permute(0, 3, 1, 2))

    def encode(self, rows: Tensor) -> Tensor:
        """Return the latents of each row's code, with shape (rows, code length)."""
        return torch.cat([self.flow(self._code(some))[0] for some in in_chunks(rows)])

    def loss(self, rows: Tensor) -> Tensor:
        """Return each row's squared reconstruction error plus the negative log-likelihood of its code."""
        code = self._code(rows)
        decoded = self.decoder(code)[:, :, : self.grid[0], : self.grid[1]].permute(0, 2, 3, 1)
        return (decoded.flatten(1) - rows).square().sum(1) + self.flow.loss(code)

    @torch.no_grad()
    def fit(self, rows: Tensor, held_out: Tensor, trainer: Trainer) -> None:
        """Initialise the weights from the trainer's seed, and train the encoder, the decoder and the flow together."""
        with trainer.seeding():
            self.load_state_dict(Autoencoder(self.grid, self.flow.width).state_dict())
        self.flow.reset(trainer.generator)
        trainer.run(self.train(), rows, held_out)
        self.eval()
        self.flow.fit_batch_norms(torch.cat([self._code(some) for some in in_chunks(rows)]))
