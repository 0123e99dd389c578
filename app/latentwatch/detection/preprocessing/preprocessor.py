"""Turn batches into tensors: standardised columns, their ranks in the reference, and the flow's latents."""

from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Literal, Self

import numpy as np
import torch
from torch import Tensor

from latentwatch.compute.kernels import kernels_for
from latentwatch.compute.transfers import true_on_cpu, upload
from latentwatch.data.manifest import Vocabulary
from latentwatch.data.schema import Batch
from latentwatch.detection.inputs.base import LEVELS_PER_UNIT, MIDDLE_LEVEL, InputKind
from latentwatch.detection.preprocessing.category_codes import CategoryCodes
from latentwatch.detection.preprocessing.rank_scores import RankedBank
from latentwatch.detection.preprocessing.rounding import Rounding
from latentwatch.detection.preprocessing.stored import Stored, stored
from latentwatch.flows.base import Flow, negative_log_likelihood
from latentwatch.flows.training import in_chunks

# Both were chosen by hand, so that sums of squares stay finite in float32.
_LARGEST = 1e9  # Values are clipped to this many standard deviations.
_MIN_SCALE_RATIO = 1e-4  # The least scale, as a share of the whole column's. It keeps the reference within _LARGEST.

Inputs = Literal["spread", "plain", "raw"]


@dataclass(frozen=True)
class Scaling(Stored):
    """How each column is standardised. The numeric columns come first, and then the codes of the categories."""

    stored_as = "Scaling"
    centre: Tensor = stored("centre")
    scale: Tensor = stored("scale")
    use_float32: Tensor = stored("single")  # Round to float32, so that a value equals its float32 copy in a request.
    missing_sentinel: Tensor = stored("stand_in")  # This replaces a missing value. It lies below the smallest value.
    values: Tensor = stored("values")  # The whole reference, standardised, with shape (columns, rows).


@dataclass(frozen=True)
class PreparedRows:
    """Rows that are standardised and ranked. The tensors have shape (columns, rows), unless noted."""

    values: Tensor
    missing: Tensor  # For the numeric columns only.
    codes: Tensor  # For the categorical columns only.
    below: Tensor  # How many values in `ranked` are below each value.
    upto: Tensor  # How many are not above it.
    ranked: RankedBank
    pixels: Tensor | None  # The values on the grid in grey levels, with shape (rows, values), if there is a grid.
    numbers: np.ndarray  # The numbers as they were given, with shape (rows, values).
    window: int  # The rows in a window. The noise that breaks ties is seeded by each window's contents.
    salt: int = 0
    in_ranked: bool = False  # These rows are among those in `ranked`, so each row's `upto` counts the row itself.
    blocks: np.ndarray | None = None  # Each row's block, if it was ranked among the rows outside that block.

    def __len__(self) -> int:
        return self.values.shape[1]

    def ranked_alone(self) -> Self:
        """Return the same rows, ranked among themselves, so that their ranks say nothing about other rows."""
        ranked = RankedBank(self.values)
        below, upto = ranked.rank(self.values)
        return replace(self, below=below, upto=upto, ranked=ranked, in_ranked=True)

    def ranked_outside(self, blocks: np.ndarray) -> Self:
        """Return the same rows of the reference, each ranked among the rows outside its own block."""
        below, upto = self.ranked.rank_outside(self.values, blocks)
        return replace(self, below=below, upto=upto, in_ranked=False, blocks=blocks)

    @cached_property
    def scores(self) -> Tensor:
        """Return the normal score of each value's rank."""
        return self.ranked.normal_scores(self.below, self.upto)

    @cached_property
    def hashes(self) -> Tensor:
        """Return a hash of each row."""
        words = self.values.T if self.pixels is None else self.pixels
        return kernels_for(words).hash_rows(words if words.dtype == torch.uint8 else words.view(torch.int32))

    def noise(self, width: int) -> Tensor:
        """Return uniform noise on [0, 1) with shape (rows, width). Equal windows get equal noise."""
        seeds = self.hashes.view(-1, self.window).sum(1) + self.salt
        return kernels_for(seeds).uniform_noise(seeds, self.window * width).view(-1, width)


class Preprocessor:
    """The conversion of batches to `PreparedRows`, with the scales and the vocabularies of one reference.

    Attributes:
        rounding: How values are rounded after they are standardised, or None if they are not.
        unrounded: The same preprocessor without that rounding. Its values are saved, and shown in words and charts.
    """

    def __init__(
        self,
        kind: InputKind,
        vocabularies: tuple[Vocabulary, ...],
        scaling: Scaling,
        *,
        autocorrelated: bool,
        rounding: Rounding | None = None,
    ) -> None:
        self.unrounded: Preprocessor = self
        if rounding:
            self.unrounded = Preprocessor(kind, vocabularies, scaling, autocorrelated=autocorrelated)
            missing, rounded = scaling.values == scaling.missing_sentinel, rounding.apply(scaling.values.clone())
            scaling = replace(scaling, values=torch.where(missing, scaling.values, rounded))
        self.kind, self.scaling, self.autocorrelated, self.rounding = kind, scaling, autocorrelated, rounding
        self.names, self.vocabularies = kind.column_names, vocabularies
        self.category_codes = [CategoryCodes(vocabulary) for vocabulary in vocabularies]
        self.numeric = len(self.names) - len(self.category_codes)
        self.device = scaling.values.device
        self._scales = cache(lambda: (scaling.centre.cpu().numpy(), scaling.scale.cpu().numpy()))

    @cached_property
    def ranked(self) -> RankedBank:
        """Return the reference's sorted columns, in which new values are ranked."""
        return RankedBank(self.scaling.values)

    @classmethod
    def fit(
        cls,
        kind: InputKind,
        vocabularies: tuple[Vocabulary, ...],
        batch: Batch,
        device: torch.device,
        *,
        autocorrelated: bool,
        resolution: int = 0,
        scaled_by: np.ndarray | slice = slice(None),
    ) -> Self:
        """Fit the columns to `batch`. Only the rows that `scaled_by` selects set the centres and the scales."""
        numbers, _ = kind.encode(batch, device, None)
        raw = _by_column(numbers, upload(_codes(list(map(CategoryCodes, vocabularies)), batch), device))
        centre, scale, use_float32, missing_sentinel = torch.tensor(
            [_column_scaling(column, scaled_by) for column in raw.cpu().numpy()],
            dtype=torch.float64,
            device=device,
        ).T[:, :, None]
        scaling = Scaling(centre, scale, use_float32.bool(), missing_sentinel.float(), raw)
        values, missing = _standardise(raw, scaling)
        numeric = numbers.shape[1]
        rounding = Rounding.fit(resolution, values[:numeric], missing[:numeric]) if resolution else None
        return cls(
            kind, vocabularies, replace(scaling, values=values), autocorrelated=autocorrelated, rounding=rounding
        )

    def __call__(self, batch: Batch, window: int) -> PreparedRows:
        """Standardise and rank a batch that consists of windows of `window` rows."""
        numbers, pixels = self.kind.encode(batch, self.device, self._scales)
        return self.prepare(numbers, upload(self.codes(batch), self.device), pixels, batch.numbers, window)

    def codes(self, batch: Batch) -> np.ndarray:
        """Return the codes of the categories, with shape (columns, rows)."""
        return _codes(self.category_codes, batch)

    def prepare(
        self, numbers: Tensor, codes: Tensor, pixels: Tensor | None, given: np.ndarray, window: int
    ) -> PreparedRows:
        """Standardise and rank rows that are already on the device. `given` becomes `PreparedRows.numbers`."""
        values, missing = _standardise(_by_column(numbers, codes), self.scaling, self.rounding)
        ranks = self.ranked.rank(values)
        return PreparedRows(values, missing[: self.numeric], codes, *ranks, self.ranked, pixels, given, window)

    def winsorized_mean(self, values: Tensor) -> Tensor:
        """Return the mean along a window. For autocorrelated rows, it is winsorised over eighths of the window.

        The two highest eighths are lowered to the third highest, because a reference holds too few bursts to show how
        unusual the next healthy burst may be. A fault lasts for longer. These numbers were chosen by hand.
        """
        if not self.autocorrelated or values.shape[-1] < 16:
            return values.mean(-1)
        eighths = torch.stack([some.mean(-1) for some in values.tensor_split(8, -1)])
        higher = (eighths[:, None] > eighths[None]).sum(0, dtype=torch.int32)
        return eighths.minimum(eighths.masked_fill(higher > 2, torch.inf).amin(0)).mean(0)

    def flow_inputs(self, rows: PreparedRows, form: Inputs) -> Tensor:
        """Return the rows as a flow takes them, in one of three forms.

        "spread" breaks ties with noise, because a flow cannot fit ties and its rounding would break them unevenly.
        "plain" keeps the ties, in float64, so that equal rows project to equal float32 values.
        "raw" is for a user's own flow, and has the rows' own units and shape.
        """
        if form == "raw":
            values = upload(rows.numbers, self.device).float()
            return self.kind.custom_flow_inputs(values, rows.missing.T, self.scaling.centre.T.float())
        if rows.pixels is not None:
            pixels = rows.pixels
            levels = pixels.double() if form == "plain" else pixels + rows.noise(pixels.shape[1])
            return levels.div_(LEVELS_PER_UNIT).sub_(MIDDLE_LEVEL / LEVELS_PER_UNIT)
        if form == "plain":
            return rows.values.T.double()
        # A row is placed in the gaps between the *other* rows. If a reference row counted itself, it would reach the
        # outermost gaps half as often as a fresh row does, and over many columns that difference looks like drift.
        extra_gap = 0 if rows.in_ranked else 1
        gaps = (rows.upto - rows.below + extra_gap).T
        share = (rows.below.T + gaps * rows.noise(gaps.shape[1])) / (rows.ranked.size + extra_gap)
        edge = max(0.25 / (self.ranked.size + 1), 1e-6)
        return torch.erfinv(2 * share.clamp(edge, 1 - edge) - 1) * 2**0.5


@dataclass(frozen=True)
class Latents:
    """A flow's outputs for some rows, with the inputs that gave them."""

    values: Tensor  # The shape is (rows, width).
    log_det: Tensor
    inputs: Tensor

    @classmethod
    def of(cls, flow: Flow, inputs: Tensor) -> Self:
        """Run the flow. If an unusual row overflows it, that row's latents become very large instead of NaN."""
        chunks = [flow(some) for some in in_chunks(inputs)]
        values, log_det = chunks[0] if len(chunks) == 1 else (torch.cat(some) for some in zip(*chunks, strict=True))
        if not true_on_cpu((values.square().sum() + log_det.sum()).isfinite()):
            values, log_det = values.nan_to_num(_LARGEST).clamp(-_LARGEST, _LARGEST), log_det.nan_to_num(0, 0, 0)
        return cls(values, log_det, inputs)

    @property
    def loss(self) -> Tensor:
        """Return each row's negative log-likelihood."""
        return negative_log_likelihood(self.values, self.log_det)


def _codes(category_codes: list[CategoryCodes], batch: Batch) -> np.ndarray:
    codes = [codes(values) for codes, values in zip(category_codes, batch.categories.T, strict=True)]
    return np.array(codes, np.int64).reshape(len(codes), len(batch))


def _by_column(numbers: Tensor, codes: Tensor) -> Tensor:
    """Return the numbers and the category codes together, in float64, with shape (columns, rows)."""
    tiles = numbers.split(256) if numbers.is_cpu else [numbers]  # A tile is transposed within the cache.
    columns = torch.cat([tile.T.contiguous() for tile in tiles], 1).double()
    return torch.cat([columns, codes.double()]) if len(codes) else columns


def _column_scaling(column: np.ndarray, scaled_by: np.ndarray | slice) -> tuple[float, float, bool, float]:
    """Return one column's entries of `Scaling`.

    The limits for float32 were chosen by hand, so that its rounding error stays below about 1% of the scale.
    """
    known, chosen = (values[np.isfinite(values)].clip(-1e150, 1e150) for values in (column, column[scaled_by]))
    centre, scale = _centre_and_scale(chosen if len(chosen) else known)
    if len(chosen) < len(known):  # A column may be constant in the chosen rows alone.
        scale = max(scale, _MIN_SCALE_RATIO * _centre_and_scale(known)[1])
    use_float32 = abs(centre) < 1e5 * scale and 1e-25 < scale < 1e25
    return centre, scale, use_float32, max(-_LARGEST, (known.min() - centre) / scale - 1)


def _centre_and_scale(known: np.ndarray) -> tuple[float, float]:
    """Return the median and a winsorised standard deviation. A constant column gets a small scale."""
    low, centre, high = np.quantile(known, [0.002, 0.5, 0.998])
    spread = known.clip(low, high).std() if high > low else known.std() * (np.ptp(known) > 0)
    return centre, spread or 1e-3 * (abs(centre) or 1.0)


def _standardise(raw: Tensor, scaling: Scaling, rounding: Rounding | None = None) -> tuple[Tensor, Tensor]:
    """Return the standardised values in float32, and a mask of those that are missing."""
    rounded = raw.float().double()
    if not true_on_cpu(scaling.use_float32.all()):
        rounded = torch.where(scaling.use_float32, rounded, raw)
    values = rounded.sub_(scaling.centre).div_(scaling.scale).clamp_(-_LARGEST, _LARGEST).float()
    if rounding:
        rounding.apply(values)
    if true_on_cpu(raw.sum().isfinite()):
        return values, torch.zeros_like(values, dtype=torch.bool)
    missing = ~raw.isfinite()
    return torch.where(missing, scaling.missing_sentinel, values), missing
