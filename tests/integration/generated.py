"""Shell lines from Hypothesis, for Slurm and Rota both. They stay clear of the deliberate
differences that docs/slurm.md lists, and print no ids, since a refusal may use one up."""

import shlex

from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

from tests.integration.peer import answers, on_slurm, script_of

CONFIG = '[cluster]\nname = "peer"\n[queues.main]\ndefault = true\ndefault_mem_per_cpu = "100M"\n'
PRELUDE = """
exec 2>/dev/null
held() { format=$1; shift; id=$(sbatch -H --parsable "$@") && squeue -h -j $id -o "$format"; }
sbatch -Q -W -J finished -t 90 -w n1 --mem=1536 --wrap 'exit 3'
sbatch -Q -H -J a_rather_long_name -t 1-2:3 -N2 -c2 --mem=1G --comment=hello --wrap true
for _ in $(seq 300); do sacct -nj 1.batch | grep -q FAILED && break; sleep 0.1; done
"""


def one(*choices):
    return st.sampled_from(choices)


def joined(*parts):
    return st.tuples(*(st.just(p) if isinstance(p, str) else p for p in parts)).map("".join)


def some(part, between, least=1, most=4):
    return st.lists(part, min_size=least, max_size=most).map(between.join)


def number(least, most):
    return st.integers(least, most).map(str)


def line(template, argument):
    return argument.map(lambda text: template.replace("{}", shlex.quote(text)))


def span(most):
    pairs = st.tuples(st.integers(0, most), st.integers(0, 30))
    return pairs.map(lambda pair: f"{pair[0]}-{sum(pair)}")


clock = some(number(0, 120) | one("00", "07"), ":")
times = st.one_of(
    clock,
    joined(number(0, 30), "-", clock),
    one("UNLIMITED", "infinite", "-1", "1-", "1.5", "abc", "1:x", "1 2", "--1"),
)
memory = st.one_of(
    joined(number(1, 16000), one("", "M", "m", "MB", "mb")),
    joined(number(1, 15), one("G", "g", "GB", "gB")),
    joined(number(1, 5_000_000), one("K", "k", "KB")),
    one("0", "-1", "G", "1B", "1 G", "1x"),
)
indexes = number(0, 99) | span(99) | joined(span(99), ":", number(1, 9))
arrays = joined(some(indexes, ","), one("", "") | joined("%", number(1, 9))) | one("5-1", "a", "1-")
padded = st.integers(0, 20).map(lambda first: f"{first:03}-{first + 3:03}")
brackets = joined("[", some(number(0, 120) | span(12) | padded, ",", most=3), "]")
host = joined(one("n", "gpu-", "r1n"), number(0, 12) | one("", "007") | brackets)

name = one("a", '"a b"', "'a b'", 'a"b c"d', '"a#b"', "a\\#b", "a#b", "$USER", "a b", '"a')
directive = st.one_of(
    joined(one("-J ", "-J", "--job-name=", "--job-name ", "--job=", "--comment="), name),
    joined(one("-t ", "--time=", "--time   ", "--tim="), number(1, 999)),
    joined(one("-c ", "-c", "--cpus-per-task=", "--cpus-per-t "), number(0, 4)),
    joined(one("--mem=", "--mem ", "--mem-per-cpu="), number(1, 3), one("", "G")),
    one("--nice", "--nice=5", "--nice 5", "-N2", "--exclusive", "-p main", "-p nope", "--bogus"),
)
mark = one(*["#SBATCH "] * 6, "#SBATCH\t", "#SBATCH", " #SBATCH ", "# SBATCH ", "##SBATCH ")
header = some(joined(mark, directive, one("", "", " # note")) | one("", "# c", "true"), "\n")

width = one("", "") | joined(one("", "."), number(1, 25))
suffix = one("", " ", "|", ",", " x ")


def short_format(letters):
    return joined(one("", ">"), some(joined("%", width, one(*letters), suffix), ""))


def long_format(names):
    cased = one(*names.split()).flatmap(lambda name: one(name, name.lower(), name.upper()))
    return some(joined(cased, one("") | joined(":", width, one("", "|", "x"))), ",")


def sacct_format(names):
    """Each field once, since Slurm gives all uses of one the width of the last."""
    size = one("") | joined(one("%", "%-"), number(2, 30))
    chosen = st.lists(one(*names.split()), min_size=1, max_size=4, unique=True)
    return chosen.flatmap(lambda some: st.tuples(*(joined(n, size) for n in some))).map(",".join)


accounted = sacct_format("JobID JobName State ExitCode NCPUS NodeList ReqMem Timelimit User")

KINDS = [
    line("held %l --time={} --wrap true", times),
    line("held %m --mem={} --wrap true", memory),
    line("held %K --array={} --wrap true", arrays),
    line("scontrol show hostnames {}", some(host, ",")),
    line("scontrol show hostlist {}", some(joined(one("n", "g"), number(0, 12)), ",", most=8)),
    line("printf '#!/bin/sh\\n%s\\ntrue\\n' {} | held '%j|%k|%l|%c|%m|%D|%y|%h|%P'", header),
    line("squeue -j 2 -o {}", short_format("AbcCDEfFhijkKlLmMnNPqrRtTuUvwxy")),
    line(
        "squeue -j 2 -O {}", long_format("JobID Name State StateCompact TimeLimit NumCPUs Reason")
    ),
    line("sinfo -o {}", short_format("aAcCDFlLmNPRtT")),
    line("sinfo -N -O {}", long_format("NodeList Partition CPUs Memory StateLong CPUsState")),
    line("sacct -j 1 -o {}", accounted),
    line("sacct -j 1 -Xp -o {}", accounted),
]


def draw(strategy, count):
    found = []

    @settings(max_examples=count, phases=[Phase.generate], suppress_health_check=list(HealthCheck))
    @given(strategy)
    def collect(text):
        found.append(text)

    collect()
    return found


def differences(cluster, folder, count):
    """Of `count` lines of each kind, those that get two answers: Slurm's, and Rota's."""
    lines = list(dict.fromkeys(text for kind in KINDS for text in draw(kind, count)))
    script = PRELUDE + script_of(lines)
    no_limit = "PartitionName=main MaxTime=UNLIMITED"
    output = on_slurm(f"scontrol update {no_limit}\n{script}", folder, "--cpus", "4", timeout_s=900)
    theirs = answers(lines, output, folder)
    assert sum(answer.endswith("[exit 0]\n") for answer in theirs.values()) > len(lines) / 2

    cluster.up("--nodes=2", "--cpus=4", "--mem=16000", config=CONFIG)
    (cluster.work / "script").write_text(script)
    with open(cluster.work / "output", "w") as file:
        cluster.spawn("bash", "script", stdout=file).wait()
    ours = answers(lines, cluster.read("output"), cluster.work)
    pairs = ((text, theirs[text], ours[text]) for text in lines)
    return "".join(f"$ {text}\n{one}{other}" for text, one, other in pairs if one != other)
