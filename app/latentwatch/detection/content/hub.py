"""Fetch a pretrained encoder from the Hugging Face hub or a folder, and pack it into one file of data.

Only `fit` does this. Weights are read from safetensors files alone, and a model's own code is never run.
"""

import hashlib
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from safetensors import SafetensorError

from latentwatch.core.errors import BadInput, option
from latentwatch.data.encoder_cache import MissingEncoder, cached_folder
from latentwatch.data.encoder_files import EncoderFile
from latentwatch.data.schema.columns import EncoderInfo
from latentwatch.detection.content.encoder import SETTINGS_KEY, Settings, import_transformers

_WANTED_FILES = "*.json", "vocab.txt", "merges.txt", "model.safetensors", "model-*.safetensors"
_MAX_TOKENS = 256  # Chosen by hand. The start of a text shows its topic, and the cost grows with its length.
# DINOv2 takes any size. At half of its usual side it is four times as fast, and separates photos about as well.
_SIDES = {"dinov2": 112}
# In bytes, chosen by hand. The total of a download grows as its files are found, and a smaller one lacks the weights.
_SMALLEST_MODEL = 10_000_000
_IMAGENET = {"image_mean": [0.485, 0.456, 0.406], "image_std": [0.229, 0.224, 0.225]}


def pack_encoder(name: str, kind: str, progress: Callable[[float], None], *, download: bool) -> EncoderFile:
    """Return the file of a model, for a column of this kind.

    Args:
        name: The model's name on the hub, or its folder.
        kind: "text" or "image".
        progress: Is called with the share that has been downloaded, if a download is needed.
        download: Whether the hub may be asked and a folder read. Otherwise the model must be in the hub's local cache.
    """
    transformers = import_transformers()
    if download and not Path(name).is_dir() and (name.startswith((".", "/", "~")) or name.count("/") > 1):
        raise BadInput(option("encoder") + f" names the folder {name}, which does not exist")
    folder = Path(name) if download and Path(name).is_dir() else _snapshot(name, kind, progress, download)
    local = {"local_files_only": True, "trust_remote_code": False}
    try:
        model, loaded = transformers.AutoModel.from_pretrained(
            folder, use_safetensors=True, output_loading_info=True, **local
        )
        # transformers gives random values to the weights that a file lacks. Only the pooler is never used here.
        if lacking := sorted(key for key in loaded["missing_keys"] if "pooler." not in key):
            raise ValueError(f"its files lack {len(lacking)} of its weights, such as {lacking[0]}")
        model = getattr(model, "text_model" if kind == "text" else "vision_model", model)  # CLIP has both.
        if model.main_input_name != ("input_ids" if kind == "text" else "pixel_values") or _decodes(model):
            raise ValueError(f"it is no encoder of {'text' if kind == 'text' else 'images'}")
        config = json.loads(model.config.to_json_string(use_diff=False))
        if kind == "text":
            tokenizer = transformers.AutoTokenizer.from_pretrained(folder, **local)
            # Without a tokenizer's files, transformers makes one to which every word is unknown.
            if len(tokenizer) < config.get("vocab_size", 0) / 2:
                raise ValueError("its tokenizer's files are missing; save the tokenizer in the same folder")
            settings = _text_settings(folder, config, tokenizer)
        else:
            settings = _image_settings(folder, config)
    except (OSError, ValueError, KeyError, AttributeError, ImportError, RuntimeError, SafetensorError) as error:
        reason = str(error).strip().partition("\n")[0]
        raise BadInput(f"cannot use {name} as an encoder: {reason}") from None
    # Weights in bfloat16 take half the space, and every processor then starts from the same values.
    tensors = {key: one.bfloat16() if one.is_floating_point() else one for key, one in model.state_dict().items()}
    tensors[SETTINGS_KEY] = torch.frombuffer(bytearray(settings.to_json()), dtype=torch.uint8)
    contents = safetensors.torch.save({key: one.contiguous().clone() for key, one in tensors.items()})
    shown = Path(name).resolve().name if folder == Path(name) else name
    return EncoderFile(EncoderInfo(shown, hashlib.sha256(contents).hexdigest()), contents)


def _decodes(model: Any) -> bool:
    return bool(getattr(model.config, "is_encoder_decoder", False))


def _snapshot(name: str, kind: str, progress: Callable[[float], None], download: bool) -> Path:
    """Return the model's folder in the hub's local cache. The hub is asked only if the cache lacks a file."""
    if folder := cached_folder(name, kind):
        return folder
    if not download:
        raise MissingEncoder.in_service([name])
    from huggingface_hub import snapshot_download
    from huggingface_hub.utils.tqdm import tqdm

    class Bar(tqdm):
        """Pass the bytes that have arrived to `progress`, and draw nothing."""

        def __init__(self, *given: Any, **options: Any) -> None:
            self.arrived, self.counts_bytes = 0.0, options.get("unit") == "B"
            super().__init__(*given, **options | {"disable": True})

        def update(self, n: float | None = 1) -> None:
            self.arrived += n or 0
            if self.counts_bytes and self.total and self.total >= _SMALLEST_MODEL:
                progress(min(1.0, self.arrived / self.total))

    progress(0)
    try:
        return Path(snapshot_download(name, allow_patterns=list(_WANTED_FILES), tqdm_class=Bar))
    except Exception as error:  # The hub's client passes on the errors of whichever HTTP library it uses.
        problem = f"cannot download the encoder {name} from the Hugging Face hub ({type(error).__name__}). "
        instead = "give the folder of a copy in " + option("encoder") + ", or " + option("encoder", "none")
        raise BadInput(problem + "Check the name and the network, or " + instead) from None


def _text_settings(folder: Path, config: dict[str, Any], tokenizer: Any) -> Settings:
    is_first = _read_json(folder / "1_Pooling" / "config.json").get("pooling_mode_cls_token")
    trained_on = _read_json(folder / "sentence_bert_config.json").get("max_seq_length") or _MAX_TOKENS
    return Settings(
        config=config,
        size=min(_MAX_TOKENS, trained_on, tokenizer.model_max_length, config.get("max_position_embeddings", 1 << 20)),
        pooling="first" if is_first else "mean",
        tokenizer=tokenizer.backend_tokenizer.to_str(),
        padding=tokenizer.pad_token_id or 0,
    )


def _image_settings(folder: Path, config: dict[str, Any]) -> Settings:
    processor = _IMAGENET | _read_json(folder / "preprocessor_config.json")
    side = _SIDES.get(config["model_type"]) or config.get("image_size") or 224
    return Settings(
        config=config, size=side, pooling="first", mean=processor["image_mean"], spread=processor["image_std"]
    )


def _read_json(path: Path) -> dict[str, Any]:
    return json.loads(path.read_bytes()) if path.is_file() else {}
