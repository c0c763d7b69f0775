"""Installations, packages, manual pages and bash completion."""

import gzip
import re
import shlex
import shutil

import pytest

from harness import (
    BUILD,
    COLLECTOR,
    ROOT,
    TIMELINE,
    mpirun,
    need,
    need_program,
    report_of,
    run,
)

SUBCOMMANDS = re.findall(
    r"^  (\S+)", run([COLLECTOR, "--help"]).stdout.partition("\nCommands")[2].split("\n\n")[0], re.M
)
COMMANDS = ["gpuagent", "gpuagent --daemon", "collector", *(f"collector {w}" for w in SUBCOMMANDS)]

# Runs its arguments with an empty folder in the place of the first two.
HIDING = """set -e; mount -t tmpfs none "$1"; [ ! -d "$2" ] || mount -t tmpfs none "$2"
shift 2; exec "$@\""""

hides_the_build = pytest.mark.unsanitized("its reports are in the build")


def page_of(command):
    return re.sub("[ -]+", "-", command) + ".1"


def options_of(command):
    listing = run([*command.split(), "--help"]).stdout.partition("\nOptions:\n")[2]
    return set(re.findall(r"^  (?:-\w, |    )(--[\w-]+)", listing, re.M))


def assert_runs_the_main_job(prefix, directory):
    """Without the checkout and the build."""
    need(BUILD / "bin/train")
    hidden = ["unshare", "--map-root-user", "--mount", "sh", "-c", HIDING, "-", BUILD, ROOT]
    if run([*hidden, "true"], directory, check=False).returncode:
        pytest.skip("namespaces cannot be made here")
    shutil.copy(prefix / "libexec/clustertrace/train", directory)

    job = [*mpirun(2), "gpuagent", "./train", "--steps", "3", "--device", "cpu"]
    run([*hidden, *job], directory, {"PATH": f"{prefix}/bin:/usr/bin:/bin"})

    report = report_of(directory / TIMELINE)
    assert [(rank["end"], rank["lost"]) for rank in report["ranks"]] == [("exit", 0)] * 2
    assert report["collectives"]


def assert_has_what_programs_use(prefix):
    hooks = (BUILD / "lib/clustertrace/python").rglob("*.py")

    assert (prefix / "include/clustertrace.h").is_file()
    assert set(prefix.glob("lib/**/*.py")) == {prefix / file.relative_to(BUILD) for file in hooks}
    assert (prefix / "lib/clustertrace/python/sitecustomize.py").is_file()


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    place = tmp_path_factory.mktemp("install")
    run(["cmake", "--install", BUILD, "--prefix", place / "first"])
    return (place / "first").rename(place / "moved since")


@hides_the_build
def test_an_installation_can_be_moved_and_needs_no_checkout(prefix, tmp_path):
    assert_runs_the_main_job(prefix, tmp_path)
    assert_has_what_programs_use(prefix)
    assert not list(prefix.rglob("libcu*")), "a stand-in was installed"


@hides_the_build
def test_the_debian_package_names_its_dependencies_and_runs_from_anywhere(tmp_path):
    need_program("dpkg-shlibdeps")
    run([ROOT / "scripts/deb", "--build", BUILD, "made.deb"], tmp_path)
    run(["dpkg-deb", "--extract", "made.deb", "root"], tmp_path)
    depends = run(["dpkg-deb", "--field", "made.deb", "Depends"], tmp_path).stdout
    listing = run(["dpkg-deb", "--contents", "made.deb"], tmp_path).stdout.splitlines()
    usr = tmp_path / "root/usr"

    assert "libgrpc" in depends
    assert "mpi" not in depends
    assert {tuple(line.split()[:2]) for line in listing} == {
        (mode, "root/root") for mode in ("drwxr-xr-x", "-rwxr-xr-x", "-rw-r--r--")
    }
    assert b".SH OPTIONS" in gzip.decompress((usr / "share/man/man1/gpuagent.1.gz").read_bytes())
    assert_has_what_programs_use(usr)
    assert_runs_the_main_job(usr, tmp_path)


@pytest.mark.parametrize("script", ["deb", "bundle"])
def test_packing_what_was_never_built_says_so(tmp_path, script):
    need_program("dpkg-shlibdeps")
    done = run([ROOT / "scripts" / script, "--build", tmp_path, "out"], tmp_path, check=False)

    assert done.returncode == 1
    assert "finish the build first" in done.stderr
    assert not list(tmp_path.iterdir())


def test_every_command_has_a_manual_page_with_all_its_options(prefix):
    pages = prefix / "share/man/man1"

    assert {"report", "merge"} < set(SUBCOMMANDS)
    assert {page.name for page in pages.iterdir()} == set(map(page_of, COMMANDS))
    for command in COMMANDS:
        done = run(
            [need_program("groff"), "-ww", "-man", "-Tascii", "-P-cbou", pages / page_of(command)]
        )
        options = done.stdout.partition("\nOPTIONS\n")[2]

        assert not done.stderr
        assert f"SYNOPSIS\n       {command}" in done.stdout
        assert set(re.findall(r"^ {5,7}(?:-\w, )?(--[\w-]+)", options, re.M)) == options_of(command)


def completions(prefix, *words):
    """What bash would offer for the last word. `-o default` stands for file names."""
    script = f"""
        source {shlex.quote(str(prefix))}/share/bash-completion/completions/$1
        compopt() {{ echo "$*"; }}
        COMP_WORDS=("$@") COMP_CWORD=$(($# - 1))
        "$(complete -p "$1" | cut -d ' ' -f 3)"
        printf '%s\\n' "${{COMPREPLY[@]}}" """
    done = run(["bash", "-c", script, "-", *words])

    assert not done.stderr
    return set(done.stdout.splitlines()) - {""}


def test_every_command_completes_all_its_options(prefix):
    for command in COMMANDS:
        assert completions(prefix, *command.split(), "-h", "--") == options_of(command)
    assert completions(prefix, "collector", "") == set(SUBCOMMANDS)


@pytest.mark.parametrize(
    ("line", "offered"),
    [
        ("gpuagent --dae", {"--daemon"}),
        ("collector stra", {"stragglers"}),
        ("collector report x --format h", {"html"}),
        ("collector report --format = j", {"json"}),
        ("collector report --format = json --form", {"--format"}),
        ("collector report clu", {"-o default"}),
        ("collector report -o x", {"-o default"}),
        ("collector report --memory 1", set()),
        ("gpuagent --daemon --dir x", {"-o dirnames"}),
        ("gpuagent --collector head : 7317 --ring-s", {"--ring-size"}),
        ("gpuagent -o x gpuagen", {"gpuagent"}),
        ("gpuagent ./train --ring-s", {"-o default"}),
        ("collector -o x -- gpuagen", {"gpuagent"}),
    ],
)
def test_completion_offers_what_may_follow(prefix, line, offered):
    assert completions(prefix, *line.split()) == offered


@pytest.mark.parametrize("command", ["gpuagent", "collector"])
def test_a_built_program_takes_no_library_from_the_working_directory(tmp_path, command):
    (tmp_path / "libc.so.6").write_text("not a library")
    assert command in run([command, "--help"], tmp_path).stdout
