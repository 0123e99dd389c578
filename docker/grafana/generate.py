"""Write the dashboards: python docker/grafana/generate.py [FOLDER].

All replicas report the same shared series, so the queries combine them with max.
"""

import json
import sys
from pathlib import Path

from grafana_foundation_sdk.builders import (
    common,
    dashboard,
    heatmap,
    prometheus,
    stat,
    statetimeline,
    table,
    timeseries,
)
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.models import common as kinds
from grafana_foundation_sdk.models import dashboard as model
from grafana_foundation_sdk.models.heatmap import HeatmapColorMode
from grafana_foundation_sdk.models.prometheus import PromQueryFormat

SOURCE = model.DataSourceRef(type_val="prometheus", uid="${source}")
ONE = 'monitor="$monitor"'
# A state's number is its place here, so that the largest is the most urgent.
STATES = {"ok": "green", "learning": "blue", "waiting": "gray", "stale": "orange", "degraded": "orange", "alarm": "red"}
SEVERITIES = {"critical": "red", "warning": "yellow"}
INCIDENT = "monitor, incident, severity, summary"  # These labels describe one open incident.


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


def monitor_table():
    """Return the table that lists all monitors."""
    columns = {
        "State": state(),
        **{name.capitalize(): shared("open_incidents", of_severity(name)) for name in SEVERITIES},
        "Score": while_fresh(shared("drift_score")),
        "Progress to an incident": shared("alarm_pressure_ratio"),
        "Rows/s": rate("rows"),
        "Backlog": shared("backlog_windows"),
    }
    names = {f"Value #{letter}": name for letter, name in zip("ABCDEFG", columns, strict=True)}
    link = {"title": "Open", "url": "/d/latentwatch-monitor?var-monitor=${__value.raw}&${source:queryparam}"}
    layout = {"excludeByName": {"Time": True}, "renameByName": names | {"monitor": "Monitor"}}
    return (
        panel(table, "Monitors", columns, width=24, height=9, now=True)
        .with_transformation(model.DataTransformerConfig(id_val="merge", options={}))
        .with_transformation(model.DataTransformerConfig(id_val="organize", options=layout))
        .sort_by([common.TableSortByFieldState().display_name("State").desc(True)])
        .override_by_name("Monitor", [setting("links", [link])])
        .override_by_name(
            "State", [setting("mappings", state_names()), setting("custom.cellOptions", {"type": "color-text"})]
        )
        .override_by_name("Score", [setting("decimals", 1)])
        .override_by_name("Progress to an incident", [setting("unit", "percentunit"), setting("decimals", 0)])
    )


def incident_table(selector=""):
    """Return the table with one row for each open incident, the critical ones first."""

    def beside_labels(metric):
        value = shared(metric, selector, by="monitor, incident")
        return f"{shared('incident_info', selector, by=INCIDENT)} * on (monitor, incident) group_left () {value}"

    columns = {
        "Open for": f"time() - {beside_labels('incident_opened_timestamp_seconds')}",
        "Silenced": beside_labels("incident_silenced"),
    }
    names = {"severity": "Severity", "summary": "Change", "monitor": "Monitor", "Value #A": "Open for"}
    names |= {"Value #B": "Silenced", "incident": "Incident"}
    order = {name: index for index, name in enumerate(names)}
    layout = {"excludeByName": {"Time": True}, "renameByName": names, "indexByName": order}
    severities = value_names({name: (name, colour) for name, colour in SEVERITIES.items()})
    return (
        panel(table, "Open incidents", columns, width=24, height=7, now=True)
        .no_value("no open incident, or no data")
        .with_transformation(model.DataTransformerConfig(id_val="merge", options={}))
        .with_transformation(model.DataTransformerConfig(id_val="organize", options=layout))
        .sort_by([common.TableSortByFieldState().display_name("Severity").desc(False)])
        .override_by_name(
            "Severity", [setting("mappings", severities), setting("custom.cellOptions", {"type": "color-text"})]
        )
        .override_by_name("Change", [setting("custom.minWidth", 400)])
        .override_by_name("Open for", [setting("unit", "s")])
        .override_by_name("Silenced", [setting("mappings", value_names({0: ("no", "text"), 1: ("yes", "blue")}))])
    )


def incident_timeline():
    """Return the panel with one line for each incident of a monitor, in the colour of its severity."""
    terms = (
        f"{shared('incident_info', of_severity(name, ONE), by=INCIDENT)} * {number}"
        for number, name in enumerate(SEVERITIES)
    )
    names = value_names(dict(enumerate(SEVERITIES.items())))
    return timeline("Incidents", " or ".join(terms), height=7, legend="{{summary}}", names=names)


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


def fleet():
    """Return the dashboard of all monitors."""

    def count(states):
        return f"sum({shared('state', f'state=~{json.dumps(states)}')})"

    refusals = {"{{monitor}}": f"topk(10, {rate('rejected_requests')})"} | {
        name: f"sum(rate(latentwatch_{name}_requests_total[$__rate_interval]))"
        for name in ("unauthorized", "unavailable")
    }
    deliveries = f"sum by (receiver, outcome) ({rate('deliveries', by='monitor, receiver, outcome')}) * 60"
    panels = [
        number("Critical incidents", f"sum({shared('open_incidents', of_severity('critical'))})", bad="red"),
        number("Warnings", f"sum({shared('open_incidents', of_severity('warning'))})", bad="yellow"),
        number("In alarm", count("alarm"), bad="red"),
        number("Not judging reliably", count("stale|degraded|waiting"), bad="orange"),
        number("Healthy", count("ok")),
        number("Rows per second", f"sum({rate('rows')})"),
        number(
            "Undelivered messages",
            f"sum({shared('outbox_events', by='monitor, receiver')}) or 0 * max(latentwatch_alarm)",
        ),
        number("Replicas without Redis", "sum(1 - latentwatch_redis_up)", bad="red"),
        incident_table(),
        monitor_table(),
        timeline("States", state(), height=8),
        graph("Highest scores", {"{{monitor}}": f"topk(10, {while_fresh(shared('drift_score'))})"}, width=12),
        graph("Rows per second", {"{{monitor}}": f"topk(10, {rate('rows')})"}, width=12),
        graph("Windows waiting for a scorer", {"{{monitor}}": f"topk(10, {shared('backlog_windows')})"}),
        graph("Refused requests", refusals, unit="reqps"),
        graph("Deliveries per minute", {"{{receiver}}: {{outcome}}": deliveries}).no_value("no receivers, or no data"),
    ]
    for one in panels[:8]:  # The numbers fill one row.
        one.span(3)
    return board("fleet", "latentwatch: fleet", panels)


def monitor():
    """Return the dashboard of one monitor."""
    age = f"time() - {shared('last_window_timestamp_seconds', ONE)}"
    scores = {"score": while_fresh(shared("drift_score", ONE)), "threshold": shared("drift_threshold", ONE)}
    dashed = [setting("custom.lineStyle", {"fill": "dash", "dash": [8, 8]}), setting("custom.fillOpacity", 0)]
    features = f"max by (feature) ({while_fresh(f'latentwatch_feature_drift_score{{{ONE}}}')})"
    shades = heatmap.HeatmapColorOptions().mode(HeatmapColorMode.SCHEME).scheme("Oranges").steps(32).min(0).max(12)
    requests = {"accepted": rate("requests", ONE), "refused": rate("rejected_requests", ONE)}
    panels = [
        number("State", state(ONE)).mappings(state_names()),
        number("Score", scores["score"]).decimals(1),
        number("Progress to an incident", shared("alarm_pressure_ratio", ONE), unit="percentunit"),
        number("Incidents opened", f"round(max(increase(latentwatch_incidents_total{{{ONE}}}[$__range])))"),
        number("Age of the latest window", age, unit="s"),
        number("Reference", shared("reference_info", ONE, by="version"), legend="{{version}}").text_mode(
            kinds.BigValueTextMode.NAME
        ),
        incident_table(ONE),
        graph("Score against its threshold", scores, width=24)
        .scale_distribution(
            common.ScaleDistributionConfig().type(kinds.ScaleDistribution.SYMLOG).log(2).linear_threshold(4)
        )
        .override_by_name("threshold", dashed),
        incident_timeline(),
        timeline("State over time", state(ONE), height=4),
        panel(heatmap, "Change in each column", {"{{feature}}": features}, width=24, height=10)
        .description("The change is in standard deviations. A value of about 4 or more is unusual for healthy traffic.")
        .calculate(False)
        .color(shades)
        .cell_gap(1)
        .max_data_points(120)
        .y_axis(heatmap.YAxisConfig().axis_placement(kinds.AxisPlacement.LEFT)),
        graph("Rows per second", {"rows": rate("rows", ONE)}, width=6),
        graph("Requests", requests, unit="reqps", width=6),
        graph("Lag: windows waiting", {"windows": shared("backlog_windows", ONE)}, width=6),
        graph("Lag: age of the latest verdict", {"age": age}, unit="s", width=6),
    ]
    names = (
        dashboard.QueryVariable("monitor")
        .label("Monitor")
        .datasource(SOURCE)
        .query("label_values(latentwatch_state, monitor)")
        .refresh(model.VariableRefresh.ON_TIME_RANGE_CHANGED)
        .sort(model.VariableSort.ALPHABETICAL_ASC)
    )
    built = board("monitor", "latentwatch: monitor", panels).with_variable(names)
    for severity, colour in SEVERITIES.items():
        marks = dashboard.AnnotationQuery().name(severity.capitalize()).datasource(SOURCE).enable(True)
        built.annotation(marks.icon_color(colour).expr(f"{shared('open_incidents', of_severity(severity, ONE))} > 0"))
    return built


if __name__ == "__main__":
    folder = Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).parent / "dashboards"
    for make in fleet, monitor:
        (folder / f"{make.__name__}.json").write_text(
            JSONEncoder(sort_keys=True, indent=1).encode(make().build()) + "\n"
        )
