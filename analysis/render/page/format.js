/* Formats values in the same units as the text report. An unknown value becomes a dash. */

const known = (value) => value !== null && value !== undefined;
const orDash = (format) => (value) => (known(value) ? format(value) : "–");

/* Three significant digits, in the largest unit that leaves a number of at least 1. */
function scaled(units) {
    return orDash((value) => {
        let size = Math.abs(value);
        let unit = 0;

        for (; size >= 999.5 && unit + 1 < units.length; unit++)
            size /= 1000;
        const isWhole = size >= 99.95 || (unit === 0 && Number.isInteger(size));
        const decimals = isWhole ? 0 : size >= 9.995 ? 1 : 2;

        return `${value < 0 ? "-" : ""}${size.toFixed(decimals)} ${units[unit]}`;
    });
}

const thousands = new Intl.NumberFormat("en-US");
const asText = orDash(String);
const asCount = orDash(thousands.format);
const asShare = orDash((share) => `${(100 * share).toFixed(1)}%`);
const asDuration = scaled(["ns", "µs", "ms", "s"]);
const asBytes = scaled(["B", "kB", "MB", "GB", "TB", "PB"]);
const asRate = scaled(["B/s", "kB/s", "MB/s", "GB/s", "TB/s"]);
const asFlops = scaled(["FLOP", "kFLOP", "MFLOP", "GFLOP", "TFLOP", "PFLOP", "EFLOP"]);
const asPower = scaled(["W", "kW", "MW"]);
const asEnergy = scaled(["J", "kJ", "MJ", "GJ"]);
const asWords = orDash((identifier) => identifier.replaceAll("_", " "));

/* A timestamp needs more digits than a duration. */
const asMoment = orDash((ns) => `${(ns / 1e9).toFixed(6)} s`);

const isBound = (row) => row.basis === "lower_bound";
const asBoundedRate = (rate, row) => (known(rate) && isBound(row) ? "> " : "") + asRate(rate);

const counted = (count, noun) => `${asCount(count)} ${noun}${count === 1 ? "" : "s"}`;

/* Control, bidirectional and invisible characters; the same set as in base/text.c. */
const CONTROLS = new RegExp(
    "[\\p{Cc}\\xad\\u061c\\u200b\\u200e\\u200f\\u2028-\\u202e\\u2060-\\u206f\\ufeff" +
    "\\ufff9-\\ufffb\\u{e0000}-\\u{e007f}]", "gu");

function printable(text) {
    return text.replace(CONTROLS, (character) => {
        const code = character.codePointAt(0).toString(16);

        if (code.length <= 2)
            return `\\x${code.padStart(2, "0")}`;
        return code.length <= 4 ? `\\u${code.padStart(4, "0")}` : `\\U${code.padStart(8, "0")}`;
    });
}

/* Cuts out the middle, since hosts' names tend to differ at one end or the other. */
function shortened(text, length) {
    const characters = [...printable(text)];
    const half = Math.floor((length - 1) / 2);

    if (characters.length <= length)
        return characters.join("");
    return [...characters.slice(0, half), "…", ...characters.slice(-half)].join("");
}
