/* Draws links as a matrix, with a row for each sender and a column for each receiver. If there are
 * too many to fit, adjacent ones share a row and a column, and each cell shows its worst link. */

const HEAT_LEVELS = 6;   /* the number of heat colours in report.css */
const MIN_CELL_PX = 7;   /* the smallest cell in which a slow link's cross is visible */
const RATE_CELL_PX = 84; /* the smallest cell that has room for a rate */
const LABEL_PITCH_PX = 14;

/* Worst first. A lower bound says little, so it sorts after all measured links. */
function compareLinks(a, b) {
    return b.slow - a.slow || isBound(a) - isBound(b) ||
        known(b.bytes_per_s) - known(a.bytes_per_s) || a.bytes_per_s - b.bytes_per_s;
}

/* The colour scale is logarithmic and spans at least a factor of ten, so that the noise of a
 * healthy network does not look like a fault. Traffic within a host is far faster than the network,
 * so it sets the scale only if there is no other. */
function heatScale(links) {
    const rated = links.filter((link) => link.bytes_per_s > 0);
    const crossing = rated.filter((link) => link.src !== link.dst);
    const basis = crossing.length ? crossing : rated;
    const high = maxOf(basis, (link) => link.bytes_per_s);
    const low = Math.min(high / 10,
                         minOf(basis.filter((link) => !link.slow), (link) => link.bytes_per_s));

    function styleOf(link) {
        if (link.slow)
            return "slow";
        if (!(link.bytes_per_s > 0))
            return "unknown";
        const height = Math.log(link.bytes_per_s / low) / Math.log(high / low);

        return `heat-${clamp(Math.floor(HEAT_LEVELS * height), 0, HEAT_LEVELS - 1)}`;
    }

    return {low, high, styleOf};
}

function heatLegend(links, {low, high, styleOf}, hasRates) {
    const ramp = Array.from({length: HEAT_LEVELS}, (_, level) => swatch(`heat-${level}`));

    return legend([
        high > 0 && [asRate(low), html("span", {class: "ramp"}, ramp), asRate(high)],
        links.some((link) => link.slow) && [swatch("slow", "×"), "slow"],
        links.some(isBound) && [swatch("heat-4", hasRates ? ">" : "•"), "lower bound"],
        links.some((link) => styleOf(link) === "unknown") && [swatch("unknown"), "rate unknown"],
    ]);
}

/* A Map from row * runs.length + column to {row, column, worst, count, slow}. */
function heatCells(links, runs) {
    const placeOf = new Map(runs.flatMap((run, place) => run.map((end) => [end, place])));
    const cells = new Map();

    for (const link of links) {
        const row = placeOf.get(link.src);
        const column = placeOf.get(link.dst);
        const key = row * runs.length + column;
        const cell = cells.get(key) ?? {row, column, worst: link, count: 0, slow: 0};

        if (compareLinks(link, cell.worst) < 0)
            cell.worst = link;
        cell.count++;
        cell.slow += link.slow;
        cells.set(key, cell);
    }
    return cells;
}

function describeCell({worst, count, slow}, nameOf) {
    return [
        `${nameOf(worst.src)} → ${nameOf(worst.dst)}`,
        asBoundedRate(worst.bytes_per_s, worst) + (worst.slow ? ", slow" : ""),
        `${asBytes(worst.bytes)} in ${counted(worst.transfers, "transfer")}`,
        count > 1 && `The worst of ${counted(count, "link")}, with ${asCount(slow)} slow`,
    ];
}

/* Writes the rates into the cells if they fit, and otherwise only signs. */
function paintCells(cells, grid, styleOf) {
    const gap = grid.down >= 20 ? 2 : 1;
    const [width, height] = [grid.across - gap, grid.down - gap];
    const x = (cell) => grid.left + cell.column * grid.across + width / 2;
    const y = (cell) => grid.top + cell.row * grid.down + height / 2;
    const square = (cell) => box(x(cell) - width / 2, y(cell) - height / 2, width, height);
    const areas = [...groupedBy(cells, (cell) => styleOf(cell.worst))].map(
        ([style, members]) => path(`area ${style}`, members.map(square)));

    if (grid.across >= RATE_CELL_PX) {
        return [areas, cells.map((cell) => {
            const {worst} = cell;
            const text = (worst.slow ? "× " : "") + asBoundedRate(worst.bytes_per_s, worst);

            return label(x(cell), y(cell), "middle", text, `cell ${styleOf(worst)}`);
        })];
    }
    const arm = Math.min(5, grid.down / 4);
    const cross = (cell) => `M${px(x(cell) - arm)} ${px(y(cell) - arm)}l${2 * arm} ${2 * arm}` +
        `m0 ${-2 * arm}l${-2 * arm} ${2 * arm}`;
    const bounded = cells.filter((cell) => isBound(cell.worst));

    return [areas, path("cross", cells.filter((cell) => cell.worst.slow).map(cross)),
            path("dot", bounded.map((cell) => disc(x(cell), y(cell), arm / 2)))];
}

/* Not all names may fit. Those of suspects go first, then as many others as there is room for. */
function endLabels(runs, pitch, suspects) {
    const stride = Math.ceil(LABEL_PITCH_PX / pitch);
    const places = runs.map((run, place) => {
        const suspect = run.find((end) => suspects.has(end));

        return {place, end: suspect ?? run[0], isSuspect: known(suspect)};
    });
    const chosen = [];

    for (const entry of [...places.filter(({isSuspect}) => isSuspect),
                         ...places.filter(({place}) => place % stride === 0)]) {
        if (chosen.every(({place}) => Math.abs(place - entry.place) >= stride))
            chosen.push(entry);
    }
    return chosen;
}

function paintLabels(runs, grid, nameOf, suspects) {
    return endLabels(runs, grid.down, suspects).map(({place, end, isSuspect}) => {
        const style = isSuspect ? "bad" : "";
        const x = grid.left + (place + 0.5) * grid.across;
        const y = grid.top + (place + 0.5) * grid.down;
        const above = label(x, grid.top - 9, grid.upright ? "middle" : "start", nameOf(end), style);

        if (!grid.upright)
            above.setAttribute("transform", `rotate(-90 ${px(x)} ${grid.top - 9})`);
        return [label(grid.left - 8, y, "end", nameOf(end), style), above];
    });
}

/* `noun` is "host" or "rank". `suspects` is the Set of those whose names are highlighted. */
function heatMap(links, {noun, nameOf, suspects = new Set()}) {
    const inOrder = new Intl.Collator("en", {numeric: true}).compare;
    const ends = [...new Set(links.flatMap((link) => [link.src, link.dst]))].sort(inOrder);
    const shortName = (end) => shortened(nameOf(end), 15);
    const margin = Math.ceil(12 + CHARACTER_PX * maxOf(ends, (end) => shortName(end).length));
    const scale = heatScale(links);

    return figure((width) => {
        const room = Math.min(width, 640) - margin;
        const runs = runsOf(ends, room / MIN_CELL_PX);
        const across = Math.min(Math.floor(room / runs.length), 120);
        const upright = across >= margin;
        const down = Math.min(across, 48);
        const grid = {left: margin, top: upright ? 22 : margin, across, down, upright};
        const cells = heatCells(links, runs);
        const describe = (x, y) => {
            const column = Math.floor((x - grid.left) / across);
            const row = Math.floor((y - grid.top) / down);
            const cell = runs[column] && cells.get(row * runs.length + column);

            return cell && describeCell(cell, nameOf);
        };
        const height = grid.top + runs.length * down;
        const backdrop = box(grid.left, grid.top, runs.length * across, runs.length * down);

        return [
            drawing({width, height, title: `Bandwidth, ${noun} by ${noun}`, describe},
                    path("area blank", [backdrop]),
                    paintCells([...cells.values()], grid, scale.styleOf),
                    paintLabels(runs, grid, shortName, suspects)),
            runs[0].length > 1 &&
                legend([`Each cell shows the worst link between groups of ${runs[0].length}.`]),
            heatLegend(links, scale, across >= RATE_CELL_PX),
        ];
    });
}
