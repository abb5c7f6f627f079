"""Writes the dashboards: `python deploy/grafana/generate.py [FOLDER]`. Planning is purple, and execution red."""

import sys
from pathlib import Path

from grafana_foundation_sdk.builders import common as parts
from grafana_foundation_sdk.builders import dashboard, prometheus, stat, timeseries
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.models import common
from grafana_foundation_sdk.models.dashboard import (
    DashboardCursorSync,
    DashboardLinkType,
    DataSourceRef,
    DynamicConfigValue,
    Threshold,
    ThresholdsMode,
)

SOURCE = DataSourceRef(type_val="prometheus", uid="${source}")
PLANNING, EXECUTION = "purple", "red"


def rate(metric: str, by: str = "") -> str:
    summed = f"sum by ({by}) " if by else "sum"
    return f"{summed}(rate(planray_{metric}[$__rate_interval]))"


def total(metric: str) -> str:
    return f"sum(increase(planray_{metric}[$__range]))"


def quantile(share: float, histogram: str, by: str = "") -> str:
    return f"histogram_quantile({share}, {rate(f'{histogram}_bucket', f'le, {by}' if by else 'le')})"


def spread(histogram: str) -> dict[str, str]:
    return {"median": quantile(0.5, histogram), "95th percentile": quantile(0.95, histogram)}


def shared(gauge: str, by: str = "") -> str:
    """A gauge that comes from the journal. Every server reports the same, so they are not added up."""
    summed = f"sum by ({by}) " if by else "sum"
    return f"{summed}(max without (instance, pod) (planray_{gauge}))"


def by_pool(gauge: str) -> str:
    return f"sum by (specialist) (planray_{gauge})"


def figure(title: str, query: str, unit: str = "short", alarm: str | None = None, at: float = 0.5) -> stat.Panel:
    """One number, which takes the colour `alarm` from `at` up."""
    steps = [Threshold(value=None, color="text"), *([Threshold(value=at, color=alarm)] if alarm else [])]
    return (
        stat.Panel()
        .title(title)
        .datasource(SOURCE)
        .with_target(prometheus.Dataquery().ref_id("A").expr(query).instant())
        .unit(unit)
        .decimals(2 if unit == "currencyUSD" else 0)
        .graph_mode(common.BigValueGraphMode.NONE)
        .thresholds(dashboard.ThresholdsConfig().mode(ThresholdsMode.ABSOLUTE).steps(steps))
        .span(4)
        .height(4)
    )


def graph(title: str, unit: str, queries: dict[str, str]) -> timeseries.Panel:
    """`queries` are by legend."""
    panel = timeseries.Panel().title(title).datasource(SOURCE).unit(unit).min(0).fill_opacity(10).span(8).height(8)
    panel.legend(parts.VizLegendOptions().show_legend(True))
    for name, (legend, query) in zip("ABCD", queries.items(), strict=False):
        panel.with_target(prometheus.Dataquery().ref_id(name).expr(query).legend_format(legend).range())
    if any(legend.endswith("in {{phase}}") for legend in queries):
        for phase, colour in (("planning", PLANNING), ("execution", EXECUTION)):
            fixed = DynamicConfigValue(id_val="color", value={"mode": "fixed", "fixedColor": colour})
            panel.override_by_regexp(f"/.* in {phase}/", [fixed])
    return panel


def board(name: str, title: str, panels: list[stat.Panel | timeseries.Panel]) -> dashboard.Dashboard:
    others = dashboard.DashboardLink("Planray").type(DashboardLinkType.DASHBOARDS).tags(["planray"]).keep_time(True)
    built = (
        dashboard.Dashboard(f"Planray: {title}")
        .uid(f"planray-{name}")
        .tags(["planray"])
        .refresh("15s")
        .time("now-1h", "now")
        .tooltip(DashboardCursorSync.CROSSHAIR)
        .with_variable(dashboard.DatasourceVariable("source").label("Data source").type("prometheus"))
        .link(others)
    )
    for number, panel in enumerate(panels, 1):
        built.with_panel(panel.id(number))
    return built


def overview() -> list[stat.Panel | timeseries.Panel]:
    ended = {
        "{{status}}": rate('runs_ended_total{phase="none"}', "status"),
        "{{status}} in {{phase}}": rate('runs_ended_total{phase!="none"}', "status, phase"),
    }
    people = '{kind=~"approval|plan_review|question|outcome_unknown"}'
    failed = 'runs_ended_total{status=~"failed|partial", phase="%s"}'
    return [
        figure("Runs under way", shared('runs{status=~"planning|running"}')),
        figure("Runs that failed in planning", total(failed % "planning"), alarm=PLANNING),
        figure("Runs that failed in execution", total(failed % "execution"), alarm=EXECUTION),
        figure("Unknown outcomes", shared("unknown_outcomes"), alarm=EXECUTION),
        figure("Oldest wait for a person", f"max(planray_oldest_wait_age_seconds{people})", "s", "orange", 3600),
        figure("Actor restarts", total("actor_restarts_total"), alarm="orange"),
        graph(
            "Unfinished runs",
            "short",
            {"{{status}}": shared('runs{status!~"succeeded|partial|failed|cancelled"}', "status")},
        ),
        graph("Runs that ended", "ops", ended),
        graph("Run time", "s", spread("run_duration_seconds")),
        graph("Steps of unfinished runs", "short", {"{{state}}": shared("run_steps", "state")}),
        graph("Steps that finished", "ops", {"{{status}}": rate("steps_total", "status")}),
        graph(
            "Failed steps",
            "ops",
            {"{{tool}} in {{phase}}": rate('steps_total{status="failed"}', "tool, phase") + " > 0"},
        ),
        graph("Waits", "short", {"{{kind}}": shared("waits", "kind")}),
        graph("Time to a decision, median", "s", {"{{kind}}": quantile(0.5, "wait_duration_seconds", "kind")}),
        graph(
            "Effects of writes",
            "ops",
            {"{{effect}}": rate("effects_total", "effect"), "not undone": rate("compensations_skipped_total")},
        ),
    ]


def planning() -> list[stat.Panel | timeseries.Panel]:
    model = "{{model}} as {{role}}"
    return [
        figure("Plans committed", total('plannings_total{outcome="committed"}')),
        figure("Replans", total("replans_total")),
        figure("Proposals rejected", total("plans_rejected_total"), alarm=PLANNING),
        figure("Planning failures", total('plannings_total{outcome="failed"}'), alarm=PLANNING),
        figure("Tokens", total("model_tokens_total")),
        figure("Cost", total("model_cost_dollars_total"), "currencyUSD"),
        graph(
            "Rounds of planning",
            "ops",
            {"{{outcome}}": rate("plannings_total", "outcome"), "rejected proposals": rate("plans_rejected_total")},
        ),
        graph("Replans by trigger", "ops", {"{{trigger}}": rate("replans_total", "trigger") + " > 0"}),
        graph("Planning time", "s", spread("planning_duration_seconds")),
        graph("Cost an hour", "currencyUSD", {model: "3600 * " + rate("model_cost_dollars_total", "model, role")}),
        graph(
            "Tokens a second",
            "short",
            {
                model + ", {{type}}": rate("model_tokens_total", "model, role, type"),
                model + ", of which cached": rate("model_cached_tokens_total", "model, role"),
            },
        ),
        graph("Model calls", "ops", {"{{model}}: {{outcome}}": rate("model_calls_total", "model, outcome")}),
        graph(
            "Model time, 95th percentile", "s", {model: quantile(0.95, "model_call_duration_seconds", "model, role")}
        ),
    ]


def executors() -> list[stat.Panel | timeseries.Panel]:
    pool, tool = "{{specialist}}", "{{tool}}"
    sizes = {
        pool: by_pool("executors"),
        f"{pool} starting": by_pool("executors_starting"),
        f"{pool} draining": by_pool("executors_draining"),
    }
    use = f"{by_pool('attempts_running')} / ({by_pool('executor_slots')} > 0)"
    troubled = rate('attempts_total{outcome!="returned"}', "tool, outcome")
    return [
        graph("Executors", "short", sizes),
        graph("Slots in use", "percentunit", {pool: use}),
        graph("Queue", "short", {pool: by_pool("attempts_queued")}),
        graph("Time in the queue, 95th percentile", "s", {pool: quantile(0.95, "queue_wait_seconds", "specialist")}),
        graph("Time in the tool, 95th percentile", "s", {tool: quantile(0.95, "attempt_duration_seconds", "tool")}),
        graph("Step time, 95th percentile", "s", {tool: quantile(0.95, "step_duration_seconds", "tool")}),
        graph("Attempts", "ops", {pool: rate("attempts_total", "specialist")}),
        graph("Attempts with no result", "ops", {"{{tool}}: {{outcome}}": troubled}),
        graph("Retries", "ops", {tool: rate("retries_total", "tool") + " > 0"}),
        graph("Journal commit time", "s", spread("journal_commit_duration_seconds")),
        graph("Events in a commit", "short", spread("journal_commit_events")),
        graph("Actor restarts", "ops", {"{{role}}": rate("actor_restarts_total", "role")}),
    ]


def fleet() -> list[stat.Panel | timeseries.Panel]:
    server, tenant, late = "{{instance}}", "{{tenant}}", "max(planray_timer_lateness_seconds)"
    spent, budget = shared("tenant_spent_dollars", "tenant"), shared("tenant_budget_dollars", "tenant")
    commits = quantile(0.95, "journal_commit_duration_seconds", "instance")
    return [
        figure("Servers", shared('servers{status="serving"}')),
        figure("Servers lost in the last hour", shared('servers{status="lost"}'), alarm="orange"),
        figure("Runs taken over", total("takeovers_total")),
        figure("Runs that no server can take", shared("stranded_runs"), alarm=EXECUTION),
        figure("Quarantined runs", shared('runs{status="quarantined"}'), alarm=EXECUTION),
        figure("Latest timer", late, "s", "orange", 10),
        graph("Servers by status", "short", {"{{status}}": shared("servers", "status")}),
        graph("Lease left", "s", {server: "planray_lease_left_seconds"}),
        graph("Takeovers", "ops", {server: rate("takeovers_total", "instance")}),
        graph("Commit time, 95th percentile", "s", {server: commits}),
        graph("Steps that finished", "ops", {server: rate("steps_total", "instance")}),
        graph("Timer lateness", "s", {"most overdue": late}),
        graph("Tenants' spend in this period", "currencyUSD", {tenant: spent, f"{tenant}: budget": budget}),
        graph("Share of the budget", "percentunit", {tenant: f"{spent} / ({budget} > 0)"}),
        graph("Runs that wait for a budget", "short", {tenant: shared("tenant_waiting_runs", "tenant")}),
    ]


def write(folder: Path) -> None:
    titles = {
        overview: "overview",
        planning: "planning and cost",
        executors: "executors and scaling",
        fleet: "servers and tenants",
    }
    for panels, title in titles.items():
        built = board(panels.__name__, title, panels()).build()
        (folder / f"{panels.__name__}.json").write_text(JSONEncoder(sort_keys=True, indent=1).encode(built) + "\n")


if __name__ == "__main__":
    write(Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).with_name("dashboards"))
