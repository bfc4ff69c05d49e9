"""Batch scripts and their directives."""

import codecs
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rota.model.errors import Refused
from rota.slurm import script
from tests.slurm.helpers import endings, shown

INVALID = "sbatch: error: Invalid directive found in batch script: "
EXCLUSIVE = "sbatch: fatal: --mem, --mem-per-cpu, and --mem-per-gpu are mutually exclusive."


def submit(cluster, header, *flags, **options):
    (cluster.work / "s.sh").write_text(f"#!/bin/sh\n{header}\ntrue\n")
    return cluster.run("sbatch", "--parsable", "-H", *flags, "s.sh", **options)


def test_directives_are_read_as_slurm_reads_them(cluster):
    names = {
        '#SBATCH -J "a b"': "a b", "#SBATCH -J 'a b'": "a b", '#SBATCH --job-name="a b"': "a b",
        '#SBATCH -J a"b c"d': "ab cd", "#SBATCH -J a # it's": "a", "#SBATCH -J a#b": "a",
        '#SBATCH -J "a#b"': "a#b", "#SBATCH -J a\\#b": "a#b", "#SBATCH-J a": "a",
        "#SBATCH\t-J\ta": "a", "#SBATCH --job-name   a": "a", "#SBATCH -Ja": "a",
        "#SBATCH -J=a": "=a", "#SBATCH --j=a": "a", "#SBATCH -J $USER": "$USER",
        "#SBATCH -J a\n#SBATCH -J b": "b", "\n# c\n\n#SBATCH -J a": "a",
        "#SBATCH -J\n#SBATCH a": "a", "#SBATCH -J\n#SBATCH -t5": "-t5",
        "#SLURM -J a": "a", "#PBS -N a": "a", "#BSUB -J a": "a", "#PBS -N a\n#SBATCH -J b": "b",
        "  #SBATCH -J a": "s.sh", "# SBATCH -J a": "s.sh", "##SBATCH -J a": "s.sh",
        "#sbatch -J a": "s.sh", "#SBATCH": "s.sh", "set -e\n#SBATCH --bogus": "s.sh",
    }  # fmt: skip
    jobs = {header: submit(cluster, header).stdout.strip() for header in names}
    queue = dict(line.split(" ", 1) for line in cluster.ok("squeue", "-o", "%i %j").splitlines())
    assert {header: queue.get(job) for header, job in jobs.items()} == names


def test_bad_directives_get_slurms_errors(cluster):
    table = {
        "-J a\\ b": (255, INVALID + "b"),
        "--job-name = a": (255, INVALID + "a"),
        "--nice 5": (255, INVALID + "5"),
        "\N{EN DASH}J a": (255, INVALID + "\N{EN DASH}J"),
        '-J "a': (1, 'sbatch: fatal: s.sh: line 2: Unmatched `"` in [ -J "a]'),
        '-J ""': (255, "sbatch: option requires an argument -- 'J'"),
        "--job_name=a": (255, "sbatch: unrecognized option '--job_name=a'"),
        "--tim=5": (
            255,
            "sbatch: option '--tim=5' is ambiguous; possibilities: '--time' '--time-min'",
        ),
        "--mem=1G\n#SBATCH --mem-per-cpu=1G": (1, EXCLUSIVE),
    }
    runs = {text: submit(cluster, f"#SBATCH {text}") for text in table}
    assert {t: (r.returncode, r.stderr.splitlines()[0]) for t, r in runs.items()} == table


def test_the_command_line_beats_variables_which_beat_directives(cluster):
    header = "#SBATCH -J directive -t 1 --nodes=1 --mem=1G"
    env = {"SBATCH_JOB_NAME": "env", "SBATCH_TIMELIMIT": "2"}
    for flags, variables, expected in [
        ([], {"SLURM_JOB_NAME": "x", "SLURM_NTASKS": "3"}, "directive 00:01:00 1"),
        ([], env, "env 00:02:00 1"),
        (["-J", "cli", "--nodes=1"], env, "cli 00:02:00 1"),
    ]:
        job = submit(cluster, header, *flags, env=variables).stdout.strip()
        assert shown(cluster, job, "JobName", "TimeLimit", "NumTasks") == expected
    assert submit(cluster, header, "--mem-per-cpu=2G").stderr == EXCLUSIVE + "\n"
    job = cluster.ok("sbatch", "--parsable", "-H", "s.sh", "-J", "after").strip()
    assert shown(cluster, job, "JobName", "Command") == f"directive {cluster.work}/s.sh -J after"


@pytest.mark.parametrize(
    ("header", "why"),
    [
        ("#\n  #SBATCH -J a", "it is indented"),
        ("true\n#SBATCH -J a", "it comes after the first command"),
        ("cat <<END\n#SBATCH -J a\nEND", None),
    ],
)
def test_an_ignored_directive_draws_a_warning(cluster, header, why):
    done = submit(cluster, header)
    warning = f"sbatch: warning: s.sh: line 3: this #SBATCH is ignored because {why}\n"
    assert (done.returncode, done.stderr) == (0, warning if why else "")


@pytest.mark.parametrize(
    ("mark", "ending"), [(b"", b"\r\n"), (b"", b"\r"), (codecs.BOM_UTF8, b"\n")]
)
def test_a_script_saved_on_another_system_runs_like_a_clean_one(cluster, mark, ending):
    lines = [b"#!/bin/sh", b"#SBATCH -o out", b"", b"#SBATCH -J a", b"echo $SLURM_JOB_NAME", b""]
    (cluster.work / "s.sh").write_bytes(mark + ending.join(lines))
    cluster.ok("sbatch", "-W", "s.sh")
    assert (cluster.work / "out").read_bytes() == b"a\n"


def test_what_is_not_a_script_is_refused(cluster):
    table = {
        b"true\n": "For instance: #!/bin/sh",
        b"\n#!/bin/sh\n": "For instance: #!/bin/sh",
        b"": "Batch script is empty!",
        b" \n": "Batch script contains only whitespace!",
        b"#!/bin/sh\n\0": "contain a NULL character '\\0'.",
        "#!/bin/sh\n".encode("utf-16"): (
            "Batch script is saved as UTF-16, which no shell reads; save it as UTF-8."
        ),
    }
    for data, line in table.items():
        (cluster.work / "s.sh").write_bytes(data)
        assert endings(cluster, ["sbatch s.sh"]) == {"sbatch s.sh": (1, f"sbatch: error: {line}")}


@pytest.mark.parametrize(("operands", "name"), [([], "sbatch"), (["/dev/stdin"], "stdin")])
def test_a_script_may_come_from_standard_input(cluster, operands, name):
    cluster.ok("sbatch", "-W", "-o", "out", *operands, input="#!/bin/sh\necho $SLURM_JOB_NAME\n")
    assert cluster.read("out") == f"{name}\n"


def test_the_script_is_copied_at_submission(cluster):
    job = submit(cluster, "echo kept >out").stdout.strip()
    (cluster.work / "s.sh").unlink()
    cluster.ok("scontrol", "release", job)
    assert cluster.read("out") == "kept\n"


PIECES = [
    b"#SBATCH",
    b"#PBS",
    b"#BSUB",
    b"-l",
    b"-J",
    b"<<",
    *(bytes([c]) for c in b" \n\r\"'\\#=:\xff"),
]


@given(st.lists(st.sampled_from(PIECES), max_size=20))
def test_any_header_is_read_or_refused(pieces):
    with suppress(Refused):
        assert all(script.read_header(script.clean(b"#!/bin/sh\n" + b"".join(pieces))).words)


@given(st.lists(st.text("a \"'\\#$é", min_size=1)))
def test_quoted_words_reach_sbatch_whole(words):
    quoted = (word.replace("\\", "\\\\").replace('"', '\\"') for word in words)
    header = "#!/bin/sh\n" + "".join(f'#SBATCH "{word}" # it\'s\n' for word in quoted)
    assert script.read_header(header.encode()).words == words
