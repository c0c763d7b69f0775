/* The section on utilization: the mean step, from the time at the GPU's peak through each loss. */

/* A part has the colour of the part of a step that it belongs to. The others are compute. */
const WATERFALL_STYLES = {
    peak: "peak",
    exposed: "exposed",
    unmatched: "exposed",
    waiting: "wait",
    input: "input",
    copies: "idle",
    launches: "idle",
    pauses: "pause",
    unrecorded: "unknown",
    idle: "idle",
};

/* Smaller parts would only lengthen the list. The JSON and the text have them all. */
const MIN_WATERFALL_SHARE = 0.005;

function waterfallRow({part, title, duration_ns, share, fix}, before) {
    const bar = html("div", {class: WATERFALL_STYLES[part] ?? "compute"});

    bar.style.marginLeft = `${100 * clamp(before, 0, 0.995)}%`;
    bar.style.width = `${100 * clamp(share, 0.005, 1)}%`;
    return html("li", {},
                html("div", {}, title, fix && html("div", {class: "muted fix"}, fix)),
                html("div", {class: "fall"}, bar),
                html("div", {class: "number"}, asDuration(duration_ns),
                     html("div", {class: "muted fix"}, asShare(share))));
}

function utilizationCaption({flops_per_s, peak_flops_per_s, mfu, gpu, precision, note}) {
    const peak = `${asFlops(peak_flops_per_s)}/s in ${precision ?? "16 bits (assumed)"}`;

    return caption(known(flops_per_s) && `A rank computes ${asFlops(flops_per_s)}/s`,
                   known(mfu) && `, ${asShare(mfu)} of ${peak} on ${gpu}`,
                   known(flops_per_s) && ". ", note);
}

function waterfallSection({waterfall, utilization, step_source}) {
    const rows = waterfall.map((row, i) =>
        (row.share >= MIN_WATERFALL_SHARE || row.part === "peak") &&
            waterfallRow(row, sumOf(waterfall.slice(0, i), ({share}) => share)));
    const whole = step_source ? "The mean step" : "The whole trace";

    return waterfall.length > 0 && [
        utilization.has_kernels ? utilizationCaption(utilization)
                                : caption("The mean of the ranks. The trace has no GPU kernels."),
        html("ol", {class: "waterfall"}, rows,
             html("li", {class: "total"}, html("div", {}, whole), html("div"),
                  html("div", {class: "number"},
                       asDuration(sumOf(waterfall, (row) => row.duration_ns))))),
    ];
}
