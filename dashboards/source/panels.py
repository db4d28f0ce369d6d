"""The three kinds of panel, and how a dashboard is made of them.

A panel that some healthy fleets leave without data says why in `empty`. The tests demand data of
all others on a network like the public one.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from grafana_foundation_sdk.builders import common, dashboard, prometheus, stat, table, timeseries
from grafana_foundation_sdk.models import common as options
from grafana_foundation_sdk.models import dashboard as model
from grafana_foundation_sdk.models.prometheus import PromQueryFormat

from .queries import fill

SOURCE = model.DataSourceRef(type_val="prometheus", uid="${datasource}")

# A colour, and the value from which it holds.
Colours = Sequence[tuple[str, float | None]]
NEUTRAL: Colours = (("text", None),)

# Words, and their colour, for each value that a column can have.
Words = Mapping[str, tuple[str, str]]


def zero_is_good(otherwise: str) -> Colours:
    return [("green", None), (otherwise, 1)]


def target(query: str, scope: str, ref: str = "A") -> prometheus.Dataquery:
    return prometheus.Dataquery().datasource(SOURCE).ref_id(ref).expr(fill(query, scope))


def thresholds(colours: Colours) -> dashboard.ThresholdsConfig:
    steps = [model.Threshold(color=colour, value=value) for colour, value in colours]
    return dashboard.ThresholdsConfig().mode(model.ThresholdsMode.ABSOLUTE).steps(steps)


@dataclass(frozen=True)
class Stat:
    title: str
    description: str
    query: str
    unit: str = "none"
    colours: Colours = NEUTRAL
    # Shows this label of the result in place of its value.
    label: str = ""
    width: int = 4
    height: int = 4

    def build(self, scope: str) -> stat.Panel:
        query = target(self.query, scope).instant()
        panel = stat.Panel().unit(self.unit).thresholds(thresholds(self.colours))
        if self.label:
            query.legend_format("{{" + self.label + "}}")
            panel.text_mode(options.BigValueTextMode.NAME)
        panel.reduce_options(common.ReduceDataOptions().calcs(["lastNotNull"]))
        return panel.graph_mode(options.BigValueGraphMode.NONE).with_target(query)


@dataclass(frozen=True)
class Graph:
    title: str
    description: str
    # Each query under its legend.
    queries: Mapping[str, str]
    unit: str = "short"
    empty: str = ""
    width: int = 12
    height: int = 8

    def build(self, scope: str) -> timeseries.Panel:
        panel = timeseries.Panel().unit(self.unit).axis_soft_min(0).fill_opacity(10)
        panel.legend(common.VizLegendOptions().show_legend(True))
        tooltip = common.VizTooltipOptions().mode(options.TooltipDisplayMode.MULTI)
        panel.tooltip(tooltip.sort(options.SortOrder.DESCENDING))
        for ref, (legend, text) in zip("ABCDEFGH", self.queries.items(), strict=False):
            query = target(text, scope, ref).legend_format(legend)
            # A node's counters move once a minute. This makes a rate span eight.
            panel.with_target(query.interval("2m") if "$__rate_interval" in text else query)
        return panel.no_value(self.empty) if self.empty else panel


@dataclass(frozen=True)
class Table:
    title: str
    description: str
    query: str
    # The heading of each label to show, in order. `Value` is the result's value.
    columns: Mapping[str, str]
    unit: str = "none"
    words: Words = field(default_factory=dict)
    empty: str = ""
    width: int = 12
    height: int = 8

    def build(self, scope: str) -> table.Panel:
        query = target(self.query, scope).instant().format(PromQueryFormat.TABLE)
        panel = table.Panel().unit(self.unit).thresholds(thresholds(NEUTRAL)).with_target(query)
        keep = {"include": {"names": list(self.columns)}}
        arrange = {
            "indexByName": {label: index for index, label in enumerate(self.columns)},
            "renameByName": dict(self.columns),
        }
        for name, settings in [("filterFieldsByName", keep), ("organize", arrange)]:
            panel.with_transformation(model.DataTransformerConfig(id_val=name, options=settings))

        results = {
            value: model.ValueMappingResult(text=text, color=colour)
            for value, (text, colour) in self.words.items()
        }
        panel.mappings([model.ValueMap(options=results)])
        panel.cell_options(options.TableColorTextCellOptions())
        for label, (board, variable) in {
            "node": ("relay", "node"),
            "instance": ("hosts", "host"),
        }.items():
            if label in self.columns:
                url = f"/d/tunic-{board}?${{datasource:queryparam}}&${{__url_time_range}}"
                url += f"&var-{variable}=${{__value.raw:percentencode}}"
                link = model.DynamicConfigValue("links", [{"title": "Open", "url": url}])
                panel.override_by_name(self.columns[label], [link])
        return panel.no_value(self.empty) if self.empty else panel


Panel = Stat | Graph | Table


@dataclass(frozen=True)
class Board:
    name: str
    title: str
    rows: Mapping[str, Sequence[Panel]]
    # If not, it is for any number of hosts.
    is_for_one_node: bool = False

    def build(self) -> model.Dashboard:
        board = dashboard.Dashboard(self.title).uid(f"tunic-{self.name}").tags(["tunic"])
        board.refresh("1m").time("now-24h", "now").timezone("utc").readonly()
        board.tooltip(model.DashboardCursorSync.CROSSHAIR)
        others = dashboard.DashboardLink("Tunic").type(model.DashboardLinkType.DASHBOARDS)
        board.link(others.tags(["tunic"]).keep_time(True).include_vars(True))
        board.with_variable(
            dashboard.DatasourceVariable("datasource").label("Prometheus").type("prometheus")
        )

        if self.is_for_one_node:
            scope, values = 'node="$node"', "label_values(tunic_node_up{@scope}, node)"
            choice = dashboard.QueryVariable("node").label("Node")
        else:
            scope, values = 'instance=~"$host"', "label_values(up{@scope}, instance)"
            choice = dashboard.QueryVariable("host").label("Host")
            choice.multi(True).include_all(True).all_value(".*")
        choice.datasource(SOURCE).query(fill(values)).sort(model.VariableSort.ALPHABETICAL_ASC)
        board.with_variable(choice.refresh(model.VariableRefresh.ON_TIME_RANGE_CHANGED))

        for title, panels in self.rows.items():
            board.with_row(dashboard.Row(title))
            for panel in panels:
                built = panel.build(scope).title(panel.title).description(panel.description)
                board.with_panel(built.datasource(SOURCE).span(panel.width).height(panel.height))
        result = board.build()
        for number, made in enumerate(result.panels or [], start=1):
            made.id_val = number
        # The SDK gives every variable these, and the schema does not know them.
        for variable in result.templating.list_val or []:
            variable.auto = variable.auto_min = variable.auto_count = None
        return result
