"""Shell scripts on the rig whose ranks run until they are told to end."""

from harness import PROGRAMS, Timeline, need, on_rig, report_of
from live import payloads

# `hold NAME NODE RANGES 'VARIABLES' OPTION...` starts a rank, and returns once it has made two
# events. `release NAME` has it make its ranges, and waits for its gpuagent.
FUNCTIONS = """
export CLUSTERTRACE_TOKEN=0123456789abcdef0123456789abcdef
await() { until "$@"; do sleep 0.05; done; }
said() { (($(grep -c "$2" $1 2>/dev/null) >= ${3:-1})); }
events_in() {
  for store; do collector report $store --format csv --table ranks 2>/dev/null || true; done |
    awk -F, '$1 == "rank" { for (i = 1; i <= NF; i++) if ($i == "events") at = i; next }
      { sum += $at } END { print sum + 0 }'
}
has_events() { (($(events_in $1) >= $2)); }
arrived() { has_events "$(find . -name '*.store')" $1; }
held() { echo "sh -c '{ until [ -e $1.end ]; do sleep 0.02; done; } | $CASES held $2 >$1.out'"; }
hold() {
  on $2 "CLUSTERTRACE_TOKEN=$CLUSTERTRACE_TOKEN $4 \\
    exec gpuagent --delivery-wait 2m ${*:5} $(held $1 $3)" 2>$1.log &
  printf -v pid_$1 %s $!
  await test -s $1.out
}
release() { local pid=pid_$1; touch $1.end; wait ${!pid}; }
cut() { ip link set v$1 down; }
mend() { ip link set v$1 up; }
"""


def play(script, directory, nodes=2):
    prologue = f"CASES={need(PROGRAMS / 'nvtx_cases')}\n{FUNCTIONS}"
    return on_rig(prologue + script, directory, ["--nodes", str(nodes)])


def ranks_in(path):
    """Each rank's host, end and number of ranges, which are checked to be there once each."""
    timeline, found = Timeline(path), []
    for row in report_of(path)["ranks"]:
        numbers = payloads(timeline, rank=row["rank"])
        assert numbers == list(range(len(numbers)))
        found.append((row["host"], row["end"], len(numbers)))
    return found


def timelines(directory):
    return sorted(path.name for path in directory.glob("*.json.gz"))
