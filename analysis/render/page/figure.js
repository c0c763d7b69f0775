/* What all charts share: drawing at the page's width, tooltips, legends and axes. */

const CHARACTER_PX = 6.6; /* the mean width of a character in labels, rounded up */
const figures = [];

/* `draw` gets the width in pixels and returns children. It runs again when that changes. */
function figure(draw) {
    const frame = html("div", {class: "figure"});

    figures.push({frame, draw, width: 0});
    return frame;
}

function drawFigures() {
    /* Measure all first: measuring after each drawing would force a new layout every time. */
    const widths = figures.map(({frame}) => frame.clientWidth);

    figures.forEach((entry, i) => {
        if (!widths[i] || widths[i] === entry.width)
            return;
        entry.width = widths[i];
        entry.frame.replaceChildren();
        fill(entry.frame, {}, [entry.draw(entry.width)]);
    });
}

function showTooltip(lines, event) {
    const tooltip = document.getElementById("tooltip");

    tooltip.hidden = !lines;
    if (!lines)
        return;
    tooltip.replaceChildren(...lines.filter(Boolean).map((line) => html("div", {}, line)));
    const {offsetWidth: width, offsetHeight: height} = tooltip;
    const right = document.documentElement.clientWidth - 8;
    const fitsBelow = event.clientY + 16 + height < innerHeight;

    tooltip.style.left = `${Math.min(event.clientX + 12, right - width)}px`;
    tooltip.style.top = `${fitsBelow ? event.clientY + 16 : event.clientY - 8 - height}px`;
}

/* An SVG drawing. `describe` gets the pointer's position and returns the tooltip's lines, or
 * nothing. So a chart needs only one path per colour, not an element for each of its many marks. */
function drawing({width, height, title, describe}, ...children) {
    const node = svg("svg", {width, height, role: "img", "aria-label": title}, children);
    const point = (event) => {
        const {left, top} = node.getBoundingClientRect();

        showTooltip(describe(event.clientX - left, event.clientY - top), event);
    };

    node.addEventListener("pointermove", point);
    node.addEventListener("click", point);
    node.addEventListener("pointerleave", () => showTooltip(null));
    return node;
}

const px = (value) => Math.round(value * 100) / 100;
const box = (x, y, width, height) =>
    `M${px(x)} ${px(y)}h${px(width)}v${px(height)}h${px(-width)}z`;
const disc = (x, y, r) =>
    `M${px(x - r)} ${px(y)}a${r} ${r} 0 1 0 ${2 * r} 0a${r} ${r} 0 1 0 ${-2 * r} 0`;
const path = (style, pieces) =>
    pieces.length > 0 && svg("path", {class: style, d: pieces.join("")});
const label = (x, y, anchor, text, style = "") =>
    svg("text", {x: px(x), y: px(y), "text-anchor": anchor, class: style}, text);

const swatch = (style, sign) => html("span", {class: `swatch ${style}`}, sign);
const legend = (entries) =>
    html("div", {class: "legend"}, entries.filter(Boolean).map((entry) => html("span", {}, entry)));

/* An axis has `ticks`, and `at`, which maps a value to 0..1. This one starts at zero. */
function linearAxis(max, tickCount) {
    const top = max > 0 ? max : 1;
    const power = 10 ** Math.floor(Math.log10(top / tickCount));
    const step = power * [1, 2, 5, 10].find((factor) => power * factor * tickCount >= top * 0.999);
    const steps = Math.ceil(top / step);

    return {
        ticks: Array.from({length: steps + 1}, (_, i) => i * step),
        at: (value) => value / (steps * step),
    };
}

/* Spans whole powers of ten. Both ends must be positive. */
function logAxis(min, max, tickCount) {
    const first = Math.floor(Math.log10(min));
    const decades = Math.max(1, Math.ceil(Math.log10(max)) - first);
    const stride = Math.ceil(decades / tickCount);

    return {
        ticks: Array.from({length: Math.floor(decades / stride) + 1},
                          (_, i) => 10 ** (first + i * stride)),
        at: (value) => (Math.log10(value) - first) / decades,
    };
}

/* Ticks are round, so "2.00 ms" reads better as "2 ms". */
const tickText = (format, value) => (value ? format(value).replace(/\.0+ |(\.\d)0 /, "$1 ") : "0");

/* `plot` is the rectangle {left, top, width, height} that the data fills. */
function horizontalGrid(plot, axis, format) {
    const y = (tick) => plot.top + plot.height * (1 - axis.at(tick));

    return [
        path("grid", axis.ticks.map((tick) => `M${plot.left} ${px(y(tick))}h${plot.width}`)),
        axis.ticks.map((tick) => label(plot.left - 8, y(tick), "end", tickText(format, tick))),
    ];
}

function verticalGrid(plot, axis, format) {
    const x = (tick) => plot.left + plot.width * axis.at(tick);
    const y = plot.top + plot.height + 13;

    return [
        path("grid", axis.ticks.map((tick) => `M${px(x(tick))} ${plot.top}v${plot.height}`)),
        axis.ticks.map((tick) => label(x(tick), y, "middle", tickText(format, tick))),
    ];
}
