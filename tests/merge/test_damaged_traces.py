"""Other tools' traces that are damaged or odd, and files that are no traces."""

import gzip
import io
import tarfile

import pytest

import foreign_traces
from foreign_traces import BASE_NS, database, encoded, kernel, pytorch, save, span
from harness import COLLECTOR, Timeline, lines_starting, run
from merging import merged, only, refusal


def between_kernels(event):
    """The text of a trace that has `event` between two good kernels, and its base at the end."""
    good = [kernel("first", 10**15, 1000, 1), "?", kernel("last", 10**15 + 9000, 2000, 2)]
    return encoded(pytorch(good, baseTimeNanoseconds=BASE_NS)).replace(b'"?"', event)


def host_event(name=b"op", ts=b"1000000000002", dur=b"3", args=b""):
    head = b'{"ph": "X", "cat": "cpu_op", "name": "%s", "pid": 1, "tid": 1, ' % name
    return head + b'"ts": %s, "dur": %s, "args": {%s}}' % (ts, dur, args)


# What is wrong; the name and arguments that are left of the event, if any; a word of the warning.
ODDITIES = {
    "bad bytes": (host_event(b"a\xff\tb\xc3\xa9"), ("a\ufffd\tbé", {}), "encoding"),
    "bad bytes in a key": (
        host_event(args=b'"\xfe": ["\x00"]'),
        ("op", {"\ufffd": ["\ufffd"]}),
        "encoding",
    ),
    "a Windows path": (host_event(rb"D:\new\utils.py"), (r"D:\new\utils.py", {}), None),
    "a path's last backslash": (host_event(b"D:\\a\\"), ("D:\\a\\", {}), None),
    "quotes in a name": (
        host_event(b'{"a": "b", "c": 2}(5)'),
        ('{"a": "b", "c": 2}(5)', {}),
        "quotes",
    ),
    "quotes in an argument": (
        host_event(args=b'"a": "x "y"", "b": 1'),
        ("op", {"a": 'x "y"', "b": 1}),
        "quotes",
    ),
    "inf and nan": (
        host_event(args=b'"a": inf, "b": [-nan]'),
        ("op", {"a": "inf", "b": ["-nan"]}),
        None,
    ),
    "a word with commas": (
        host_event(args=b'"a": 1,024, "b": x, y'),
        ("op", {"a": "1,024", "b": "x, y"}),
        "without quotes",
    ),
    "half a word": (host_event(args=b'"a": f(1')[:-2], None, "not valid JSON"),
    "no value": (host_event(args=b'"a": , "b": 1'), ("op", {"a": None, "b": 1}), "missing"),
    "spare commas": (host_event(args=b'"a": 1,') + b",", ("op", {"a": 1}), None),
    "quoted times": (host_event(ts=b'"1000000000002.000"', dur=b'"3"'), ("op", {}), None),
    "a negative length": (host_event(dur=b"-1000000000002"), ("op", {}), "duration"),
    "an absurd length": (host_event(dur=b"18446744073709551.615"), ("op", {}), "duration"),
    "time 0": (host_event(ts=b"0", dur=b"0"), None, "timestamp"),
    "from time 0": (host_event(ts=b"0", dur=b"1000000000002"), None, "timestamp"),
    "a time years off": (host_event(ts=b"900000000000000"), None, "timestamp"),
    "no time": (host_event(ts=b"null"), None, "timestamp"),
    "half an event": (host_event()[:40], None, "not valid JSON"),
    "a line of a log": (b"\nWARNING: disk is full\n", None, "not valid JSON"),
    "zeroes": (bytes(5000), None, "not valid JSON"),
}


@pytest.mark.parametrize("oddity", ODDITIES)
def test_one_odd_event_costs_no_other(tmp_path, oddity):
    text, left, word = ODDITIES[oddity]
    result = merged(save(tmp_path / "odd.json", between_kernels(text)))
    assert (result.column("kernel_ns"), result.report["duration_ns"]) == ([3000], 11_000)
    assert result.timeline.document["baseTimeNanoseconds"] == BASE_NS + 10**15
    kept = [(event["name"], event["args"]) for event in result.timeline.slices(cat="cpu_op")]
    assert kept == ([left] if left else [])
    assert len(result.warnings) == bool(word)
    assert not word or (word in result.warnings[0] and "odd.json, at byte " in result.warnings[0])


WORDS = [
    *("n/a", "-nan(ind)", "1.#INF", "-1.#IND00", "50%", "5 ms", "cuda:0", "12:30:00", "/tmp/a.pt"),
    *("C:\\new", "<unknown>", "<object at 0x7f>", "<5", "a>b", ":-(", "?", "µs", "it's", "'a, b'"),
    *("(1, 2)", "Size([2, 3])", "vector<int, 3>", "a[0]", "f({1})", 'device("cuda")', "{0, 1}"),
]


@pytest.mark.parametrize("threads", [1, 4])
def test_a_word_without_quotes_costs_no_event_wherever_it_lies(tmp_path, threads):
    """Over megabytes, so that words cross the edges of blocks and other threads scan them."""
    words = WORDS * 150
    events = []
    for i, word in enumerate(words):
        args = f'"i": {i}, "a": {word} , "all": [{f"{word}," * 40}7], "in": {{"b":{word}}}'
        events.append(host_event(args=args.encode()))
    path = save(tmp_path / "t.json", between_kernels(b",\n".join(events)))
    out = tmp_path / "out.json"
    done = run([COLLECTOR, "merge", path, "--out", out, "--threads", threads])
    kept = sorted((e["args"] for e in Timeline(out).slices(cat="cpu_op")), key=lambda a: a["i"])
    assert len(kept) == len(words)
    for i, word in enumerate(words):
        assert kept[i] == {"i": i, "a": word, "all": [word] * 40 + [7], "in": {"b": word}}
    assert "a word without quotes" in only(lines_starting("warning:", done.stderr))


def test_a_word_beside_the_events_costs_no_key(tmp_path):
    text = between_kernels(host_event()).replace(b'"traceEvents"', b'"a": n/a, "traceEvents"')
    text = text.replace(b'"rank": 0', b'"backend": <none>, "rank": 1')
    assert merged(save(tmp_path / "t", text)).column("rank") == [1]


@pytest.mark.parametrize("form", [float, str])
def test_sizes_and_ids_count_in_any_form_of_a_whole_number(tmp_path, form):
    ids = {"device": form(0), "stream": form(7), "correlation": form(1), "bytes": form(4096)}
    copy = span("gpu_memcpy", "Memcpy HtoD (Pinned -> Device)", 5000, 1000, 0, 7, **ids)
    call = foreign_traces.launch(1000, form(1), "cudaMemcpyAsync")
    result = merged(save(tmp_path / "t", pytorch([call, copy])))
    assert result.column("bytes", "device_links") == [4096]
    assert len(result.timeline.flows()) == 1


def test_a_broken_last_event_does_not_lose_the_keys_after_it(tmp_path):
    document = pytorch([kernel("a", 5, 1, 1), "?"], baseTimeNanoseconds=BASE_NS)
    result = merged(save(tmp_path / "t", encoded(document).replace(b'"?"', b'{"ph": "X" 7}')))
    assert result.timeline.document["baseTimeNanoseconds"] == BASE_NS + 5


def test_each_cause_is_one_warning_however_many_files_have_it(tmp_path):
    for rank in range(6):
        events = [span("cpu_op", "op", 1000 * i, -5) for i in range(1, 4)]
        save(tmp_path / f"{rank}.json", pytorch(events, rank, 6))
    warning = only(merged(tmp_path).warnings)
    assert all(words in warning for words in ("0.json, at byte", "3.json and 2 more", "18 times"))


@pytest.mark.parametrize(
    "pack", [bytes, lambda data: gzip.compress(data, 0)], ids=["plain", "gzip"]
)
def test_a_trace_cut_anywhere_keeps_its_whole_events(tmp_path, pack):
    data = pack(encoded(pytorch([kernel("a", 1000 * i, 7, i) for i in range(1, 4)], x=[1])))
    for size in range(2, len(data), 7):
        done = run(
            [COLLECTOR, "report", save(tmp_path / "cut", data[:size]), "--format=json"], check=False
        )
        whole = sum(b'"correlation": %d}}' % i in data[:size] for i in range(1, 4))
        assert "cut short" in only(done.stderr.splitlines())
        assert f'"kernels": {whole},' in done.stdout if whole else done.returncode == 1


def test_a_wrong_checksum_is_told(tmp_path):
    data = bytearray(gzip.compress(encoded(foreign_traces.kineto())))
    data[-6] ^= 1
    assert "damaged" in only(merged(save(tmp_path / "t", bytes(data))).warnings)


def test_a_rank_cut_before_its_base_takes_that_of_the_others(tmp_path):
    texts = [
        encoded(pytorch([kernel("a", 10**12 + r, 5, 1)], r, 2, baseTimeNanoseconds=BASE_NS))
        for r in (0, 1)
    ]
    save(tmp_path / "0.json", texts[0])
    save(tmp_path / "1.json", texts[1].partition(b'], "baseTime')[0])
    assert merged(tmp_path).report["duration_ns"] == 6


@pytest.mark.parametrize("cut", range(3))
def test_the_collectives_of_a_rank_cut_before_its_base_are_matched_and_align_it(tmp_path, cut):
    path = (
        foreign_traces.Job(3).save(tmp_path, offset_ns=[0, 7 * foreign_traces.MS, 0])
        / f"{cut}.json"
    )
    save(path, path.read_bytes().partition(b'], "baseTime')[0])
    result = merged(tmp_path)
    assert "cut short" in only(result.warnings)
    assert (len(result.collectives()), result.report["unmatched"]) == (24, 0)
    for event in result.timeline.slices():
        assert abs(result.unix_ns(event) - BASE_NS - event["args"]["true_ns"]) <= 5000


def test_ranges_left_open_end_at_the_last_time_seen(tmp_path):
    text = encoded(foreign_traces.horovod()[:-2] + [{"name": "QUEUE"}])[:-5]
    result = merged(save(tmp_path / "t", text))
    assert "cut short" in result.warnings[0] and "never closed" in result.warnings[1]
    outer = only(result.timeline.slices("ALLREDUCE"))
    assert (outer["end"] - outer["start"], outer["args"]) == (10_000, {"unfinished": True})


def test_a_database_that_is_cut_short_gives_the_rows_it_has(tmp_path):
    rows = [{"start": i, "end": i + 1, "demangledName": 1} for i in range(2000)]
    tables = {"StringIds": [{"id": 1, "value": "k"}], "CUPTI_ACTIVITY_KIND_KERNEL": rows}
    data = database(tmp_path / "whole", tables).read_bytes()
    result = merged(save(tmp_path / "cut", data[: len(data) // 1024 * 512]))
    assert 500 < only(result.column("kernels")) < 1500
    assert "of CUPTI_ACTIVITY_KIND_KERNEL: the database is damaged" in only(result.warnings)


def tar_of_a_trace():
    out = io.BytesIO()
    with tarfile.open(fileobj=out, mode="w:gz") as archive:
        archive.addfile(tarfile.TarInfo("rank0.json"))
    return out.getvalue()


NO_TRACES = {
    "empty": (gzip.compress(b""), "is empty"),
    "report": (b"NVIDIA Tegra Profiler Report 1.\n\0", "nsys export --type sqlite"),
    "session": (b'<?xml version="1.0"?><session/>', "XML"),
    "archive": (tar_of_a_trace(), "unpack it"),
    "pointer": (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
    "log": (b"[1,0]<stdout>:#  size  algbw  busbw\n", "nccl-tests"),
    "settings": (b'{"lr": 0.1}', "JSON without traceEvents"),
    "numbers": (b"[1, 2]", "not a trace"),
    "only names": (encoded([foreign_traces.naming(1, "a")]), "holds no events"),
    "deep": (
        between_kernels(host_event(args=b'"a":' + b"[" * 10**6)),
        "deeper than the limit of 256",
    ),
    "long": (gzip.compress(between_kernels(host_event(b"a" * (17 << 20))), 1), "limit of 16 MiB"),
}


@pytest.mark.parametrize("kind", NO_TRACES)
def test_what_is_no_trace_is_refused_and_costs_a_folder_nothing(tmp_path, kind):
    content, words = NO_TRACES[kind]
    line = only(refusal(save(tmp_path / "given.json", content)).splitlines())
    assert "given.json" in line and words in line
    save(tmp_path / "good", foreign_traces.kineto())
    result = merged(tmp_path)
    assert result.column("kernels") == [1]
    assert len(result.warnings) == (kind not in ("settings", "numbers"))


def test_another_programs_database_is_refused(tmp_path):
    assert "some other program" in refusal(database(tmp_path / "db", {"users": [{"id": 1}]}))


def test_values_within_the_limits_are_kept(tmp_path):
    text = between_kernels(host_event(b"a" * (15 << 20), args=b'"a":' + b"[" * 250 + b"]" * 250))
    event = only(merged(save(tmp_path / "t", text)).timeline.slices(cat="cpu_op"))
    assert (len(event["name"]), str(event["args"]["a"]).count("[")) == (15 << 20, 250)
