/* The section on hangs: the stuck operations, and what each rank is doing. */

const HANG_CAUSES = {
    never_called: "never made the call",
    not_started: "called, but the operation has not started",
    mismatch: "made a call that does not match",
    cycle: "ended up in a deadlock",
    dead_process: "died",
    silent_node: "stopped reporting",
};

/* Formats sorted ranks as ranges, such as "0-3,8". */
function asRanks(ranks) {
    const runs = [];

    for (const rank of ranks) {
        if (runs.at(-1)?.[1] === rank - 1)
            runs.at(-1)[1] = rank;
        else
            runs.push([rank, rank]);
    }
    return runs.map(([first, last]) => (first === last ? first : `${first}-${last}`)).join(",");
}

function hangVerdict({hangs: [first]}) {
    if (!first)
        return false;
    const culprits = first.culprit_ranks;
    const why = culprits.length > 0 && HANG_CAUSES[first.cause];
    const who = `rank${culprits.length > 1 ? "s" : ""} ${shortened(asRanks(culprits), 40)}`;

    return `The job hangs in ${first.call}` +
        (why ? `: ${first.certain ? "" : "it seems that "}${who} ${why}.` : ".");
}

function hangsSection({hangs, activity, communicators, hang_after_ns}) {
    const rootCauses = hangs.filter((hang, row) => hang.first_cause === row);
    const named = new Set(rootCauses.flatMap((hang) => hang.culprit_ranks));
    const list = html("ul", {class: "notes"});
    const item = (hang) => html("li", {}, alarm(`${asWords(hang.cause)}: `), hang.detail);
    const rankColumn = (title, key) => nameColumn(title, key, (ranks) => asRanks(ranks) || "–");

    return [
        caption(`No progress for ${asDuration(hang_after_ns)} at the end of the trace.`),
        list,
        unfold(list, rootCauses, 5, item),
        titledTable("Stuck operations, root causes first", hangs, [
            nameColumn("Call", "call"),
            nameColumn("Group", "group"),
            numberColumn("Sequence", "seq"),
            numberColumn("Since", "since_ns", asMoment),
            numberColumn("For", "waited_ns", asDuration),
            rankColumn("Waiting", "waiting_ranks"),
            rankColumn("Missing", "missing_ranks"),
            nameColumn("Cause", "cause", asWords),
        ]),
        titledTable("What each rank is doing, culprits first",
                    largestFirst(activity, (row) => named.has(row.rank)), [
            nameColumn("Rank", "rank"),
            nameColumn("Host", "host"),
            nameColumn("State", "state"),
            nameColumn("Inside", "inside"),
            numberColumn("For", "inside_ns", asDuration),
            nameColumn("Range", "range"),
            nameColumn("Last finished", "last"),
            numberColumn("Ago", "last_ago_ns", asDuration),
        ]),
        titledTable("The last sequence number that each rank reached", communicators, [
            nameColumn("Group", "group"),
            nameColumn("Counting", "op"),
            nameColumn("Rank", "rank"),
            numberColumn("Enqueued", "enqueued"),
            numberColumn("Started", "started"),
            numberColumn("Finished", "finished"),
        ]),
    ];
}
