"""One collector and many node agents, each on a connection of its own."""

from fleet import check_planted, fleet_command, play
from harness import COLLECTOR, TIMELINE, TIMEOUT_S, report_of, run, start
from live import logged, wait_for_line
from serving import STORE, collector


def test_every_event_of_a_fleet_is_stored_once_and_its_late_rank_is_found(tmp_path):
    with collector(tmp_path) as server:
        sent = play(tmp_path, 24, "--cut-every=4")
        assert server.wait(TIMEOUT_S) == 0
    assert sent["resumptions"] >= 6
    report = report_of(tmp_path / STORE)
    check_planted(report, sent)
    assert report == report_of(tmp_path / TIMELINE)


def test_a_fleet_past_the_limit_on_open_files_is_refused(tmp_path):
    limited = ["bash", "-c", 'ulimit -n 256; exec "$@"', "-", *fleet_command(1024)]
    done = run(limited, tmp_path, check=False)
    assert done.returncode == 1
    assert "1024 nodes need 3136 open files, and the limit is 256" in done.stderr


def test_a_collector_raises_its_soft_limit_on_open_files_and_explains_the_hard_one(tmp_path):
    def serve(limit):
        command = [COLLECTOR, "serve", "--dir=jobs", "--listen=127.0.0.1:0", "--http=off"]
        return logged(["bash", "-c", f'ulimit {limit}; exec "$@"', "-", *command], tmp_path, "c")

    with serve("-Sn 64") as server:
        wait_for_line(server, "the token is in")
        assert play(tmp_path, 72, "--hurry")["ranks"] == 288
    with serve("-n 256") as server:
        wait_for_line(server, "the token is in")
        with start(fleet_command(190, "--job=crowd"), tmp_path) as crowd:
            wait_for_line(server, "error: .* limit of 256 open files.* 'ulimit -Hn'")
            crowd.kill()
        assert play(tmp_path, 2, "--hurry", "--job=few")["ranks"] == 8
