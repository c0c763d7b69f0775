/* Stacked bars and columns. A chart is described by:
 *   title     for screen readers
 *   parts     [{key, name, style}], stacked in that order
 *   format    for the parts' values
 *   name      a row's name, and `tick` its short form
 *   mark      returns a symbol that highlights a row, or nothing
 *   badness   scores a row; of the rows that share a column, the highest is shown
 *   limit     optional: columns end here, so that a warm-up does not flatten the rest
 *   describe  further lines for a row's tooltip */

const BAR_PX = 24;
const MIN_COLUMN_PX = 4;
const MAX_COLUMN_PX = 140;

const stackHeight = (row, parts) => sumOf(parts, ({key}) => row[key]);

function describeStack(row, chart) {
    const lines = chart.parts.map(
        ({key, name}) => row[key] > 0 && `${name}: ${chart.format(row[key])}`);

    return [chart.name(row), ...lines, ...chart.describe(row)];
}

/* `shape` gets a row's index and the values at which a part begins and ends. */
function stackPaths(rows, parts, shape) {
    const reached = rows.map(() => 0);

    return parts.map(({key, style}) => path(`area ${style}`, rows.flatMap((row, i) => {
        const from = reached[i];

        reached[i] += row[key] ?? 0;
        return reached[i] > from ? [shape(i, from, reached[i])] : [];
    })));
}

/* A labelled bar for each of a few rows. */
function barChart(rows, chart) {
    return figure((width) => {
        const names = rows.map((row) => (width < 500 ? chart.tick(row) : chart.name(row)))
            .map((name) => shortened(name, 36));
        const left = 32 + CHARACTER_PX * maxOf(names, (name) => name.length);
        const plot = {left, top: 0, width: width - left - 24, height: rows.length * BAR_PX};
        const axis = linearAxis(maxOf(rows, (row) => stackHeight(row, chart.parts)),
                                Math.max(2, plot.width / 90));
        const x = (value) => left + plot.width * axis.at(value);
        const describe = (_, y) => {
            const row = rows[Math.floor(y / BAR_PX)];

            return row && describeStack(row, chart);
        };
        const labels = rows.map((row, i) => {
            const mark = chart.mark(row);
            const text = mark ? `${mark} ${names[i]}` : names[i];

            return label(left - 8, (i + 0.5) * BAR_PX, "end", text, mark ? "bad" : "");
        });
        const bar = (i, from, to) => box(x(from), i * BAR_PX + 4, x(to) - x(from), BAR_PX - 8);

        return drawing({width, height: plot.height + 24, title: chart.title, describe},
                       verticalGrid(plot, axis, chart.format), labels,
                       stackPaths(rows, chart.parts, bar));
    });
}

/* Columns for any number of rows. Adjacent rows that share a column show the worst of them, since
 * a mean would hide the one rank or step that the reader is looking for. */
function columnChart(rows, chart) {
    return figure((width) => {
        const plot = {left: 56, top: 18, width: width - 64, height: 160};
        const runs = runsOf(rows, plot.width / MIN_COLUMN_PX);
        const shown = runs.map((run) => largestFirst(run, chart.badness)[0]);
        const pitch = Math.min(plot.width / runs.length, MAX_COLUMN_PX);
        const gap = pitch < 6 ? 0 : Math.round(pitch / 6);
        const tallest = maxOf(shown, (row) => stackHeight(row, chart.parts));
        const axis = linearAxis(Math.min(tallest, chart.limit || Infinity), 5);
        /* Whole pixels, or seams would show between columns that touch. */
        const x = (i) => Math.round(plot.left + i * pitch);
        const y = (value) => plot.top + plot.height * (1 - Math.min(axis.at(value), 1));
        const tickWidth = 16 + CHARACTER_PX * chart.tick(rows.at(-1)).length;
        const stride = 2 ** Math.max(0, Math.ceil(Math.log2(tickWidth / pitch)));
        const describe = (at) => {
            const i = Math.floor((at - plot.left) / pitch);

            return shown[i] && [...describeStack(shown[i], chart), runs[i].length > 1 &&
                `The worst of ${chart.tick(runs[i][0])} to ${chart.tick(runs[i].at(-1))}`];
        };
        const labels = shown.map((row, i) => [
            i % stride === 0 && label(x(i + 0.5), y(0) + 13, "middle", chart.tick(runs[i][0])),
            chart.mark(row) && label(x(i + 0.5), y(stackHeight(row, chart.parts)) - 9, "middle",
                                     chart.mark(row), "bad"),
        ]);
        const column = (i, from, to) =>
            box(x(i) + gap / 2, y(to), x(i + 1) - x(i) - gap, y(from) - y(to));

        return [
            drawing({width, height: y(0) + 24, title: chart.title, describe},
                    horizontalGrid(plot, axis, chart.format),
                    stackPaths(shown, chart.parts, column), labels),
            runs[0].length > 1 && legend([`Each column shows the worst of ${runs[0].length}.`]),
        ];
    });
}
