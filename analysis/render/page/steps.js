/* The sections on where a step's time goes, by rank and by step, and on stragglers. */

const STEP_PARTS = [
    {key: "compute_ns", name: "Compute", style: "compute"},
    {key: "overlap_ns", name: "Overlap", style: "overlap"},
    {key: "exposed_ns", name: "Exposed communication", style: "exposed"},
    {key: "wait_ns", name: "Waiting", style: "wait"},
    {key: "idle_ns", name: "Idle", style: "idle"},
];
const MAX_RANK_BARS = 32;
const WORST_RANK_BARS = 8;

const partsLegend = (...more) =>
    legend([...STEP_PARTS.map(({name, style}) => [swatch(style), name]), ...more]);
const medianStep = (steps) => medianRow(steps, (step) => step.duration_ns);
const stepName = ({step}) => (known(step) ? `Step ${step}` : "The whole trace");
const stepTick = ({step}) => (known(step) ? String(step) : "all");

function rankChart(report) {
    const hostOf = new Map(report.ranks.map(({rank, host}) => [rank, host]));
    const late = new Set(report.stragglers.map(({rank}) => rank));
    const waitShare = (row) => row.wait_ns / (row.duration_ns || 1);

    return {
        title: "The mean step of each rank",
        parts: STEP_PARTS,
        format: asDuration,
        name: ({rank, role = hostOf.get(rank)}) => `rank ${rank}${role ? ` (${role})` : ""}`,
        tick: ({rank}) => String(rank),
        mark: ({rank}) => late.has(rank) && "▼",
        /* The rank that others wait for is on the critical path, and waits least itself. */
        badness: (row) => 2 * late.has(row.rank) + row.critical_share - waitShare(row),
        describe: (row) => [
            `Mean of ${counted(row.steps, "step")}: ${asDuration(row.duration_ns)}`,
            known(row.critical_share) && `On the critical path: ${asShare(row.critical_share)}`,
        ],
    };
}

function breakdownSection(report) {
    const rows = report.step_ranks;
    const chart = rankChart(report);
    const intro = [
        caption("The mean step of each rank. A straggler waits least, since others wait for it."),
        partsLegend(report.stragglers.length > 0 && [alarm("▼"), "straggler"]),
    ];

    if (rows.length <= MAX_RANK_BARS)
        return rows.length > 0 && [intro, barChart(rows, chart)];
    const worst = largestFirst(rows, chart.badness).slice(0, WORST_RANK_BARS);
    const median = {...medianRow(rows, chart.badness), role: "median"};

    return [intro, columnChart(rows, chart),
            heading("The most critical ranks, and the median one"),
            barChart([...worst, median], chart)];
}

function stragglersSection({stragglers, stages}) {
    const late = stragglers.length > 0 && table(stragglers, [
        nameColumn("Rank", "rank", (rank) => alarm(`rank ${rank}`)),
        nameColumn("Group", "group"),
        numberColumn("Last to arrive", "last",
                     (last, {of}) => asCount(last) + (known(of) ? ` of ${asCount(of)}` : "")),
        numberColumn("Cost", "cost_ns", asDuration),
        shareColumn("Share", "cost_share"),
        nameColumn("Pattern", "pattern"),
        proseColumn("Cause", "cause", (cause, {detail}) =>
            [asWords(cause), detail && html("div", {class: "muted"}, detail)]),
        numberColumn("Root cause", "first_cause_rank", orDash((rank) => `rank ${rank}`)),
        numberColumn("Example at", "start_ns", asMoment),
    ]);
    const pipeline = titledTable("Pipeline stages", stages, [
        nameColumn("Stage", "stage"),
        nameColumn("Ranks", "ranks"),
        numberColumn("Work", "work_ns", asDuration),
        shareColumn("Bubble", "bubble_share"),
        flagColumn("uneven"),
    ], 16);

    return (late || pipeline) && [
        caption(late ? "Ranks that others wait for, worst first." : "No rank holds up its peers."),
        late, pipeline];
}

function stepsSection({steps, step_source}) {
    if (!steps.some((step) => known(step.step)))
        return false;
    const usual = steps.filter((step) => !step.warm_up && !step.sampled);
    const longest = largestFirst(usual.length > 0 ? usual : steps, (step) => step.duration_ns)[0];

    return [
        caption(step_source === "collectives" && "Inferred from the collectives. ",
                `The median is ${asDuration(medianStep(steps).duration_ns)}, and the longest `,
                steps[0].warm_up ? "after the warm-up is " : "is ",
                `step ${longest.step} with ${asDuration(longest.duration_ns)}.`),
        partsLegend(steps.some((step) => step.warm_up) && [alarm("○"), "warm-up"],
                    steps.some((step) => step.sampled) && [alarm("◇"), "operators sampled"],
                    steps.some((step) => step.outlier) && [alarm("▼"), "outlier"]),
        columnChart(steps, {
            title: "The time of each step",
            parts: STEP_PARTS,
            format: asDuration,
            name: stepName,
            tick: stepTick,
            mark: (step) => (step.warm_up && "○") || (step.sampled && "◇") || (step.outlier && "▼"),
            limit: 1.5 * longest.duration_ns,
            badness: (step) => step.duration_ns,
            describe: (step) => [
                `${asDuration(step.duration_ns)} from ${asMoment(step.start_ns)}`,
                known(step.critical_rank) && `Critical rank: ${step.critical_rank}`,
            ],
        }),
    ];
}
