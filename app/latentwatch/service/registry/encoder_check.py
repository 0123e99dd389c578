"""Check that the service has the encoders that a monitor will need, before it collects any rows."""

from collections.abc import Iterator
from importlib.util import find_spec

from latentwatch.data.encoder_cache import DEFAULT_ENCODERS, MissingEncoder, cached_folder
from latentwatch.data.schema.names import normalize_name
from latentwatch.fit_options import ALL_COLUMNS, FitOptions
from latentwatch.service.registry.repository import ModelRepository


def require_encoders(repository: ModelRepository, options: FitOptions) -> None:
    """Raise `MissingEncoder` if a fit with these options would lack an encoder, whatever its rows are."""
    if not (needs := list(_needs(options))):
        return
    if not find_spec("transformers"):
        raise MissingEncoder.of_packages()
    schemas = [folder.manifest.schema for folder in repository.scan().values() if folder.manifest]
    published = {(one.encoder.name, one.kind) for schema in schemas for one in schema.contents if one.encoder}
    for choices in needs:
        if not any(choice in published or cached_folder(*choice) for choice in choices):
            raise MissingEncoder.in_service(list(dict.fromkeys(name for name, _ in choices)))


def _needs(options: FitOptions) -> Iterator[list[tuple[str, str]]]:
    """Yield, for each encoded column, the name and kind of each encoder that its rows may lead the fit to choose."""
    asked = options.encoders
    default = asked.pop(ALL_COLUMNS, None)
    named = {normalize_name(column): name for column, name in asked.items()}
    typed = {normalize_name(column): kind for column, kind in options.types.items() if kind in DEFAULT_ENCODERS}
    # If no column is named, `encoder` is for rows that are each one text or one photo.
    for column in list(typed | named) or ([ALL_COLUMNS] if default else []):
        if (name := named.get(column) or default or "auto") != "none":
            kinds = [typed[column]] if column in typed else list(DEFAULT_ENCODERS)
            yield [(one, kind) for kind in kinds for one in (DEFAULT_ENCODERS[kind] if name == "auto" else [name])]
