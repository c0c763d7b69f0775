/* The top of the page: the verdict, and the findings that would save the most time. */

const WARNINGS_AT_TOP = 2;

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
        ["Clock error", errors.length > 1 && clockError],
    ]);
}

/* Warnings are shown with the verdict, which may be wrong if the trace is missing ranks. */
function verdictSection(report) {
    const warnings = report.notes.filter((note) => note.warning);
    const left = warnings.length - WARNINGS_AT_TOP;

    return html("section", {id: "verdict"},
                html("h1", {}, hangVerdict(report) || (report.verdict ?? "Report")),
                runFacts(report),
                report.first_failure && html("p", {class: "warning", id: "failure"},
                                             `First failure: ${report.first_failure.detail}.`),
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

function findingItem(finding, whole) {
    const place = [known(finding.rank) && `rank ${finding.rank}`,
                   known(finding.start_ns) && `at ${asMoment(finding.start_ns)}`].filter(Boolean);

    return html("li", {}, saving(finding, whole), html("div", {}, [
        heading(finding.title),
        html("p", {}, finding.evidence),
        finding.remedy && html("p", {}, html("b", {}, "Remedy: "), finding.remedy),
        place.length > 0 && html("p", {class: "muted place"}, "In the timeline: ", place.join(" ")),
    ]));
}

function findingsSection({findings, step_source}) {
    const whole = step_source ? "a step" : "the trace";
    const list = html("ol", {class: "findings"});

    return findings.length > 0 && [
        caption("Sorted by the time that each fix would save."),
        list,
        unfold(list, findings, 5, (finding) => findingItem(finding, whole)),
    ];
}
