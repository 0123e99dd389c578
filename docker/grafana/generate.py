"""Write the dashboards: python docker/grafana/generate.py [FOLDER]."""

import json
import sys
from pathlib import Path

from grafana_foundation_sdk.builders import (
    common,
    dashboard,
    heatmap,
    table,
    timeseries,
)
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.models import common as kinds
from grafana_foundation_sdk.models import dashboard as model
from grafana_foundation_sdk.models.heatmap import HeatmapColorMode
from parts import (
    SOURCE,
    board,
    dashed,
    fixed_colour,
    graph,
    number,
    of_severity,
    panel,
    rate,
    setting,
    shared,
    state,
    state_names,
    timeline,
    value_names,
    variable,
    while_fresh,
)

ONE = 'monitor="$monitor"'
SEVERITIES = {"critical": "red", "warning": "yellow"}
INCIDENT = "monitor, incident, severity, summary"  # These labels describe one open incident.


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


def quality_panels():
    """Return the panels of the model's quality. They have data only if the reference was fitted with labels."""

    def of_source(name, source):
        return shared(name, f'{ONE}, metric="$metric", source="{source}"')

    shades, nothing = {"estimated": "blue", "measured": "orange"}, "no labelled reference, or no data"
    queries = {"reference": of_source("quality", "reference")}
    for source in shades:
        queries[source] = of_source("quality", source)
        queries |= {f"{source} {end}": of_source(f"quality_{end}", source) for end in ("low", "high")}
    values = (
        panel(timeseries, "Model quality: $metric", queries, width=12)
        .description(
            "The bands are 90% intervals. The estimate needs no labels. The measurement is as late as they are."
        )
        .legend(common.VizLegendOptions().show_legend(True).placement(kinds.LegendPlacement.BOTTOM))
        .override_by_name("reference", dashed("text"))
    )
    for source, shade in shades.items():
        hidden = setting("custom.hideFrom", {"legend": True, "tooltip": False, "viz": False})
        edge = [fixed_colour(shade), setting("custom.lineWidth", 0), setting("custom.showPoints", "never"), hidden]
        band = [setting("custom.fillBelowTo", f"{source} low"), setting("custom.fillOpacity", 15)]
        values.override_by_name(source, [fixed_colour(shade)])
        values.override_by_name(f"{source} low", edge).override_by_name(f"{source} high", [*edge, *band])
    counts = {"{{outcome}}": shared("labels_total", ONE, by="outcome")}
    counts |= {name: shared(f"{name}_labels", ONE) for name in ("unmatched", "queued")}
    known = value_names({0: ("estimated", "blue"), 1: ("cannot know: the traffic is unlike the reference", "gray")})
    panels = [
        values,
        graph("Labels so far", counts, width=12),
        timeline("Can the quality be estimated?", shared("quality_unknown", ONE), height=4, names=known),
    ]
    return [one.no_value(nothing) for one in panels]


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
        .override_by_name("threshold", dashed("red")),
        incident_timeline(),
        timeline("State over time", state(ONE), height=4),
        panel(heatmap, "Change in each column", {"{{feature}}": features}, width=24, height=10)
        .description("The change is in standard deviations. A value of about 4 or more is unusual for healthy traffic.")
        .calculate(False)
        .color(shades)
        .cell_gap(1)
        .max_data_points(120)
        .y_axis(heatmap.YAxisConfig().axis_placement(kinds.AxisPlacement.LEFT)),
        *quality_panels(),
        graph("Rows per second", {"rows": rate("rows", ONE)}, width=6),
        graph("Requests", requests, unit="reqps", width=6),
        graph("Lag: windows waiting", {"windows": shared("backlog_windows", ONE)}, width=6),
        graph("Lag: age of the latest verdict", {"age": age}, unit="s", width=6),
    ]
    built = board("monitor", "latentwatch: monitor", panels).with_variable(variable("monitor", "latentwatch_state"))
    built.with_variable(variable("metric", f"latentwatch_quality{{{ONE}}}"))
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
