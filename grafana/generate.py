"""Prints the dashboard: `python grafana/generate.py > grafana/dashboards/tieredmem.json`.

Rates come from counters, which are exact. Latency is sampled, at a rate that differs by operation and tier, so its
buckets are never added across those labels and its count is never read as throughput.
"""

import json
from string import ascii_uppercase

from grafana_foundation_sdk.builders import common, dashboard, prometheus, stat, timeseries
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.models.common import (
    BigValueColorMode,
    LegendDisplayMode,
    LegendPlacement,
    ScaleDistribution,
    SortOrder,
    StackingMode,
    TooltipDisplayMode,
    VisibilityMode,
)
from grafana_foundation_sdk.models.dashboard import (
    DashboardCursorSync,
    DataSourceRef,
    VariableOption,
    VariableRefresh,
    VariableSort,
)

SOURCE = DataSourceRef("prometheus", "${datasource}")


def series(name, *matchers):
    return f"tieredmem_{name}{{" + ", ".join(('cache=~"$cache"', *matchers)) + "}"


def total(expression, by=""):
    return f"sum by ({by}) ({expression})" if by else f"sum({expression})"


def rate(name, by="", *matchers):
    return total(f"rate({series(name, *matchers)}[$__rate_interval])", by)


def highest(name):
    return f"max by (cache) ({series(name)})"


def quantile(q, name, by="cache"):
    return f"histogram_quantile({q}, {rate(f'{name}_bucket', f'{by}, le')})"


def median_and_tail(name):
    return {"{{cache}} p50": quantile(0.5, name), "{{cache}} p99": quantile(0.99, name)}


def fill(used, tiers, by):
    # A tier that is switched off has a budget of 0.
    return f"{total(series(used), by)} / ({total(series('budget_bytes', tiers), by)} > 0)"


def panel(kind, title, unit, description, queries):
    """`queries` maps each legend to its expression."""
    built = kind.Panel().title(title).unit(unit).description(description).datasource(SOURCE)
    for letter, (legend, expression) in zip(ascii_uppercase, queries.items(), strict=False):
        query = prometheus.Dataquery().datasource(SOURCE).ref_id(letter).expr(expression).legend_format(legend)
        built.with_target(query.range())
    return built


def figure(title, unit, description, expression):
    # The last value even if it is missing: an older one would make a stopped process look healthy.
    return (
        panel(stat, title, unit, description, {title: expression})
        .reduce_options(common.ReduceDataOptions().calcs(["last"]))
        .color_mode(BigValueColorMode.NONE)
        .span(4)
        .height(4)
    )


def lines(title, unit, description, queries):
    legend = common.VizLegendOptions().show_legend(True).display_mode(LegendDisplayMode.LIST)
    return (
        panel(timeseries, title, unit, description, queries)
        .legend(legend.placement(LegendPlacement.BOTTOM))
        .tooltip(common.VizTooltipOptions().mode(TooltipDisplayMode.MULTI).sort(SortOrder.DESCENDING))
        .show_points(VisibilityMode.AUTO)
        .span(8)
        .height(8)
    )


def graph(title, unit, description, queries):
    return lines(title, unit, description, queries).min(0).fill_opacity(10)


def stacked(built):
    return built.stacking(common.StackingConfig().mode(StackingMode.NORMAL).group("A")).fill_opacity(50)


def latency(q):
    # An L1 hit and a synced write are four powers of ten apart.
    return lines(
        f"Latency p{q * 100:g}",
        "s",
        "By operation and tier. Calls answered from RAM are sampled; those that wait for the store are all timed.",
        {"{{operation}} {{tier}}": quantile(q, "operation_seconds", "operation, tier")},
    ).scale_distribution(common.ScaleDistributionConfig().type(ScaleDistribution.LOG).log(10))


def rows():
    by_purpose, purpose = "cache, model, purpose", "{{cache}} {{model}} {{purpose}}"
    jobs_begun = rate("job_lateness_seconds_count", "cache")
    model_calls = rate("model_calls_total", by_purpose)
    hits, misses, writes = rate("hits_total"), rate("misses_total"), rate("writes_total")
    reads = f"({hits} + {misses})"
    calls, function = "function_calls_total", "cache, function"
    called, loaded = rate(calls, function), rate(calls, function, 'result="load"')
    answered = rate(calls, function, 'result=~"hit|stale"')
    oldest = "oldest_pending_seconds"
    return {
        "Overview": [
            figure("Hit rate", "percentunit", "The share of reads that any tier answered.", f"{hits} / {reads}"),
            figure("Reads", "ops", "Hits and misses.", reads),
            figure("Writes", "ops", "Writes accepted, before coalescing.", writes),
            figure("Oldest pending write", "s", "How far back a crash would lose writes.", f"max({series(oldest)})"),
            figure("RAM in tiers", "bytes", "Bytes charged to L1 and L2.", total(series("tier_bytes"))),
            figure("Error rate", "ops", "Commit, read, decode and feed failures.", rate("errors_total")),
        ],
        "Traffic": [
            stacked(
                graph(
                    "Hit rate per tier",
                    "percentunit",
                    "Each tier's share of all reads. The write buffer counts as l3.",
                    {"{{tier}}": f"{rate('hits_total', 'tier')} / scalar{reads}", "miss": f"{misses} / {reads}"},
                ).max(1)
            ),
            graph(
                "Throughput",
                "ops",
                "Reads by the tier that answered, and writes before coalescing.",
                {"read {{tier}}": rate("hits_total", "tier"), "read miss": misses, "write": writes},
            ),
            graph(
                "Errors",
                "ops",
                "A failed commit is tried again; a failed read raises in its caller.",
                {"{{cache}} {{kind}}": rate("errors_total", "cache, kind")},
            ),
        ],
        "Latency": [latency(0.5), latency(0.99), latency(0.999)],
        "Tiers": [
            graph(
                "Tier fill",
                "percentunit",
                "Bytes charged, against l1_bytes and l2_bytes. A full tier is normal.",
                {"{{cache}} {{tier}}": fill("tier_bytes", 'tier=~"l1|l2"', "cache, tier")},
            ),
            graph(
                "Tier entries",
                "short",
                "Entries held in RAM.",
                {"{{cache}} {{tier}}": total(series("tier_entries"), "cache, tier")},
            ),
            graph(
                "Evictions",
                "ops",
                "Only an eviction from l3 loses the entry.",
                {"{{cache}} {{tier}}": rate("evictions_total", "cache, tier")},
            ),
            graph(
                "Hit curve",
                "percentunit",
                "The estimated share of reads that RAM would answer at each multiple of its present size, averaged over"
                " workers. Where the lines meet, more RAM gains nothing. It is empty until 1,000 reads have been seen.",
                {"{{cache}} {{scale}}x": f"avg by (cache, scale) ({series('estimated_hit_ratio')})"},
            )
            .max(1)
            .fill_opacity(0)
            .span(24),
        ],
        "Write-behind": [
            graph(
                "Pending writes",
                "short",
                "Writes not yet committed, after coalescing.",
                {"{{cache}}": total(series("pending_writes"), "cache")},
            ),
            graph(
                "Buffer fill",
                "percentunit",
                "Bytes in the write buffer, against max_pending_bytes. Writers wait when it is full.",
                {"{{cache}}": fill("pending_bytes", 'tier="buffer"', "cache")},
            ),
            graph("Backlog age", "s", "Age of the oldest uncommitted write.", {"{{cache}}": highest(oldest)}),
            graph(
                "Commits",
                "ops",
                "A conflict is a commit computed again after losing to another process.",
                {
                    "{{cache}} commits": rate("commits_total", "cache"),
                    "{{cache}} conflicts": rate("conflicts_total", "cache"),
                },
            ),
            graph("Commit time", "s", "Time that the store took over a commit.", median_and_tail("commit_seconds")),
            graph("Commit size", "short", "Operations in a commit.", median_and_tail("commit_size")),
        ],
        "Loaders": [
            graph(
                "Loads",
                "ops",
                "Loader calls, those that raised, and expired values served while a refresh ran.",
                {
                    "{{cache}} loads": rate("loads_total", "cache"),
                    "{{cache}} failures": rate("load_failures_total", "cache"),
                    "{{cache}} stale hits": rate("stale_hits_total", "cache"),
                },
            ).span(12),
            graph("Load time", "s", "Time of a loader call.", median_and_tail("load_seconds")).span(12),
        ],
        "Functions": [
            graph(
                "Function hit rate",
                "percentunit",
                "The share of each @cached function's calls that a stored result answered, fresh or stale.",
                # A function that has never hit may have no such series, and must show as 0.
                {"{{cache}} {{function}}": f"({answered} or 0 * {called}) / {called}"},
            ).max(1),
            graph(
                "Function calls",
                "ops",
                "Calls of each @cached function, by how they were answered.",
                {"{{cache}} {{function}} {{result}}": rate(calls, f"{function}, result")},
            ),
            graph(
                "Function loads",
                "ops",
                "Calls that found no stored result. The highest line has the most to gain from a longer ttl.",
                {"{{cache}} {{function}}": loaded},
            ),
        ],
        "Models": [
            graph(
                "Model work",
                "ops",
                "Summaries that a model wrote, and its usable answers about facts, entities or relations.",
                {
                    "{{cache}} summaries": rate("summaries_total", "cache"),
                    "{{cache}} extractions": rate("extractions_total", "cache"),
                },
            ).span(12),
            graph(
                "Model failures",
                "ops",
                "Model calls that raised, hung or gave nothing usable.",
                {"{{cache}} {{task}}": rate("model_failures_total", "cache, task")},
            ).span(12),
        ],
        "Model calls": [
            graph(
                "Model calls",
                "ops",
                "Calls of the llm and the embedder, by purpose. Those that failed count too.",
                {purpose: model_calls},
            ),
            graph(
                "Model characters",
                "short",
                "Characters a second that were sent to a model, and that the llm answered. Cost follows these.",
                {
                    f"{purpose} in": rate("model_input_characters_total", by_purpose),
                    f"{purpose} out": rate("model_output_characters_total", by_purpose),
                },
            ),
            graph(
                "Model latency p95",
                "s",
                "Time of a model call. A purpose with no calls shows as 0.",
                {purpose: f"{quantile(0.95, 'model_seconds', by_purpose)} >= 0 or 0 * {model_calls}"},
            ),
        ],
        "Jobs": [
            graph(
                "Jobs",
                "ops",
                "Attempts at the jobs of queues. A failed job has used all its attempts, and waits in failed().",
                {"{{cache}} {{outcome}}": rate("jobs_total", "cache, outcome")},
            ).span(12),
            graph(
                "Job lateness p99",
                "s",
                "Time from when a job fell due until it began. If it grows, add workers.",
                {"{{cache}}": f"{quantile(0.99, 'job_lateness_seconds', 'cache')} >= 0 or 0 * {jobs_begun}"},
            ).span(12),
        ],
        "Store": [
            graph(
                "Store size",
                "bytes",
                "Excess is what lies over disk_bytes and may not be evicted.",
                {"{{cache}} in use": highest("store_bytes"), "{{cache}} excess": highest("store_excess_bytes")},
            ),
            graph(
                "Feed lag",
                "s",
                "Time since other processes' changes were fetched. Beyond max_staleness, reads fail.",
                {"{{cache}}": highest("feed_lag_seconds")},
            ),
            graph(
                "Feed gaps",
                "ops",
                "Times the tiers were emptied after falling behind the feed.",
                {"{{cache}}": rate("feed_gaps_total", "cache")},
            ),
        ],
    }


def build():
    board = (
        dashboard.Dashboard("tieredmem")
        .uid("tieredmem")
        .tags(["tieredmem"])
        .time("now-30m", "now")
        .refresh("10s")
        .tooltip(DashboardCursorSync.CROSSHAIR)
        .with_variable(dashboard.DatasourceVariable("datasource").label("Data source").type("prometheus"))
        .with_variable(
            dashboard.QueryVariable("cache")
            .label("Cache")
            .datasource(SOURCE)
            .query("label_values(tieredmem_misses_total, cache)")
            .refresh(VariableRefresh.ON_TIME_RANGE_CHANGED)
            .sort(VariableSort.ALPHABETICAL_ASC)
            .multi(True)
            .include_all(True)
            .all_value(".+")
            .current(VariableOption(text="All", value="$__all"))
        )
    )
    for title, panels in rows().items():
        board.with_row(dashboard.Row(title))
        for built in panels:
            board.with_panel(built)
    model = board.build()
    for number, placed in enumerate(model.panels, 1):
        placed.id_val = number
    return model


if __name__ == "__main__":
    print(json.dumps(build(), cls=JSONEncoder, indent=2, sort_keys=True))
