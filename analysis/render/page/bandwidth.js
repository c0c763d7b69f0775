/* The sections on links, and on rates by the size of a message. */

const RECORD_LINKS = "Record MPI messages or NCCL on two or more hosts with gpuagent.";

const TRAFFIC_COLUMNS = [
    numberColumn("Transfers", "transfers", asCount),
    numberColumn("Data", "bytes", asBytes),
    numberColumn("Rate", "bytes_per_s", asBoundedRate),
];

function linkTable(title, links, nameOf, firstCount) {
    const ends = [nameColumn("From", "src", nameOf), nameColumn("To", "dst", nameOf)];

    return titledTable(title, [...links].sort(compareLinks),
                       [...ends, ...TRAFFIC_COLUMNS, flagColumn("slow")], firstCount);
}

function slowPlaceTable(places) {
    const place = (host, {kind, peer}) => alarm(kind === "pair" ? `${host} and ${peer}` : host);

    return titledTable("Slow hosts and pairs", places, [
        nameColumn("Host or pair", "host", place),
        nameColumn("Direction", "direction", asWords),
        numberColumn("Links", "links", asCount),
        numberColumn("Rate", "bytes_per_s", asRate),
        numberColumn("Typical", "typical_bytes_per_s", asRate),
    ], 4);
}

function hostLinks({links, slow_places}) {
    const suspects = new Set(slow_places.flatMap(({host, peer}) => [host, peer]));
    const isLarge = new Set(links.map((link) => link.src)).size > 8;

    return beside(
        [heading("Host by host"), heatMap(links, {noun: "host", nameOf: asText, suspects})],
        [slowPlaceTable(slow_places), linkTable("Slowest links", links, asText, isLarge ? 12 : 4)]);
}

function rails({rank_links}) {
    const nameOf = (rank) => `rank ${rank}`;

    return beside([heading("Rails: rank by rank"), heatMap(rank_links, {noun: "rank", nameOf})],
                  linkTable("Slowest rails", rank_links, nameOf, 8));
}

function deviceTable({device_links}) {
    return titledTable("Copies to, from and between GPUs",
                       largestFirst(device_links, (link) => link.bytes), [
        nameColumn("Host", "host"),
        nameColumn("From", "src"),
        nameColumn("To", "dst"),
        nameColumn("Path", "path"),
        ...TRAFFIC_COLUMNS,
    ], 5);
}

function collectiveTable({collectives}) {
    return titledTable("Collectives", collectives, [
        nameColumn("Operation", "op"),
        nameColumn("Library", "library"),
        nameColumn("Group", "group"),
        numberColumn("Ranks", "ranks", asCount),
        numberColumn("Size", "bytes", asBytes),
        numberColumn("Calls", "count", asCount),
        numberColumn("Transfer", "transfer_ns", asDuration),
        numberColumn("Waiting, all ranks", "wait_ns", asDuration),
        numberColumn("Algorithm rate", "alg_bytes_per_s", asBoundedRate),
        numberColumn("Bus rate", "bus_bytes_per_s", asBoundedRate),
    ], 5);
}

function bandwidthSection(report) {
    const details = [report.rank_links.length > 0 && rails(report), collectiveTable(report),
                     deviceTable(report)];

    if (report.links.length > 0) {
        return [caption("Rates exclude waiting for the peer. Rows send; columns receive."),
                hostLinks(report), details];
    }
    return details.some(Boolean) &&
        [caption(`No link between hosts was measured. ${RECORD_LINKS}`), details];
}

function sizesSection({message_sizes}) {
    const rated = message_sizes.filter((row) => row.bytes > 0 && row.bytes_per_s > 0);
    const kinds = [...groupedBy(rated, (row) => row.kind)].map(([name, rows]) => ({name, rows}));
    const volume = ({rows}) => sumOf(rows, (row) => row.bytes * row.transfers);

    return rated.length > 0 && [
        caption("Both axes are logarithmic. A curve rises while latency limits it, ",
                "and levels off at the bandwidth.", kinds.length > MAX_SERIES &&
                    ` Of ${kinds.length} kinds, the ${MAX_SERIES} with the most data are shown.`),
        lineChart(largestFirst(kinds, volume).slice(0, MAX_SERIES), {
            title: "Bandwidth against message size",
            x: {key: "bytes", format: asBytes},
            y: {key: "bytes_per_s", format: asRate},
            logarithmic: true,
            describe: (row) => [
                `Up to ${asBytes(row.bytes)}: ${asBoundedRate(row.bytes_per_s, row)}`,
                `${counted(row.transfers, "transfer")}, ${asDuration(row.mean_ns)} on average`,
            ],
        }),
    ];
}
