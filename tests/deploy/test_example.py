"""examples/train on its own, without the tracer."""

import re

import pytest

from harness import BUILD, mpirun, need, run

TRAIN = BUILD / "examples" / "train"
SHORT = ["--steps", "20", "--shard-rows", "256"]
# Leaves Open MPI without any one-sided component, as Debian's is between TCP hosts.
NO_WINDOWS = ["OMPI_MCA_osc=^sm,rdma,pt2pt,ucx,portals4"]
NO_GPUS = ["CUDA_VISIBLE_DEVICES="]
# After a failure, mpirun would give the ranks two seconds to die, though all have exited.
NO_GRACE = ["--mca", "odls_base_sigkill_timeout", "0"]


def train(ranks, *options, variables=(), check=True):
    need(TRAIN)
    return run([*mpirun(ranks), *NO_GRACE, "env", *variables, str(TRAIN), *options], check=check)


def losses(result):
    found = re.findall(r"^step +(\d+)  loss (\S+)$", result.stdout, re.MULTILINE)
    assert found, result.stdout
    return {int(step): float(loss) for step, loss in found}


def errors(result):
    return [line for line in result.stderr.splitlines() if line.startswith("error:")]


@pytest.mark.parametrize("ranks", [1, 3, 8])
def test_the_loss_falls_to_under_a_tenth(ranks):
    loss = losses(train(ranks))
    assert loss[300] < loss[1] / 10


def test_the_loss_stays_up_without_updates():
    loss = losses(train(2, "--learning-rate", "0"))
    assert min(loss.values()) > loss[1] / 2


def test_the_loss_is_a_mean_over_all_ranks():
    alone, together = (losses(train(ranks, "--steps", "1"))[1] for ranks in (1, 4))
    assert together != alone
    assert together == pytest.approx(alone, rel=0.4)


@pytest.mark.parametrize("ranks", [1, 3])
def test_the_gradient_agrees_with_finite_differences(ranks):
    output = train(ranks, "--check-gradient").stdout
    assert 0 < float(re.search(r"finite differences by (\S+)", output)[1]) < 0.005


def test_the_seed_alone_decides_the_losses():
    first, again, other = (losses(train(2, *SHORT, "--seed", seed)) for seed in ("5", "5", "6"))
    assert first == again
    assert first != other


def test_later_epochs_train_on_other_shards():
    one, two = (losses(train(3, *SHORT, "--epochs", epochs)) for epochs in ("1", "2"))
    assert one[10] == two[10]
    assert one[12] != two[12]


@pytest.mark.parametrize("ranks", [1, 2, 5])
def test_gets_and_messages_give_the_same_losses(ranks):
    gets = train(ranks, "--steps", "20", "--fetch", "get")
    messages = train(ranks, "--steps", "20", "--fetch", "messages")
    assert "fetch: MPI_Get\n" in gets.stdout
    assert "fetch: messages (as asked)\n" in messages.stdout
    assert losses(gets) == losses(messages)


def test_without_a_window_it_falls_back_to_messages():
    fallback = train(3, *SHORT, variables=NO_WINDOWS)
    usual = train(3, *SHORT)
    assert "fetch: messages (MPI could make no window)\n" in fallback.stdout
    assert "fetch: MPI_Get\n" in usual.stdout
    assert losses(fallback) == losses(usual)


def test_insisting_on_gets_without_a_window_is_one_error():
    result = train(3, "--fetch", "get", variables=NO_WINDOWS, check=False)
    assert result.returncode == 1
    (error,) = errors(result)
    assert "no window" in error


def test_without_a_gpu_it_says_that_it_uses_the_cpu():
    assert "device: CPU (" in train(1, *SHORT, variables=NO_GPUS).stdout


def test_insisting_on_a_gpu_without_one_is_an_error():
    result = train(1, "--device", "gpu", variables=NO_GPUS, check=False)
    assert result.returncode == 1
    (error,) = errors(result)
    assert "--device gpu: " in error


def test_a_diverging_run_stops_and_names_the_remedy():
    result = train(2, "--learning-rate", "1000", check=False)
    assert result.returncode == 1
    (error,) = errors(result)
    assert "lower --learning-rate" in error


def test_help_is_printed_once_and_nothing_is_trained():
    output = train(2, "--help").stdout
    assert output.count("usage:") == 1
    assert "training on" not in output


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ("--steps 0", "--steps takes a whole number from 1"),
        ("--steps 3x", "not '3x'"),
        ("--steps 99999999999999999999", "--steps takes a whole number"),
        ("--steps", "--steps needs a value"),
        ("--shard-rows 8", "--shard-rows takes a whole number from 64"),
        ("--learning-rate nan", "--learning-rate takes a number"),
        ("--fetch put", "--fetch takes get, messages or auto, not 'put'"),
        ("--colour", "unknown option '--colour'"),
        ("data.csv", "unexpected argument 'data.csv'"),
    ],
)
def test_a_bad_option_is_one_error_and_status_2(options, complaint):
    result = train(2, *options.split(), check=False)
    assert result.returncode == 2
    (error,) = errors(result)
    assert complaint in error
    assert "training on" not in result.stdout
