/* The sections on kernels, memory and power. */

function topSection({top}) {
    const nests = top.some((row) => row.self_ns !== row.total_ns);
    const spread = (min, {rank_max_ns}) =>
        asDuration(min) + (rank_max_ns > min ? ` to ${asDuration(rank_max_ns)}` : "");

    return top.length > 0 && [caption("Summed over all ranks."), table(top, [
        nameColumn("Name", "name"),
        nameColumn("Category", "category"),
        shareColumn("Share", "share"),
        numberColumn("Total", "total_ns", asDuration),
        ...(nests ? [numberColumn("Self", "self_ns", asDuration)] : []),
        numberColumn("Calls", "calls", asCount),
        numberColumn("Mean", "mean_ns", asDuration),
        numberColumn("Data", "bytes", asBytes),
        numberColumn("Work", "flops", asFlops),
        numberColumn("Per rank", "rank_min_ns", spread),
        numberColumn("Slowest rank", "slowest_rank"),
    ])];
}

function memoryChart(samples) {
    const devices = groupedBy(samples, ({rank, device}) => `rank ${rank}, ${device}`);
    const series = [...devices].map(([name, rows]) => ({name, rows}));

    return lineChart(largestFirst(series, ({rows}) => maxOf(rows, (row) => row.bytes)), {
        title: "Memory in use over time",
        x: {key: "at_ns", format: asDuration},
        y: {key: "bytes", format: asBytes},
        stepped: true,
        describe: (row) => [`${asBytes(row.bytes)} at ${asMoment(row.at_ns)}`],
    });
}

function memorySection({memory, memory_course}) {
    const peaks = titledTable("Highest peaks", largestFirst(memory, (row) => row.peak_bytes), [
        nameColumn("Rank", "rank"),
        nameColumn("Device", "device"),
        numberColumn("Peak", "peak_bytes", asBytes),
        numberColumn("At", "peak_at_ns", asMoment),
        numberColumn("At the end", "end_bytes", asBytes),
    ], 8);

    if (memory_course.length === 0)
        return peaks;
    return beside([heading("In use over time"), memoryChart(memory_course)], peaks);
}

function powerSection({steps}) {
    const sampled = steps.filter((step) => known(step.power_w));
    const byStep = (title, part, format) => [heading(title), columnChart(sampled, {
        title,
        parts: [part],
        format,
        name: stepName,
        tick: stepTick,
        mark: () => false,
        badness: (step) => step[part.key],
        describe: (step) => [`Duration: ${asDuration(step.duration_ns)}`],
    })];

    return sampled.length > 0 && [caption("The total of all sampled GPUs, for each step."), beside(
        byStep("Mean power", {key: "power_w", name: "Power", style: "series-0"}, asPower),
        byStep("Energy", {key: "energy_j", name: "Energy", style: "series-2"}, asEnergy))];
}
