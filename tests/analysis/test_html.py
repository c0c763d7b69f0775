"""The report as a page: written by the collector, and read in a browser."""

import json
import re

import pytest

from browser import EMBEDDED, Browser, page_of, report_in
from faulty_job import FaultyJob
from foreign_traces import Job, pytorch, save, span
from harness import report_of
from planted_hang import PlantedHang

# Each name, and how it is shown.
ODD_NAMES = {
    "</script><b>": "</script><b>",
    "<!--<script>": "<!--<script>",
    "=1+1&amp;\"'\\": "=1+1&amp;\"'\\",
    "a\u2028\u202e\u061c\U000e0041b": "a\\u2028\\u202e\\u061c\\U000e0041b",
    "\x1b[2J\x9b\n": "\\x1b[2J\\x9b\\x0a",
    "__proto__": "__proto__",
    "@SCRIPT@é": "@SCRIPT@é",
}


def edited(page, folder, **keys):
    """A copy of the page with other values in its report."""
    copy, text = folder / "edited.html", json.dumps(report_in(page) | keys)
    copy.write_text(EMBEDDED.sub(lambda _: text.replace("<", "\\u003c"), page.read_text()))
    return copy


def nodes(count):
    return [f"node{number + 1}" for number in range(count)]


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    with Browser(tmp_path_factory.mktemp("profile")) as opened:
        yield opened


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    job = FaultyJob(nodes(4), ranks_per_host=1, slow_host=2, late_rank=1)
    return page_of(job.save(tmp_path_factory.mktemp("small") / "job.json"))


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    job = FaultyJob(nodes(128), ranks_per_host=8, slow_host=41, late_rank=777)
    return page_of(job.save(tmp_path_factory.mktemp("large") / "job.json"))


def facts(browser):
    return dict(zip(browser.texts("#verdict dt"), browser.texts("#verdict dd"), strict=True))


def tooltip_of_cell(browser, row, column, size):
    matrix = browser.box("#bandwidth .blank")
    x = matrix["x"] + matrix["width"] * (column + 0.5) / size
    return browser.tooltip_at(x, matrix["y"] + matrix["height"] * (row + 0.5) / size)


def marks(browser, selector):
    """How many separate shapes the paths draw."""
    return sum(outline.count("M") for outline in browser.each(selector, "e.getAttribute('d')"))


def test_the_page_carries_the_whole_report(small):
    assert report_in(small) == report_of(small.with_suffix(".json"))


def test_the_page_asks_for_nothing_and_runs_no_other_script(browser, small, tmp_path):
    browser.open(small)
    assert browser.requests == [small.as_uri()]

    changed = tmp_path / "changed.html"
    script = "<script>document.title = 'ran'</script></body>"
    changed.write_text(small.read_text().replace("</body>", script))
    with pytest.raises(AssertionError, match="Content Security Policy"):
        browser.open(changed)
    assert browser.texts("title") == ["planted – clustertrace report"]


def test_the_page_opens_with_the_verdict_and_findings(browser, small):
    browser.open(small)
    report = report_in(small)
    assert browser.texts("main > :first-of-type h1") == [report["verdict"]]
    assert browser.texts(".outcome") == ["Slow"]
    assert browser.each("section", "e.id")[:4] == ["verdict", "steps", "waterfall", "findings"]
    assert browser.texts("#findings h3") == [row["title"] for row in report["findings"]]
    assert "node3" in browser.texts("#findings")[0]
    assert facts(browser).items() >= {"Ranks": "4", "Hosts": "4", "Steps": "8"}.items()
    assert browser.texts("section.empty h2") == ["Notes"]


def test_the_waterfall_falls_from_left_to_right_through_the_whole_step(browser, small):
    browser.open(small)
    frame = browser.box(".fall")
    bars = browser.each(".fall div", "e.getBoundingClientRect().toJSON()")
    edges = [frame["left"], *(bar["right"] for bar in bars)]
    assert len(bars) >= 3
    assert [*(bar["left"] for bar in bars), frame["right"]] == pytest.approx(edges, abs=2)


def test_a_finding_shows_its_rank_beside_a_few_others_at_that_moment(browser, large):
    report = report_in(large)
    index = [finding["kind"] for finding in report["findings"]].index("straggler")
    rows = [row for row in report["moments"] if row["finding"] == index]
    assert len({row["rank"] for row in rows}) == 8 and len(rows) in (2 * 8, 3 * 8)
    for row in rows:
        compute_ms = row["activity"].count("c") / len(row["activity"]) * row["duration_ns"] / 1e6
        assert compute_ms == pytest.approx(90.5 if row["rank"] == 777 else 60.5, abs=3)

    browser.open(large)
    moment = f".findings li:nth-child({index + 1}) .moment"
    assert browser.texts(f"{moment} text.bad") == ["rank 777"]
    waiting = browser.box(f"{moment} .wait")
    assert browser.tooltip_at(waiting["x"] + 20, waiting["y"] + 5)[0] == "rank 0: Waiting"
    words = browser.texts(f"{moment} code")[0].split()
    assert words[:3] == ["collector", "view", "--at"]
    assert float(words[3][:-1]) == pytest.approx(rows[0]["start_ns"] / 1e9, abs=1e-6)


def test_where_and_when_are_shown_as_text(browser, small, tmp_path):
    when = {"every_steps": 5, "from_step": 2, "cost_in_step_ns": 3e8}
    finding = report_in(small)["findings"][0] | when | {"where": "<i>layers.2"}
    browser.open(edited(small, tmp_path, findings=[finding], outcome="inconclusive"))
    assert browser.texts(".outcome") == ["Cannot tell"]
    assert browser.texts(".findings p")[1:3] == [
        "Where: <i>layers.2",
        "When: every 5 steps, from step 2, costing 300 ms in such a step",
    ]


def test_a_hang_comes_before_all_else_with_its_culprit(browser, tmp_path):
    job = PlantedHang(5)
    for rank in 0, 1, 3:
        job.collective(rank, 1, start=2)
    job.receive(2, 4)
    job.add(4, "<b>load</b>", "user_annotation")
    job.ranks[4] |= {"end": "exit", "end_code": 3}
    browser.open(page_of(job.save(tmp_path)))
    assert browser.texts(".outcome") == ["Failed"] and browser.texts("h2")[0] == "Hangs"
    assert "rank 4 on node4 exited with status 3" in browser.texts("h1")[0]
    assert browser.texts("#hangs .moment text.bad") == ["rank 4"]
    assert 'within the range "<b>load</b>"' in browser.texts("#hangs li")[0]
    rows = browser.rows("#hangs")
    assert [row[-3:] for row in rows[:2]] == [
        ["2", "4", "never called"],
        ["0-1,3", "2,4", "never called"],
    ]
    assert rows[2][0] == "4"


def test_a_slow_host_is_a_marked_row_and_column_of_the_heat_map(browser, small):
    browser.open(small)
    assert browser.texts("#bandwidth text.slow") == ["× 999 MB/s"] * 6
    assert browser.texts("#bandwidth text.bad") == ["node3"] * 2
    assert tooltip_of_cell(browser, 2, 0, size=4)[:2] == ["node3 → node1", "999 MB/s, slow"]
    ends, rate, _ = tooltip_of_cell(browser, 0, 3, size=4)
    assert ends == "node1 → node4" and re.fullmatch(r"9\.\d\d GB/s", rate)
    assert tooltip_of_cell(browser, 1, 1, size=4) == []


def test_a_late_rank_is_named_and_its_bar_shows_that_it_computes_longer(browser, small):
    browser.open(small)
    assert [row[0] for row in browser.rows("#stragglers")] == ["rank 1"]
    assert browser.texts("#breakdown text.bad") == ["▼ rank 1 (node2)"]
    (outline,) = browser.each("#breakdown path.compute", "e.getAttribute('d')")
    widths = [float(width) for width in re.findall(r"h([\d.]+)v", outline)]
    assert [width / widths[0] for width in widths] == pytest.approx([1, 1.5, 1, 1], abs=0.02)


def test_steps_sizes_kernels_memory_power_and_clocks_are_shown(browser, small):
    browser.open(small)
    assert marks(browser, "#steps path.compute") == 8
    assert {"10 MB", "10 GB/s"} <= set(browser.texts("#sizes text"))
    assert [row[0] for row in browser.rows("#kernels")][:2] == ["gemm", "attention"]
    assert browser.rows("#memory")[0][:3] == ["1", "GPU 0", "24.0 GB"]
    assert marks(browser, "#memory .curve") == 4
    assert marks(browser, "#power path.area") == 2 * 8
    assert browser.rows("#clocks")[0] == ["node4", "pings", "±2.03 µs", "1.5 ppm"]


def test_one_slow_host_of_128_and_one_late_rank_of_1024_stand_out(browser, large):
    browser.open(large)
    assert facts(browser).items() >= {"Ranks": "1,024", "Hosts": "128"}.items()
    assert browser.texts("#bandwidth text.bad") == ["node42"] * 2
    assert marks(browser, "#bandwidth .cross") == 2 * 64 - 1
    ends, _, _, group = tooltip_of_cell(browser, 20, 0, size=64)
    assert ends.startswith("node42 → ") and group == "The worst of 4 links, with 2 slow"

    assert browser.texts("#breakdown text.bad") == ["▼", "▼ rank 777 (node98)"]
    mark = browser.box("#breakdown text.bad")
    lines = browser.tooltip_at(mark["x"] + mark["width"] / 2, mark["y"] + 60)
    assert (lines[0], lines[-1]) == ("rank 777 (node98)", "The worst of 776 to 779")
    # What keeps the page quick, in a form that does not depend on the machine.
    assert len(browser.each("*", "0")) < 2000


def test_a_long_table_starts_with_the_worst_and_unfolds(browser, large):
    browser.open(large)
    assert [row[0] for row in browser.rows("#clocks")] == nodes(128)[:-7:-1]
    browser.each("#clocks button", "e.click()")
    assert [row[0] for row in browser.rows("#clocks")] == nodes(128)[::-1]
    assert browser.each("#clocks button", "e.hidden") == [True]


def test_the_charts_follow_a_window_that_narrows(browser, large):
    browser.open(large)
    browser.resize(360)
    browser.evaluate(
        "(async () => { for (const _ of 'abc') await new Promise(requestAnimationFrame) })()"
    )
    assert browser.each("html", "e.scrollWidth") == [360]
    assert max(browser.each("svg", "e.getBoundingClientRect().right")) <= 360
    assert browser.texts("#bandwidth text.bad") == ["node42"] * 2
    assert browser.problems == []


def luminance(colour):
    channels = [int(number) / 255 for number in re.findall(r"\d+", colour)]
    linear = [c / 12.92 if c <= 0.04045 else ((c + 0.055) / 1.055) ** 2.4 for c in channels]
    return 0.2126 * linear[0] + 0.7152 * linear[1] + 0.0722 * linear[2]


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_text_has_the_contrast_that_wcag_asks_for(browser, small, scheme):
    def colours(selector, name):
        return map(luminance, set(browser.each(selector, f"getComputedStyle(e).{name}")))

    browser.open(small, scheme=scheme)
    (card,) = colours("section", "backgroundColor")
    assert (card < 0.1) == (scheme == "dark")
    for ink in [*colours("section *:not(.swatch)", "color"), *colours("text:not(.cell)", "fill")]:
        assert (max(ink, card) + 0.05) / (min(ink, card) + 0.05) >= 4.5


def test_odd_names_stay_text(browser, tmp_path):
    names = list(ODD_NAMES)
    job = FaultyJob(names, 1, slow_host=0, late_rank=1, kernels=names, name=names[0])
    browser.open(page_of(job.save(tmp_path / "job.json")))
    browser.each("button", "e.click()")
    for section in "#clocks", "#kernels":
        assert {row[0] for row in browser.rows(section)} >= set(ODD_NAMES.values())
    assert facts(browser)["Job"] == names[0] and names[0] in browser.texts("#findings")[0]
    assert len(browser.texts("script")) == 2 and set(browser.texts("b")) == {"Remedy: "}
    assert not re.search("[\x00-\x09\x0b-\x1f\x7f-\x9f\u2028\u202e]", browser.texts("main")[0])


def test_traces_without_hosts_still_show_collectives_and_the_late_rank(browser, tmp_path):
    browser.open(page_of(Job(ranks=4, late={3: 5 * 10**6}).save(tmp_path / "job")))
    assert browser.texts("#bandwidth p")[0].startswith("No link between hosts was measured")
    assert "allreduce" in [row[0] for row in browser.rows("#bandwidth")]
    assert browser.rows("#stragglers")[0][0] == "rank 3"


def test_a_trace_that_lacks_ranks_says_so_beside_the_verdict(browser, tmp_path):
    trace = pytorch([span("cpu_op", "aten::add", 0, 1000)], rank=0, world=4)
    browser.open(page_of(save(tmp_path / "0.json", trace)))
    assert "1-3" in browser.texts("#verdict .warning")[0]
    assert "Record" in browser.texts("#memory.empty p")[0]


def test_any_table_may_be_null(browser, small, tmp_path):
    tables = [key for key, value in report_in(small).items() if isinstance(value, list)]
    browser.open(edited(small, tmp_path, **dict.fromkeys(tables)))
    assert browser.texts("section.empty h2") == browser.texts("h2")
    assert len(browser.texts("section.empty p")) == len(browser.texts("nav a")) == 12


def test_any_measured_figure_may_be_unknown(browser, small, tmp_path):
    def unknown(row):
        measured = ("_ns", "_per_s", "share", "_ppb", "_j", "bytes", "flops")
        return {key: None if key.endswith(measured) else value for key, value in row.items()}

    tables = {key: rows for key, rows in report_in(small).items() if isinstance(rows, list)}
    del tables["exclude_hosts"]  # it lists names, not rows
    blanked = {key: [unknown(row) for row in rows] for key, rows in tables.items()}
    browser.open(edited(small, tmp_path, **blanked))
    assert not re.findall("NaN|null|undefined|Infinity", browser.each("main", "e.innerHTML")[0])
    assert facts(browser)["Clock error"] == "unknown"


def test_rails_lower_bounds_and_pipeline_stages_are_shown(browser, small, tmp_path):
    rail = {"transfers": 1, "bytes": 10**9, "basis": "lower_bound", "slow": False}
    rails = [rail | {"src": rank, "dst": 1 - rank, "bytes_per_s": 2e10} for rank in (0, 1)]
    stage = {"stage": 1, "ranks": "2-3", "work_ns": 4e7, "bubble_share": 0.25, "uneven": True}
    browser.open(edited(small, tmp_path, links=None, rank_links=rails, stages=[stage]))
    assert browser.texts("#bandwidth text.cell") == ["> 20.0 GB/s"] * 2
    assert browser.rows("#bandwidth")[0][:2] == ["rank 0", "rank 1"]
    assert browser.rows("#stragglers")[-1] == ["1", "2-3", "40.0 ms", "25.0%", "uneven"]
