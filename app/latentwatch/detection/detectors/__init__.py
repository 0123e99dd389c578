"""Hold the statistics that detectors are made of. Each statistic looks for one kind of change.

A *statistic* gives one or more *groups*, and a group has one or more *components*, such as one for each column. For
each window, a component has an *effect size* (see `rank_scores`). A *detector* is a choice of statistics, and an
*ensemble* holds those statistics once they are fitted.

Unless a source is given, a constant in this package was chosen by hand. It shifts power between kinds of change. It
does not set the false-alarm rate, because the null is calibrated with the same constants.
"""
