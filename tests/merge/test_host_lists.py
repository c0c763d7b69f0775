"""--hosts, as launchers, schedulers and people write it."""

import gzip
import json

import pytest

from foreign_traces import Job, save
from harness import COLLECTOR, lines_starting, on_rig, run
from merging import only, refusal


@pytest.fixture(scope="module")
def traces(tmp_path_factory):
    return Job(4, steps=range(1)).save(tmp_path_factory.mktemp("traces"), host_name=["wrong"] * 4)


def placed(traces, *options, stdin=""):
    """The ranks' hosts, and the warnings."""
    done = run([COLLECTOR, "report", traces, "--format=json", *options], stdin=stdin)
    hosts = " ".join(row["host"] for row in json.loads(done.stdout)["ranks"])
    return hosts, lines_starting("warning:", done.stderr)


FILES = {
    "a slots=3\nb slots=1\n": "a a a b",
    "a\tslots=3\nb\tslots=1\n": "a a a b",
    "  a slots = 3 \n\n\tb  SLOTS =1": "a a a b",
    "a max_slots=8 slots=1\nb cpu=3 max-slots=8 port=22\n": "a b b b",
    "a max_slots=3\nb\n": "a a a b",
    "idle slots=0\nme@a slots=1 // ours\n/* c slots=2\n*/ b count=8 # d\n": "a b b b",
    "a:1 binding=user:0,1\nb : 3 user=me ifhn=b-ib\n": "a b b b",
    "a*3\nb\n": "a a a b",
    "a\na\na\nb\n": "a a a b",
    "a 3\nb 1\n": "a a a b",
    "a,3\r\nb,1\r\n,\r\n": "a a a b",
    "a 1 b 3\n": "a b b b",
    "a a a b\n": "a a a b",
    "a\rb\r": "a a b b",
    "a, b\nc, d\n": "a b c d",
    "n[1-2] slots=1\nm slots=2\n": "n1 n2 m m",
    "10.0.0.1:3\n10.0.0.2:1\n": "10.0.0.1 10.0.0.1 10.0.0.1 10.0.0.2",
    "fd00::1 slots=3\nfd00::2\n": "fd00::1 fd00::1 fd00::1 fd00::2",
    "узел1\n节点2\n": "узел1 узел1 节点2 节点2",
    "rank 2=a slot=0:0-1,1:0\nrank 0 = b slot=1\nrank 3=b slot=2\nrank 1=c slot=0\n": "b c a b",
    "a:1\nb:2000000000\n": "a b b b",
}


@pytest.mark.parametrize("text", FILES)
def test_a_file_gives_each_rank_its_host(traces, tmp_path, text):
    assert placed(traces, "--hosts", save(tmp_path / "h", text.encode())) == (FILES[text], [])


# The first four are what Slurm 22.05's "scontrol show hostnames" prints.
LISTS = {
    "node[01-03,07]": "node01 node02 node03 node07",
    "r[1-2]n[09-10]": "r1n09 r1n10 r2n09 r2n10",
    "n[8-011]": "n8 n9 n10 n11",
    "b,n[099-100],a": "b n099 n100 a",
    "n[1-2]-ib.x.org": "n1-ib.x.org n1-ib.x.org n2-ib.x.org n2-ib.x.org",
    "n[1,3]:1,m:2": "n1 n3 m m",
    "a\nb\n": "a a b b",
    "a:4": "a a a a",
}


@pytest.mark.parametrize("text", LISTS)
def test_a_list_gives_each_rank_its_host(traces, text):
    assert placed(traces, "--hosts", text) == (LISTS[text], [])


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be"])
def test_a_file_may_come_from_windows(traces, tmp_path, encoding):
    listed = save(tmp_path / "h", "a slots=3\r\nb slots=1\r\n".encode(encoding))
    assert placed(traces, "--hosts", listed) == ("a a a b", [])


def test_a_file_may_be_a_pipe(traces):
    assert placed(traces, "--hosts=/dev/stdin", stdin="a:3\nb\n") == ("a a a b", [])


@pytest.mark.parametrize("text", ["a slots=8,b slots=8", "a,a,a,a,b,b,b,b", "a,b,a,b", "a,b,c"])
def test_ranks_per_host_wins_over_the_room_that_a_list_gives(traces, text):
    assert placed(traces, "--hosts", text, "--ranks-per-host=2") == ("a a b b", [])


MISTAKES = {
    "a slots=3\nb slots=one\n": "line 2: 'slots' must be followed by a whole number",
    "a slots=-3\n": "line 1: 'slots' must be",
    "a slots=1.5\n": "line 1: 'slots' must be",
    "a 3.0\nb 1.0\n": "line 1: 'HOST' must be",
    "a:99999999999999999999\n": "line 1: ':' must be",
    "a\r\n\r\nb slot=3\r\n": "line 3: 'slot=' is not a setting",
    "a:2\rb:2 slots=2\r": "line 2: b has two numbers",
    "a\nslots=4\n": "line 2: no host comes before",
    "a slots 4\n": "line 1: 'slots' is not a host name",
    "host,gpus\na,2\nb,2\n": "line 1: 'host' has no number",
    "our hosts\na\nb\n": "line 1: it has several names",
    "a\n10.0.0.2 b\n": "line 2: it has several names",
    "a\u00a03\nb\n": "line 1: 'a\u00a03' is not a host name",
    '"a"\n"b"\n': "line 1: '\"a\"' is not a host name",
    "a\n^b\n": "line 2: '^b' is not a host name",
    "/* two\nlines */\nn[1-2\n": "line 3: '[1-2' is not a list of rising ranges",
    "n[4-1]\n": "line 1: '[4-1]' is not a list",
    "n[a-d]\n": "line 1: '[a-d]' is not a list",
    "n[1-2000000000]\n": "line 1: the range 1-2000000000 has more hosts than the limit",
    "r[1-9999]n[1-9999]\n": "line 1: there are more hosts than the limit",
    "a" * 300: "line 1: 'aaaa",
    "a slots=1\nb slots=2\na slots=1\n": "line 3: a is listed twice",
    "rank 0=a slot=0\nb\n": "line 2: only some lines",
    "rank 0=a slot=0\nrank 0=b slot=0\n": "line 2: rank 0 has a host already",
    "rank 0=+n0 slot=0\n": "line 1: '+n0' is not a host name",
    "rank 0=a slot=0\n": "no line for rank 1",
    "# nothing\n": "names no host",
    "a\nb\nc\0\0\0\n": "not text",
}


@pytest.mark.parametrize("text", MISTAKES, ids=lambda text: repr(text[:40]))
def test_a_mistake_is_refused_with_its_line(traces, tmp_path, text):
    listed = save(tmp_path / "h", text.encode())
    message = only(refusal(traces, "--hosts", listed).splitlines())
    assert str(listed) in message and MISTAKES[text] in message


@pytest.mark.parametrize("name", ["hostfile", "hosts.txt", "cluster.cfg", "etc/mine"])
def test_a_file_that_is_not_there_is_no_host(traces, name):
    assert f"cannot read {name}: No such file" in refusal(traces, "--hosts", name)


def test_a_file_that_is_cut_short_is_refused(traces, tmp_path):
    listed = save(tmp_path / "h", gzip.compress(b"a\nb\nc\nd\n", 0)[:-12])
    assert "cut short" in refusal(traces, "--hosts", listed)


def test_a_list_that_may_mean_something_else_gets_a_warning(traces, tmp_path):
    for given, wanted, words in [
        ("node7", "node7 node7 node7 node7", "there is no file node7"),
        ("a:4,b:4", "a a a a", "b and the hosts after it got none"),
        (save(tmp_path / "h", b"a\nb\na\nb\n"), "a b a b", "names a again in line 3"),
    ]:
        hosts, warnings = placed(traces, "--hosts", given)
        assert hosts == wanted and words in only(warnings)


def test_ranks_are_where_open_mpi_starts_them(traces, tmp_path):
    listed = save(tmp_path / "h", b"node2\tslots = 1 max_slots=4 # first\nnode1\tmax_slots=3\n")
    script = "mpirun --hostfile h -np 4 sh -c 'echo $OMPI_COMM_WORLD_RANK $(hostname)' | sort"
    started = on_rig(script, tmp_path, ["--nodes", "2"]).stdout.split()[1::2]
    assert placed(traces, "--hosts", listed) == (" ".join(started), [])
