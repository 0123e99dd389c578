"""Open what `--models` names, which is a folder or the URL of a bucket."""

from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from latentwatch.core.errors import BadInput
from latentwatch.service.registry.file_cache import FileCache
from latentwatch.service.registry.folder_repository import FolderRepository
from latentwatch.service.registry.repository import CURRENT, DISPLACED, ModelRepository

if TYPE_CHECKING:
    from latentwatch.service.registry.bucket_repository import BucketRepository

_SCHEMES = "s3://", "gs://", "az://"


def is_url(location: str | Path) -> bool:
    """Return whether a location is a URL, and not a folder."""
    return "://" in str(location)


def open_repository(models: str | Path) -> ModelRepository:
    """Return the repository in a folder or a bucket. Nothing is read yet."""
    return _open_bucket(str(models).rstrip("/")) if is_url(models) else FolderRepository(Path(models))


def reference_folder(location: str | Path) -> Path:
    """Return a local folder with the reference at MODELS/NAME, MODELS/NAME/displaced or MODELS/.removed/NAME."""
    if not is_url(location):
        return Path(location)
    url = str(location).rstrip("/")
    slot = DISPLACED if url.endswith(f"/{DISPLACED}") else CURRENT
    models, _, name = url.removesuffix(f"/{DISPLACED}").rpartition("/")
    if not is_url(models):
        raise BadInput("the URL of a reference ends with its monitor's name, as in s3://BUCKET/models/NAME")
    return _open_bucket(models.removesuffix("/.removed")).slot_path(name, slot, removed=models.endswith("/.removed"))


@cache  # The monitors of a process share its connections and its copy of the catalog.
def _open_bucket(url: str) -> "BucketRepository":
    from latentwatch.service.registry.bucket_repository import BucketRepository  # A folder needs no obstore.

    # These messages do not quote the URL, because it may hold a secret.
    if not url.startswith(_SCHEMES):
        raise BadInput(
            "the models must be in a folder, or at s3://BUCKET/PREFIX, gs://BUCKET/PREFIX or az://CONTAINER/PREFIX"
        )
    if set(url) & set("@?#"):
        raise BadInput("the URL of the models may not contain @, ? or #; give the credentials in environment variables")
    return BucketRepository(url, FileCache.from_environment())
