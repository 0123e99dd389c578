"""Build the queries and the kinds of panel that the dashboards share.

All replicas report the same shared series, so the queries combine them with max.
"""

from grafana_foundation_sdk.builders import (
    common,
    dashboard,
    prometheus,
    stat,
    statetimeline,
    table,
    timeseries,
)
from grafana_foundation_sdk.models import common as kinds
from grafana_foundation_sdk.models import dashboard as model
from grafana_foundation_sdk.models.prometheus import PromQueryFormat

SOURCE = model.DataSourceRef(type_val="prometheus", uid="${source}")
# A state's number is its place here, so that the largest is the most urgent.
STATES = {"ok": "green", "learning": "blue", "waiting": "gray", "stale": "orange", "degraded": "orange", "alarm": "red"}


def shared(metric, selector="", by="monitor"):
    """Return the query for a metric that all replicas report alike."""
    return f"max by ({by}) (latentwatch_{metric}{{{selector}}})"


def rate(metric, selector="", by="monitor"):
    """Return the query for the rate of a shared counter."""
    return f"max by ({by}) (rate(latentwatch_{metric}_total{{{selector}}}[$__rate_interval]))"


def state(selector=""):
    """Return the query for each monitor's state, as its position in `STATES`."""
    selectors = (", ".join(filter(None, [f'state="{name}"', selector])) for name in STATES)
    terms = (f"(latentwatch_state{{{one}}} == 1) * {number}" for number, one in enumerate(selectors))
    return f"max by (monitor) ({' or '.join(terms)})"


def while_fresh(expression):
    """Leave stale monitors out of a query, because their last score is out of date."""
    return f"{expression} unless on (monitor) latentwatch_stale == 1"


def value_names(values):
    """Return a mapping for a panel. `values` has the name and the colour of each value."""
    names = {
        str(value): model.ValueMappingResult(text=name, color=colour, index=index)
        for index, (value, (name, colour)) in enumerate(values.items())
    }
    return [model.ValueMap(options=names)]


def state_names():
    """Return the mapping from a state's number to its name and colour."""
    return value_names(dict(enumerate(STATES.items())))


def of_severity(severity, selector=""):
    """Return the selector for one severity."""
    return ", ".join(filter(None, [f'severity="{severity}"', selector]))


def colours(base, above=None):
    """Return thresholds with one colour for zero and, optionally, another for larger counts."""
    steps = [model.Threshold(color=base), *([model.Threshold(value=0.5, color=above)] if above else [])]
    return dashboard.ThresholdsConfig().mode(model.ThresholdsMode.ABSOLUTE).steps(steps)


def panel(kind, title, queries, *, width, height=8, now=False):
    """Return a panel. `queries` maps each legend to its expression."""
    built = kind.Panel().title(title).datasource(SOURCE).span(width).height(height).no_value("no data")
    for letter, (legend, expression) in zip("ABCDEFGH", queries.items(), strict=False):
        query = prometheus.Dataquery().ref_id(letter).expr(expression).legend_format(legend).datasource(SOURCE)
        if kind is table:
            query.format(PromQueryFormat.TABLE)
        built.with_target(query.instant() if now else query.range())
    return built


def number(title, expression, *, unit="short", bad=None, legend=""):
    """Return a panel with one number. It is never green, because an absent series would be green too."""
    return (
        panel(stat, title, {legend or title: expression}, width=4, height=4, now=True)
        .unit(unit)
        .thresholds(colours("text", bad))
        .graph_mode(kinds.BigValueGraphMode.NONE)
        .reduce_options(common.ReduceDataOptions().calcs(["last"]))
    )


def graph(title, queries, *, unit="short", width=8):
    """Return a panel with time series."""
    legend = common.VizLegendOptions().show_legend(True).placement(kinds.LegendPlacement.BOTTOM)
    return panel(timeseries, title, queries, width=width).unit(unit).min(0).fill_opacity(8).legend(legend)


def timeline(title, expression, *, height, legend="{{monitor}}", names=None):
    """Return a panel that shows states over time."""
    return (
        panel(statetimeline, title, {legend: expression}, width=24, height=height)
        .mappings(names or state_names())
        .color_scheme(dashboard.FieldColor().mode(model.FieldColorModeId.FIXED).fixed_color("gray"))
        .merge_values(True)
        .per_page(20)
    )


def setting(name, value):
    """Return one property of a field override."""
    return model.DynamicConfigValue(id_val=name, value=value)


def fixed_colour(name):
    """Return the property that gives a series one colour."""
    return setting("color", {"mode": "fixed", "fixedColor": name})


def dashed(colour):
    """Return the properties of a line that other series are read against."""
    style = setting("custom.lineStyle", {"fill": "dash", "dash": [8, 8]})
    return [style, setting("custom.fillOpacity", 0), fixed_colour(colour)]


def variable(name, query):
    """Return a menu whose choices are the values of the label `name` in a query."""
    return (
        dashboard.QueryVariable(name)
        .label(name.capitalize())
        .datasource(SOURCE)
        .query(f"label_values({query}, {name})")
        .refresh(model.VariableRefresh.ON_TIME_RANGE_CHANGED)
        .sort(model.VariableSort.ALPHABETICAL_ASC)
    )


def board(name, title, panels):
    """Return a dashboard with these panels."""
    source = dashboard.DatasourceVariable("source").label("Data source").type("prometheus")
    siblings = dashboard.DashboardLink("latentwatch").type(model.DashboardLinkType.DASHBOARDS).tags(["latentwatch"])
    built = dashboard.Dashboard(title).uid(f"latentwatch-{name}").tags(["latentwatch"]).with_variable(source)
    built.link(siblings.keep_time(True)).refresh("30s").time("now-6h", "now").tooltip(
        model.DashboardCursorSync.CROSSHAIR
    )
    for identifier, one in enumerate(panels, 1):
        built.with_panel(one.id(identifier))
    return built
