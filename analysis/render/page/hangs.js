/* The section on hangs: the stuck operations, and what each rank is doing. */

const MAX_HANG_LANES = 8;
const MAX_STACK_FRAMES = 8;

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

/* The end of the trace on a few ranks, culprits first: since when each has made no progress. */
function hangChart(activity, culprits, waited_ns, end_ns) {
    const stuckFor = (row) => row.inside_ns ?? row.last_ago_ns ?? waited_ns;
    const rows = largestFirst(activity.filter((row) => stuckFor(row) > 0),
                              (row) => culprits.has(row.rank));
    const blamed = rows.filter((row) => culprits.has(row.rank)).slice(0, MAX_HANG_LANES / 2);
    const others = rows.filter((row) => !culprits.has(row.rank));
    const shown = [...blamed, ...others].slice(0, MAX_HANG_LANES).sort((a, b) => a.rank - b.rank);
    const lanes = shown.map((row) => ({
        rank: row.rank,
        isMarked: culprits.has(row.rank),
        spans: [{
            start_ns: Math.max(end_ns - stuckFor(row), 0),
            end_ns,
            ...(row.inside ? {name: row.inside, kind: "Inside a call", style: "wait"}
                           : {name: row.range ?? "no call", kind: "In no call", style: "idle"}),
        }],
    }));

    return lanes.length > 0 && laneChart(lanes, []);
}

function culpritStack(activity, culprits) {
    const row = activity.find(({rank, stack}) => culprits.has(rank) && stack);

    return row && [heading(`Where rank ${row.rank} stands, innermost first`),
                   row.stack.split("\n", MAX_STACK_FRAMES).map(
                       (frame) => html("div", {}, html("code", {}, frame)))];
}

function hangsSection({hangs, activity, communicators, hang_after_ns, duration_ns}) {
    const rootCauses = hangs.filter((hang, row) => hang.first_cause === row);
    const named = new Set(rootCauses.flatMap((hang) => hang.culprit_ranks));
    const list = html("ul", {class: "notes"});
    const item = (hang) => html("li", {}, alarm(`${asWords(hang.cause)}: `), hang.detail);
    const rankColumn = (title, key) => nameColumn(title, key, (ranks) => asRanks(ranks) || "–");

    return [
        caption(`No progress for ${asDuration(hang_after_ns)} at the end of the trace.`),
        list,
        unfold(list, rootCauses, 5, item),
        hangChart(activity, named, hangs[0].waited_ns, duration_ns),
        culpritStack(activity, named),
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
