"""Run a frozen encoder on texts or photos. It is built from an encoder's file alone, with no network."""

import hashlib
import os
import threading
from collections import OrderedDict
from collections.abc import Iterator, Sequence
from types import ModuleType
from typing import Any, Literal
from weakref import WeakValueDictionary

import msgspec
import numpy as np
import safetensors.torch
import torch
from torch import Tensor

from latentwatch.core.errors import BadInput, BadReference
from latentwatch.data.encoder_cache import MissingEncoder
from latentwatch.data.encoder_files import EncoderFile

SETTINGS_KEY = "latentwatch.settings"
PRECISION_VARIABLE = "LATENTWATCH_ENCODER_PRECISION"

# These were chosen by trial, and affect only the speed.
_TOKENS_AT_ONCE = 1024
_PIXELS_AT_ONCE = 16 * 112 * 112
_PADDED_TO = 4  # Lengths are rounded up to a multiple of this, because each new shape needs new kernels.
_CHARACTERS_PER_TOKEN = 16  # A text is cut at this many characters for each token that is read.
# These keys of a configuration can make transformers load code or other files.
_UNSAFE_KEYS = "auto_map", "quantization_config", "attn_implementation", "experts_implementation", "backbone"

_loaded: WeakValueDictionary[tuple[str, torch.device, torch.dtype], "Encoder"] = WeakValueDictionary()
_loading = threading.Lock()


class Settings(msgspec.Struct, frozen=True, kw_only=True):
    """All that an encoder needs beside its weights. The names of the fields are stored.

    Attributes:
        config: The model's configuration, as transformers writes it.
        size: The most tokens that are read of a text, or the side to which a photo is scaled.
        pooling: Whether the embedding is the first token's or the mean of all.
        tokenizer: The tokenizer as JSON. A model of images has none.
        padding: The token that fills a short text.
        mean: The mean of each colour that the model expects, from 0 to 1.
        spread: The standard deviation of each.
    """

    config: dict[str, Any]
    size: int
    pooling: Literal["first", "mean"]
    tokenizer: str = ""
    padding: int = 0
    mean: Sequence[float] = ()
    spread: Sequence[float] = ()

    def to_json(self) -> bytes:
        """Return the stored form. It lacks the model's folder, so that equal models have equal files."""
        config = _plain(self.config) | {"transformers_version": None}
        return msgspec.json.encode(msgspec.structs.replace(self, config=config), order="sorted")


def import_transformers() -> ModuleType:
    """Return the transformers package, or say in one line how to get it."""
    try:
        import transformers
    except ImportError:
        raise MissingEncoder.of_packages() from None
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    return transformers


def shared_encoder(file: EncoderFile, device: torch.device) -> "Encoder":
    """Return the encoder of this file. References that are open at the same time share one."""
    key = file.info.sha256, device, _precision(device)
    with _loading:
        if (encoder := _loaded.get(key)) is None:
            encoder = _loaded[key] = Encoder(file, *key[1:])
        return encoder


class Encoder:
    """A frozen model that gives each text or photo an embedding of length 1.

    Attributes:
        settings: How its inputs are prepared.
        dtype: The type that it computes in.
        width: The number of values in an embedding.
        recent: The latest embeddings, by a hash of their input. Traffic repeats itself, and charts read a window again.
        most_recent: How many of those are kept.
    """

    most_recent = 8192  # Chosen by hand. These take about 15 MB.

    def __init__(self, file: EncoderFile, device: torch.device, dtype: torch.dtype) -> None:
        transformers, weights = import_transformers(), safetensors.torch.load(file.contents[:])
        self.settings = settings = msgspec.json.decode(weights.pop(SETTINGS_KEY).numpy().tobytes(), type=Settings)
        self.recent: OrderedDict[bytes, np.ndarray] = OrderedDict()
        self._device, self.dtype, self._lock = device, dtype, threading.Lock()
        try:
            config = transformers.AutoConfig.for_model(**_plain(settings.config))
            with torch.random.fork_rng([]):  # The model starts with random weights, which must not use up the user's.
                model = transformers.AutoModel.from_config(config, trust_remote_code=False)
            model.load_state_dict(weights)
        except (ValueError, RuntimeError) as error:
            problem = f"transformers {transformers.__version__} cannot run the encoder {file.info.name}"
            raise BadReference(f"{problem}; fit the reference again ({str(error).splitlines()[0]})") from None
        self._model = model.eval().requires_grad_(False).to(device, dtype)
        if settings.tokenizer:
            from tokenizers import Tokenizer

            self._tokenizer = Tokenizer.from_str(settings.tokenizer)
            self._tokenizer.no_padding()
            self._tokenizer.enable_truncation(settings.size)
        blank = "a" if settings.tokenizer else np.zeros((settings.size, settings.size, 3), np.uint8)
        self.width = self._compute([blank]).shape[1]

    def __call__(self, cells: Sequence[Any]) -> np.ndarray:
        """Return the embeddings of texts, or of photos as uint8 arrays of shape (size, size, 3)."""
        if self.settings.tokenizer:
            cells = [text[: _CHARACTERS_PER_TOKEN * self.settings.size] for text in cells]
        keys = [hashlib.sha256(cell.encode() if isinstance(cell, str) else cell).digest() for cell in cells]
        with self._lock:
            known = {key: self.recent[key] for key in keys if key in self.recent}
        if new := {key: cell for key, cell in zip(keys, cells, strict=True) if key not in known}:
            known |= zip(new, map(np.copy, self._compute(list(new.values()))), strict=True)
        with self._lock:
            for key, embedding in known.items():
                self.recent[key] = embedding
                self.recent.move_to_end(key)
            while len(self.recent) > self.most_recent:
                self.recent.popitem(last=False)
        return np.array([known[key] for key in keys], np.float32).reshape(len(keys), self.width)

    def is_common_word(self, word: str) -> bool:
        """Tell whether a word is one token, as only the words that are frequent in public text are."""
        return len(self._tokenizer.encode(word, add_special_tokens=False).ids) == 1

    @torch.inference_mode()
    def _compute(self, cells: list[Any]) -> np.ndarray:
        embeddings = self._of_texts(cells) if self.settings.tokenizer else self._of_photos(cells)
        return torch.nn.functional.normalize(embeddings).cpu().numpy()

    def _of_texts(self, texts: list[str]) -> Tensor:
        """Encode texts of about equal length together, so that little work is spent on padding."""
        tokens = [one.ids or [self.settings.padding] for one in self._tokenizer.encode_batch_fast(texts)]
        order, pooled = sorted(range(len(texts)), key=lambda row: -len(tokens[row])), []
        for some, length in _runs([tokens[row] for row in order], self.settings.size):
            ids = torch.tensor([one + [self.settings.padding] * (length - len(one)) for one in some])
            mask = (torch.arange(length) < torch.tensor(list(map(len, some)))[:, None]).to(self._device)
            states = self._model(input_ids=ids.to(self._device), attention_mask=mask).last_hidden_state.float()
            pooled.append(states[:, 0] if self.settings.pooling == "first" else (states * mask[..., None]).sum(1))
        return torch.cat(pooled)[np.argsort(order)]

    def _of_photos(self, photos: list[np.ndarray]) -> Tensor:
        mean, spread = (torch.tensor(some, device=self._device) for some in (self.settings.mean, self.settings.spread))
        pooled = []
        for some in torch.from_numpy(np.stack(photos)).split(max(1, _PIXELS_AT_ONCE // self.settings.size**2)):
            pixels = ((some.to(self._device) / 255 - mean) / spread).permute(0, 3, 1, 2).to(self.dtype)
            states = self._model(pixel_values=pixels).last_hidden_state.float()
            pooled.append(states[:, 0] if states.ndim == 3 else states.mean((2, 3)))  # A convolution has no tokens.
        return torch.cat(pooled)


def _runs(tokens: list[list[int]], longest: int) -> Iterator[tuple[list[list[int]], int]]:
    """Cut texts, the longest first, into batches. Yield each with the length that it is padded to."""
    start = 0
    while start < len(tokens):
        length = min(longest, -(-len(tokens[start]) // _PADDED_TO) * _PADDED_TO)
        some = tokens[start : start + max(1, _TOKENS_AT_ONCE // length)]
        some = [one for one in some if len(one) + _PADDED_TO > 0.75 * length]
        start += len(some)
        yield some, length


def _plain(config: dict[str, Any]) -> dict[str, Any]:
    """Return a configuration without private keys and those that name code, at any depth."""
    kept = {key: one for key, one in config.items() if not str(key).startswith("_") and key not in _UNSAFE_KEYS}
    return {key: _plain(one) if isinstance(one, dict) else one for key, one in kept.items()}


def _precision(device: torch.device) -> torch.dtype:
    """Return bfloat16 where the processor computes in it, and otherwise float32."""
    if asked := os.environ.get(PRECISION_VARIABLE):
        if asked not in ("float32", "bfloat16"):
            raise BadInput(f"{PRECISION_VARIABLE} must be float32 or bfloat16, not {asked!r}")
        return getattr(torch, asked)
    if device.type == "cuda":
        return torch.bfloat16 if torch.cuda.is_bf16_supported(including_emulation=False) else torch.float32
    has = torch.cpu.get_capabilities()
    return torch.bfloat16 if has.get("avx512_bf16") or has.get("amx_bf16") else torch.float32
