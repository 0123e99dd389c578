"""Batches to tensors: standardised columns, their ranks in the reference, and the flow's latents."""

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
from latentwatch.detection.category_codes import CategoryCodes
from latentwatch.detection.inputs.base import LEVELS_PER_UNIT, MIDDLE_LEVEL, InputKind
from latentwatch.detection.rank_scores import RankedBank
from latentwatch.detection.stored import Stored, stored
from latentwatch.flows.base import Flow, negative_log_likelihood
from latentwatch.flows.training import in_chunks

_LARGEST = 1e9  # in standard deviations; sums of squares must stay finite in float32
_LEAST_SCALE_RATIO = 1e-4  # of the whole column's scale; it keeps the reference's own values far below _LARGEST

Inputs = Literal["spread", "plain", "raw"]


@dataclass(frozen=True)
class Scaling(Stored):
    """Per column, numbers first and then category codes."""

    stored_as = "Scaling"
    centre: Tensor = stored("centre")
    scale: Tensor = stored("scale")
    use_float32: Tensor = stored("single")  # compare in float32, so that a value equals its float32 copy from the wire
    missing_sentinel: Tensor = stored("stand_in")  # for a missing value: just below the smallest
    values: Tensor = stored("values")  # (columns, rows): the whole reference, standardised


@dataclass(frozen=True)
class PreparedRows:
    """Encoded rows. The tensors have shape (columns, rows)."""

    values: Tensor
    missing: Tensor  # numeric columns only
    codes: Tensor  # categorical columns only
    below: Tensor  # ranks in the whole reference
    upto: Tensor
    ranked: RankedBank
    pixels: Tensor | None  # (rows, values), in grey levels: of images, or of segments scaled to match
    numbers: np.ndarray  # (rows, values), as they came
    window: int  # rows per window; the noise that breaks ties is seeded by each window's contents
    salt: int = 0
    in_ranked: bool = False  # these rows are among those in `ranked`, so each one's `upto` counts the row itself
    blocks: np.ndarray | None = None  # each row's block, if it was ranked among the rows outside that block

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
        return self.ranked.normal_scores(self.below, self.upto)

    @cached_property
    def hashes(self) -> Tensor:
        words = self.values.T if self.pixels is None else self.pixels
        return kernels_for(words).hash_rows(words if words.dtype == torch.uint8 else words.view(torch.int32))

    def noise(self, width: int) -> Tensor:
        """(rows, width), uniform on [0, 1)."""
        seeds = self.hashes.view(-1, self.window).sum(1) + self.salt
        return kernels_for(seeds).uniform_noise(seeds, self.window * width).view(-1, width)


class Preprocessor:
    def __init__(
        self, kind: InputKind, vocabularies: tuple[Vocabulary, ...], scaling: Scaling, *, autocorrelated: bool
    ) -> None:
        self.kind, self.scaling, self.autocorrelated = kind, scaling, autocorrelated
        self.names, self.vocabularies = kind.column_names, vocabularies
        self.category_codes = [CategoryCodes(vocabulary) for vocabulary in vocabularies]
        self.numeric = len(self.names) - len(self.category_codes)
        self.device = scaling.values.device
        self._scales = cache(lambda: (scaling.centre.cpu().numpy(), scaling.scale.cpu().numpy()))

    @cached_property
    def ranked(self) -> RankedBank:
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
        scaled_by: np.ndarray | slice = slice(None),
    ) -> Self:
        """Learn the columns from `batch`. Only the rows that `scaled_by` selects set the centres and scales."""
        category_codes, (numbers, _) = (
            [CategoryCodes(vocabulary) for vocabulary in vocabularies],
            kind.encode(batch, device, None),
        )
        raw = _with_codes(numbers, category_codes, batch)
        centre, scale, use_float32, missing_sentinel = torch.tensor(
            [_measure(column, scaled_by) for column in raw.cpu().numpy()],
            dtype=torch.float64,
            device=device,
        ).T[:, :, None]
        blank = Scaling(centre, scale, use_float32.bool(), missing_sentinel.float(), raw)
        return cls(
            kind,
            vocabularies,
            Scaling(**vars(blank) | {"values": _standardise(raw, blank)[0]}),
            autocorrelated=autocorrelated,
        )

    def __call__(self, batch: Batch, window: int) -> PreparedRows:
        numbers, pixels = self.kind.encode(batch, self.device, self._scales)
        raw = _with_codes(numbers, self.category_codes, batch)
        values, missing = _standardise(raw, self.scaling)
        codes, ranks = raw[self.numeric :].long(), self.ranked.rank(values)
        return PreparedRows(values, missing[: self.numeric], codes, *ranks, self.ranked, pixels, batch.numbers, window)

    def winsorized_mean(self, values: Tensor) -> Tensor:
        """The mean along a window. Where rows come in bursts, its two highest eighths are cut down to the third.

        A reference holds too few bursts to say how odd the next healthy one may be. A fault lasts.
        """
        if not self.autocorrelated or values.shape[-1] < 16:
            return values.mean(-1)
        eighths = torch.stack([some.mean(-1) for some in values.tensor_split(8, -1)], -1)
        return eighths.minimum(eighths.topk(3).values[..., -1:]).mean(-1)

    def flow_inputs(self, rows: PreparedRows, kind: Inputs) -> Tensor:
        """Plain inputs keep their ties, in float64 so that equal rows project to equal float32s.

        Spread ones have theirs broken by noise: a flow cannot fit ties, and its rounding would break them one way.
        Raw ones are for a user's flow, in their own units and shape; a missing number stands at the median.
        """
        if kind == "raw":
            values = upload(rows.numbers, self.device).float()
            return self.kind.custom_flow_inputs(values, rows.missing.T, self.scaling.centre.T.float())
        if rows.pixels is not None:
            pixels = rows.pixels
            levels = pixels.double() if kind == "plain" else pixels + rows.noise(pixels.shape[1])
            return levels.div_(LEVELS_PER_UNIT).sub_(MIDDLE_LEVEL / LEVELS_PER_UNIT)
        if kind == "plain":
            return rows.values.T.double()
        # A row is placed in the gaps between the *other* rows. If a reference row counted itself, it would reach the
        # outermost gaps half as often as a fresh row does, and over many columns that difference looks like drift.
        extra_gap = 0 if rows.in_ranked else 1
        span = (rows.upto - rows.below + extra_gap).T
        share = (rows.below.T + span * rows.noise(span.shape[1])) / (rows.ranked.size + extra_gap)
        edge = max(0.25 / (self.ranked.size + 1), 1e-6)
        return torch.erfinv(2 * share.clamp(edge, 1 - edge) - 1) * 2**0.5


@dataclass(frozen=True)
class Latents:
    values: Tensor  # (rows, width)
    log_det: Tensor
    inputs: Tensor

    @classmethod
    def of(cls, flow: Flow, inputs: Tensor) -> Self:
        """A strange row may overflow a flow. It then stands far out, not at NaN."""
        chunks = [flow(some) for some in in_chunks(inputs)]
        values, log_det = chunks[0] if len(chunks) == 1 else (torch.cat(kind) for kind in zip(*chunks, strict=True))
        if not true_on_cpu((values.square().sum() + log_det.sum()).isfinite()):
            values, log_det = values.nan_to_num(_LARGEST).clamp(-_LARGEST, _LARGEST), log_det.nan_to_num(0, 0, 0)
        return cls(values, log_det, inputs)

    @property
    def loss(self) -> Tensor:
        return negative_log_likelihood(self.values, self.log_det)


def _with_codes(numbers: Tensor, category_codes: list[CategoryCodes], batch: Batch) -> Tensor:
    """(columns, rows), in float64."""
    count, step = numbers.shape[1], 256 if numbers.is_cpu else len(batch)
    raw = numbers.new_empty((count + len(category_codes), len(batch)), dtype=torch.float64)
    for columns, rows in zip(raw[:count].split(step, 1), numbers.split(step), strict=True):  # tiles that fit the cache
        columns.copy_(rows.T)
    if category_codes:
        codes = np.stack([coder(values) for coder, values in zip(category_codes, batch.categories.T, strict=True)])
        raw[count:] = upload(codes, raw.device)
    return raw


def _measure(column: np.ndarray, scaled_by: np.ndarray | slice) -> tuple[float, float, bool, float]:
    """Return one column's entries of `Scaling`: its centre, scale, precision and stand-in."""
    known, chosen = (values[np.isfinite(values)].clip(-1e150, 1e150) for values in (column, column[scaled_by]))
    centre, scale = _centre_and_scale(chosen if len(chosen) else known)
    if len(chosen) < len(known):  # a column may be constant in the chosen rows alone
        scale = max(scale, _LEAST_SCALE_RATIO * _centre_and_scale(known)[1])
    use_float32 = abs(centre) < 1e5 * scale and 1e-25 < scale < 1e25
    return centre, scale, use_float32, max(-_LARGEST, (known.min() - centre) / scale - 1)


def _centre_and_scale(known: np.ndarray) -> tuple[float, float]:
    low, centre, high = np.quantile(known, [0.002, 0.5, 0.998])
    spread = known.clip(low, high).std() if high > low else known.std() * (np.ptp(known) > 0)
    return centre, spread or 1e-3 * (abs(centre) or 1.0)


def _standardise(raw: Tensor, scaling: Scaling) -> tuple[Tensor, Tensor]:
    rounded = raw.float().double()
    if not true_on_cpu(scaling.use_float32.all()):
        rounded = torch.where(scaling.use_float32, rounded, raw)
    values = rounded.sub_(scaling.centre).div_(scaling.scale).clamp_(-_LARGEST, _LARGEST).float()
    if true_on_cpu(raw.sum().isfinite()):
        return values, torch.zeros_like(values, dtype=torch.bool)
    missing = ~raw.isfinite()
    return torch.where(missing, scaling.missing_sentinel, values), missing
