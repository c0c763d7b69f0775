"""The load generator of bench/fleet, and what a report on its job must say."""

import json

from harness import BUILD, ROOT, need, run

FLEET = BUILD / "bench/fleet"
RECORDED = min((ROOT / "tests/fixtures/gloo").glob("*.gz"))


def fleet_command(nodes, *options):
    return [need(FLEET), "--nodes", nodes, "--ranks-per-node=4", "--steps=4", *options, RECORDED]


def play(directory, nodes, *options, env=None):
    return json.loads(run(fleet_command(nodes, *options), directory, env).stdout)


def check_planted(report, sent):
    ranks, nodes = report["ranks"], len(sent["drift_ppb"])
    assert len(ranks) == sent["ranks"]
    assert sum(row["events"] for row in ranks) == sent["events"]
    assert {(row["lost"], row["end"]) for row in ranks} == {(0, "exit")}
    assert report["unmatched"] == 0
    assert report["stragglers"][0]["rank"] == sent["late_rank"]
    assert {row["method"] for row in report["clocks"]} == {"pings"}
    assert len(report["clocks"]) == len(report["links"]) == nodes
    assert len(report["collectives"]) == 1 + nodes + sent["ranks"] // nodes
    assert {row["count"] for row in report["collectives"]} == {sent["steps"]}
