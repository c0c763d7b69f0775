/* The sections on how far the trace can be trusted. */

const asError = (ns) => (known(ns) ? `±${asDuration(ns)}` : alarm("unknown"));

function clocksSection(report) {
    /* A clock without a bound is the worst of all. */
    const clocks = largestFirst(report.clocks, (clock) => clock.error_ns ?? Number.MAX_VALUE);

    return clocks.length > 0 && [
        caption("How far each host's times may be from the reference clock",
                report.reference_host && ` on ${report.reference_host}`, ", worst first."),
        beside(table(clocks, [
            nameColumn("Clock", "name"),
            nameColumn("Aligned by", "method"),
            numberColumn("Error", "error_ns", asError),
            numberColumn("Drift", "drift_ppb", orDash((ppb) => `${(ppb / 1000).toFixed(1)} ppm`)),
        ], 6), facts([
            ["Transfers matched", asCount(report.matches)],
            ["Events unmatched", asCount(report.unmatched)],
            ["Received before sent", asCount(report.reversed)],
        ])),
    ];
}

function troubledRanks(ranks) {
    const troubled = ranks.filter(({lost, end, end_code}) =>
        lost > 0 || end === "signal" || end === "lost" || (end === "exit" && end_code));

    return titledTable("Ranks that failed or lost events", troubled, [
        nameColumn("Rank", "rank"),
        nameColumn("Host", "host"),
        nameColumn("End", "end", (end, {end_code}) => `${end} ${end_code ?? ""}`.trim()),
        numberColumn("Events", "events", asCount),
        numberColumn("Lost", "lost", asCount),
    ]);
}

function notesSection({notes, lacks, ranks}) {
    const all = [...largestFirst(notes, (note) => note.warning), ...lacks];
    const list = html("ul", {class: "notes"});
    const item = (note) => html("li", {}, note.warning && alarm("Warning: "), noteText(note));
    const more = unfold(list, all, 12, item);
    const troubled = troubledRanks(ranks);

    return (all.length > 0 || troubled) && [list, more, troubled];
}
