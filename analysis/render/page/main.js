/* Reads the report that is embedded in the page, and lays out its sections. */

/* Tables that may be null or absent in the report. The sections see an empty array instead. */
const TABLES = [
    "activity", "clocks", "collectives", "communicators", "device_links", "findings", "hangs",
    "lacks", "links", "memory", "memory_course", "message_sizes", "moments", "notes",
    "rank_links", "ranks", "slow_places", "stages", "step_ranks", "steps", "stragglers", "top",
    "waterfall",
];
const RECORD_STEPS = 'Wrap each step in a range such as "step 7", or record the collectives.';

/* The sections of the page, in order. `build` returns the contents, or false if there is no data,
 * in which case `empty` is shown. A section with `wanted` is left out unless that returns true. */
const SECTIONS = [
    {id: "hangs", link: "Hangs", title: "Hangs", build: hangsSection,
     wanted: (report) => report.hangs.length > 0},
    {id: "steps", link: "Steps", title: "Step time over the run", build: stepsSection,
     empty: `No steps. ${RECORD_STEPS}`},
    {id: "waterfall", link: "Waterfall", title: "Where the time goes", build: waterfallSection,
     empty: "No kernels, operators or transfers. Record the job with gpuagent."},
    {id: "findings", link: "Findings", title: "Findings", build: findingsSection,
     empty: "None in the steps that the trace shows."},
    {id: "bandwidth", link: "Bandwidth", title: "Bandwidth", build: bandwidthSection,
     empty: `No transfers. ${RECORD_LINKS}`},
    {id: "breakdown", link: "Ranks", title: "Step breakdown by rank", build: breakdownSection,
     empty: `No steps. ${RECORD_STEPS}`},
    {id: "stragglers", link: "Stragglers", title: "Stragglers", build: stragglersSection,
     empty: "None found. Detection needs matched collectives or messages on two or more ranks."},
    {id: "sizes", link: "Message sizes", title: "Bandwidth by message size", build: sizesSection,
     empty: "No transfers of known size and time. Record MPI or NCCL with gpuagent."},
    {id: "kernels", link: "Kernels", title: "Top kernels and operations", build: topSection,
     empty: "No kernels. Record CUDA with gpuagent, or give a profiler's trace."},
    {id: "memory", link: "Memory", title: "Memory", build: memorySection,
     empty: "No allocations. Record CUDA with gpuagent, or use PyTorch's profile_memory=True."},
    {id: "power", link: "Power", title: "Power", build: powerSection,
     empty: "No power readings. Record samples with gpuagent on hosts that have NVML."},
    {id: "clocks", link: "Clocks", title: "Clock quality", build: clocksSection,
     empty: "No clocks. Record with gpuagent, which measures each host's clock."},
    {id: "notes", link: "Notes", title: "Notes", build: notesSection,
     empty: "Nothing is known to be missing from the trace."},
];

function section({id, title, build, empty}, report) {
    const contents = build(report);

    return html("section", contents ? {id} : {id, class: "empty"}, html("h2", {}, title),
                contents || caption(empty));
}

function showReport() {
    const report = JSON.parse(document.getElementById("report").textContent);

    for (const key of TABLES)
        report[key] ??= [];
    const sections = SECTIONS.filter(({wanted}) => !wanted || wanted(report));

    if (report.job)
        document.title = `${printable(report.job)} – ${document.title}`;
    fill(document.querySelector("nav"), {},
         sections.map(({id, link}) => html("a", {href: `#${id}`}, link)));
    fill(document.querySelector("main"), {},
         [verdictSection(report), sections.map((entry) => section(entry, report))]);
    drawFigures();
    /* This also redraws once if the drawings have made a scroll bar appear. */
    new ResizeObserver(() => requestAnimationFrame(drawFigures)).observe(document.body);
}

showReport();
