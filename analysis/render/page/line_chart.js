/* Curves over two axes. `series` is up to MAX_SERIES of {name, rows}, and a chart has:
 *   title        for screen readers
 *   x, y         each {key, format}
 *   logarithmic  whether both axes are logarithmic; all values must then be positive
 *   stepped      a value holds until the next one; otherwise each gets a dot
 *   describe     a row's lines for the tooltip */

const MAX_SERIES = 8; /* the number of series colours in report.css */
const TOOLTIP_REACH_PX = 40;

const seriesStyle = (i) => `series-${i}`;

function axisOver(rows, key, logarithmic, tickCount) {
    const max = maxOf(rows, (row) => row[key]);

    if (logarithmic)
        return logAxis(minOf(rows, (row) => row[key]), max, tickCount);
    return linearAxis(max, tickCount);
}

function curve(points, style, stepped) {
    const pieces = points.map(({x, y}, i) =>
        (i && stepped ? `H${px(x)}V${px(y)}` : `${i ? "L" : "M"}${px(x)} ${px(y)}`));
    const dotted = stepped ? points.slice(-1) : points;

    return [path(`curve ${style}`, pieces),
            path(`area ${style}`, dotted.map(({x, y}) => disc(x, y, 3.5)))];
}

function nearestPoint(points, x, y) {
    const distance = (point) => Math.hypot(point.x - x, point.y - y);
    const nearest = points.reduce((a, b) => (distance(b) < distance(a) ? b : a));

    return distance(nearest) <= TOOLTIP_REACH_PX && nearest;
}

function lineChart(series, chart) {
    const all = series.flatMap(({rows}) => rows);
    const curves = figure((width) => {
        const plot = {left: 64, top: 10, width: width - 88, height: 220};
        const across = axisOver(all, chart.x.key, chart.logarithmic, Math.max(2, plot.width / 70));
        const up = axisOver(all, chart.y.key, chart.logarithmic, 6);
        const lines = series.map(({name, rows}) => rows.map((row) => ({
            name,
            row,
            x: plot.left + plot.width * across.at(row[chart.x.key]),
            y: plot.top + plot.height * (1 - up.at(row[chart.y.key])),
        })).sort((a, b) => a.x - b.x));
        const describe = (x, y) => {
            const point = nearestPoint(lines.flat(), x, y);

            return point && [point.name, ...chart.describe(point.row)];
        };

        return drawing({width, height: 256, title: chart.title, describe},
                       horizontalGrid(plot, up, chart.y.format),
                       verticalGrid(plot, across, chart.x.format),
                       lines.map((points, i) => curve(points, seriesStyle(i), chart.stepped)));
    });

    return [curves,
            legend(series.map(({name}, i) => [swatch(seriesStyle(i)), shortened(name, 48)]))];
}
