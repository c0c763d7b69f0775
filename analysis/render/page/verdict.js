/* The top of the page: the outcome, the verdict, and the findings that would save the most time. */

const WARNINGS_AT_TOP = 2;
const STEPS_LISTED = 8;

const OUTCOMES = {
    failed: "Failed",
    hung: "Hung",
    slow: "Slow",
    inconclusive: "Cannot tell",
    healthy: "Healthy",
};

function noteText({ranks, text}) {
    return ranks ? `Rank${/[-,]/.test(ranks) ? "s" : ""} ${ranks}: ${text}` : text;
}

function runFacts(report) {
    const hosts = new Set(report.ranks.map((rank) => rank.host).filter(known));
    const steps = report.steps.filter((step) => known(step.step));
    const errors = report.clocks.map((clock) => clock.error_ns);
    const clockError = errors.every(known) ? `±${asDuration(maxOf(errors, Number))}` : "unknown";

    return facts([
        ["Job", report.job && shortened(report.job, 40)],
        ["Attempt", report.attempt > 0 && asText(report.attempt)],
        ["Ranks", asCount(report.world_size)],
        ["Hosts", hosts.size > 0 && asCount(hosts.size)],
        ["Duration", asDuration(report.duration_ns)],
        ["Steps", steps.length > 0 && asCount(steps.length)],
        ["Median step", steps.length > 0 && asDuration(medianStep(steps).duration_ns)],
        ["MFU", known(report.utilization?.mfu) && asShare(report.utilization.mfu)],
        ["Exclude", report.exclude_hosts?.length > 0 &&
            shortened(report.exclude_hosts.join(", "), 40)],
        ["Clock error", errors.length > 1 && clockError],
    ]);
}

/* Warnings are shown with the verdict, which may be wrong if the trace is missing ranks. */
function verdictSection(report) {
    const warnings = report.notes.filter((note) => note.warning);
    const left = warnings.length - WARNINGS_AT_TOP;

    return html("section", {id: "verdict", class: report.outcome},
                html("div", {class: "outcome"}, OUTCOMES[report.outcome]),
                html("h1", {}, report.verdict ?? "Report"),
                runFacts(report),
                warnings.slice(0, WARNINGS_AT_TOP).map(
                    (note) => html("p", {class: "warning"}, noteText(note))),
                left > 0 && html("p", {class: "warning"},
                                 `${counted(left, "more warning")} under Notes.`));
}

/* `whole` names what the saving is a share of. */
function saving({saving_ns, saving_share}, whole) {
    if (!known(saving_ns))
        return html("div", {class: "saving"}, html("span", {class: "muted"}, "saving unknown"));
    return html("div", {class: "saving"},
                html("strong", {}, asDuration(saving_ns)),
                known(saving_share) && meter(saving_share),
                known(saving_share) &&
                    html("span", {class: "muted"}, `${asShare(saving_share)} of ${whole}`));
}

function whenText({from_step, every_steps, steps = [], cost_in_step_ns}) {
    const more = steps.length - STEPS_LISTED;
    const listed = steps.slice(0, STEPS_LISTED).join(", ") + (more > 0 ? ` and ${more} more` : "");
    const when = [
        known(every_steps) && `every ${every_steps} steps`,
        known(from_step) && `from step ${from_step}`,
        steps.length > 0 && `in step${steps.length > 1 ? "s" : ""} ${listed}`,
    ].filter(Boolean).join(", ");

    return when && known(cost_in_step_ns)
        ? `${when}, costing ${asDuration(cost_in_step_ns)} in such a step` : when;
}

function findingItem(finding, index, report) {
    const hostOf = (rank) => report.ranks.find((row) => row.rank === rank)?.host;
    const isMarked = (rank) =>
        (known(finding.rank) ? rank === finding.rank : finding.host && hostOf(rank) === finding.host);
    const moment = momentChart(report.moments.filter((row) => row.finding === index), isMarked);
    const place = [known(finding.rank) && `rank ${finding.rank}`,
                   known(finding.start_ns) && `at ${asMoment(finding.start_ns)}`].filter(Boolean);
    const when = whenText(finding);
    const line = (term, text) => html("p", {}, html("b", {}, `${term}: `), text);

    return html("li", {}, saving(finding, report.step_source ? "a step" : "the trace"),
                html("div", {}, [
        heading(finding.title),
        html("p", {}, finding.evidence),
        finding.where && line("Where", html("code", {}, shortened(finding.where, 160))),
        when && line("When", when),
        finding.remedy && line("Remedy", finding.remedy),
        moment || (place.length > 0 &&
            html("p", {class: "muted place"}, "In the timeline: ", place.join(" "))),
    ]));
}

function findingsSection(report) {
    const {findings} = report;
    const list = html("ol", {class: "findings"});

    return findings.length > 0 && [
        caption("Sorted by the time that each fix would save."),
        list,
        unfold(list, findings, 5, (finding) => findingItem(finding, findings.indexOf(finding), report)),
    ];
}
