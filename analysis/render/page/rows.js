/* Helpers over the report's tables, which may be too long for calls like Math.max(...rows). */

const clamp = (value, min, max) => Math.min(Math.max(value, min), max);
const sumOf = (rows, value) => rows.reduce((sum, row) => sum + (value(row) ?? 0), 0);
const maxOf = (rows, value) => rows.reduce((max, row) => Math.max(max, value(row)), -Infinity);
const minOf = (rows, value) => rows.reduce((min, row) => Math.min(min, value(row)), Infinity);
const largestFirst = (rows, value) => [...rows].sort((a, b) => value(b) - value(a));
const medianRow = (rows, value) => largestFirst(rows, value)[Math.floor(rows.length / 2)];

/* A Map from each key to its rows, in the order of first appearance. */
function groupedBy(rows, keyOf) {
    const groups = new Map();

    for (const row of rows) {
        const key = keyOf(row);

        if (!groups.has(key))
            groups.set(key, []);
        groups.get(key).push(row);
    }
    return groups;
}

/* Splits the rows into at most `limit` runs of adjacent rows. Only the last may be shorter. */
function runsOf(rows, limit) {
    const size = Math.ceil(rows.length / Math.max(1, Math.floor(limit)));

    return Array.from({length: Math.ceil(rows.length / size)},
                      (_, i) => rows.slice(i * size, (i + 1) * size));
}
