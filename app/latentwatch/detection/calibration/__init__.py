"""Find what healthy windows look like, so that statistics become p-values.

Unless a source is given, a constant in this package was chosen by hand. It trades the time of a fit, or power, against
the accuracy of the p-values. docs/benchmarks.md has the false-alarm rates that were measured with these values.
"""
