"""Name the default encoders, and find an encoder in the Hugging Face cache. The API uses this, so it avoids torch."""

from collections.abc import Sequence
from pathlib import Path

from latentwatch.core.errors import BadInput, option

# docs/text-and-photos.md says why these are the defaults.
ENGLISH_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
MULTILINGUAL_ENCODER = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
IMAGE_ENCODER = "facebook/dinov2-small"
DEFAULT_ENCODERS = {"text": (ENGLISH_ENCODER, MULTILINGUAL_ENCODER), "image": (IMAGE_ENCODER,)}

# Beside its configuration and its weights, a model needs one of these files to prepare its inputs.
_INPUT_FILES = {"text": ("tokenizer.json", "vocab.txt", "vocab.json"), "image": ("preprocessor_config.json",)}


class MissingEncoder(BadInput):
    """This machine lacks an encoder, or the packages that run it. The rows are not at fault."""

    @classmethod
    def of_packages(cls) -> "MissingEncoder":
        """Return the error for a machine without the extra `encoders`."""
        problem = "an encoder needs the extra `encoders`: run pip install 'latentwatch[encoders]', or fit with "
        return cls(problem + option("encoder", "none"))

    @classmethod
    def in_service(cls, names: Sequence[str]) -> "MissingEncoder":
        """Return the error for a service that has none of these encoders."""
        problem = f"the service never downloads, and it lacks the encoder {' or '.join(names)}. "
        advice = "Put it in the service's Hugging Face cache, publish a monitor that was fitted with it, or give "
        return cls(problem + advice + option("encoder", "none"))


def cached_folder(name: str, kind: str) -> Path | None:
    """Return a model's folder in the Hugging Face cache, if it has the files that a column of this kind needs.

    A download that was interrupted, or a program that loaded only the weights, leaves some of them out.
    """
    from huggingface_hub import try_to_load_from_cache

    try:
        config = try_to_load_from_cache(name, "config.json")
    except (OSError, ValueError):  # No model can have this name.
        return None
    if not isinstance(config, str):
        return None
    folder = Path(config).parent
    has_inputs = any((folder / file).is_file() for file in _INPUT_FILES[kind])
    return folder if has_inputs and (folder / "model.safetensors").is_file() else None
