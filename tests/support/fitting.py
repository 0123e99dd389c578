"""Read a reference's rows as `fit` does, without fitting anything."""

from latentwatch.data.readers.options import ReadOptions
from latentwatch.detection.fitting import dataset
from latentwatch.fit_options import FitOptions


def read_reference(rows, **keywords):
    """Return the schema, the batch and the order of the rows. The keywords are those of `latentwatch.fit`."""
    options = FitOptions(**{name: keywords.pop(name) for name in FitOptions.__struct_fields__ if name in keywords})
    return dataset.read_reference(rows, options, ReadOptions(**keywords, warns=False))
