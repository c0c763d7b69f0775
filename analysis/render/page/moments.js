/* Small timelines of a few ranks. A lane is {rank, isMarked, spans}, and a span is
 * {start_ns, end_ns, name, style}. */

const LANE_PX = 16;

/* By the letters of a moment's `activity`. */
const ACTIVITIES = new Map([
    ["c", {name: "Compute", style: "compute"}],
    ["o", {name: "Overlap", style: "overlap"}],
    ["e", {name: "Exposed communication", style: "exposed"}],
    ["w", {name: "Waiting", style: "wait"}],
    ["i", {name: "Loading input", style: "input"}],
    ["p", {name: "Checkpoint or garbage collection", style: "pause"}],
    [".", {name: "Idle", style: "idle"}],
]);

/* The command that shows the same time in Perfetto, which ignores one that ends after the trace. */
function viewCommand(start_ns, end_ns) {
    const seconds = (us) => `${(us / 1e6).toFixed(6)}s`;
    const from = Math.ceil(start_ns / 1e3);
    const length = Math.max(Math.floor(end_ns / 1e3) - from, 1);

    return html("code", {}, `collector view --at ${seconds(from)} --for ${seconds(length)}`);
}

/* `ticks` are [{time_ns, text}]. */
function laneChart(lanes, ticks) {
    const spans = lanes.flatMap((lane) => lane.spans);
    const start_ns = minOf(spans, (span) => span.start_ns);
    const end_ns = maxOf(spans, (span) => span.end_ns);
    const chart = figure((width) => {
        const names = lanes.map(({rank}) => `rank ${rank}`);
        const left = 16 + CHARACTER_PX * maxOf(names, (name) => name.length);
        const bottom = lanes.length * LANE_PX;
        const x = (ns) => left + (width - left) * (ns - start_ns) / (end_ns - start_ns);
        const shapes = lanes.flatMap((lane, i) => lane.spans.map((span) => ({
            style: span.style,
            outline: box(x(span.start_ns), i * LANE_PX + 1, x(span.end_ns) - x(span.start_ns),
                         LANE_PX - 3),
        })));
        const describe = (at, y) => {
            const lane = lanes[Math.floor(y / LANE_PX)];
            const span = lane?.spans.find((each) => x(each.start_ns) <= at && at < x(each.end_ns));

            return span && [`rank ${lane.rank}: ${span.name}`,
                `About ${asDuration(span.end_ns - span.start_ns)} from ${asMoment(span.start_ns)}`];
        };

        return drawing({width, height: bottom + 16, title: "What the ranks did", describe},
            [...groupedBy(shapes, (shape) => shape.style)].map(
                ([style, same]) => path(`area ${style}`, same.map((shape) => shape.outline))),
            lanes.map(({isMarked}, i) =>
                label(left - 8, (i + 0.5) * LANE_PX, "end", names[i], isMarked ? "bad" : "")),
            path("tick", ticks.map(({time_ns}) => `M${px(x(time_ns))} ${bottom}v12`)),
            ticks.map(({time_ns, text}) => label(x(time_ns) + 4, bottom + 7, "start", text)));
    });
    const kinds = [...groupedBy(spans, (span) => span.style).values()].map(([first]) => first);

    return end_ns > start_ns && html("div", {class: "moment"}, chart, legend([
        ...kinds.map(({style, kind, name}) => [swatch(style), kind ?? name]),
        `${asDuration(end_ns - start_ns)} in all`,
        viewCommand(start_ns, end_ns),
    ]));
}

/* A span for each run of equal letters. */
function spansOfStep({start_ns, duration_ns, activity}) {
    const time = (cell) => start_ns + duration_ns * cell / activity.length;

    return [...activity.matchAll(/(.)\1*/g)].map(({0: run, 1: letter, index}) =>
        ({start_ns: time(index), end_ns: time(index + run.length), ...ACTIVITIES.get(letter)}));
}

/* `rows` are the finding's own in `moments`. `isMarked` takes a rank. */
function momentChart(rows, isMarked) {
    const timed = rows.filter((row) => row.duration_ns > 0 && row.activity);
    const lanes = [...groupedBy(timed, (row) => row.rank)].sort(([a], [b]) => a - b).map(
        ([rank, steps]) => ({rank, isMarked: isMarked(rank), spans: steps.flatMap(spansOfStep)}));
    const ticks = [...groupedBy(timed.filter((row) => known(row.step)), (row) => row.step)].map(
        ([step, same]) => ({time_ns: minOf(same, (row) => row.start_ns), text: `step ${step}`}));

    return lanes.length > 0 && laneChart(lanes, ticks);
}
