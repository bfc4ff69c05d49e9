import pytest
from hypothesis import given
from hypothesis import strategies as st

from rota.model.job import Cause, Exit, Job, Run, Share, State, Step, StepId
from rota.model.spec import Request, Spec
from rota.model.usage import MOST_POINTS, Part, Usage, extended, points
from rota.monitor.advice import Advisor, Ceilings
from rota.monitor.outcome import Outcome, outcome_of

GB = 2**30


def run(request=None, state=State.COMPLETED, nodes=1, tasks=1, cpus=4, gpus=0, **used):
    """By default, one that used its 4 CPUs, 4G and an hour well."""
    shares = tuple(Share(f"n{n}", tasks, cpus, 4096, tuple(range(gpus))) for n in range(nodes))
    request = request or Request(cpus_per_task=cpus)
    job = Job(1, Spec("u", request=request, time_limit_s=3600), state=state)
    job.run, mean = Run(0, "main", shares, 0), used.get("mean_cpus", nodes * cpus)
    fair = Outcome(job, job.run, 3000, 0, mean, mean, [3 * GB], [90] * gpus, 0, nodes, 1)
    return fair._replace(**used)


def advice(*runs, is_over=True, ceilings=(0, 0)):
    return Advisor(list(runs), is_over, Ceilings(*ceilings)).lines()


def options(*runs, **context):
    return " ".join(line.split()[1] for line in advice(*runs, **context) if "#SBATCH" in line)


SMALL = {"node_peaks": [GB // 2], "elapsed_s": 600}
PER_CPU = Request(cpus_per_task=4, memory_per_cpu_mb=1024)


@pytest.mark.parametrize(
    ("runs", "expected"),
    [
        ([run()], ""),
        ([run(mean_cpus=1.02, **SMALL)], "--cpus-per-task=1 --mem=700M --time=00:13:00"),
        ([run(mean_cpus=7.9)], "--cpus-per-task=8"),
        ([run(mean_cpus=1, most_cpus=4)], ""),
        ([run(mean_cpus=None, most_cpus=0)], ""),
        # The hungriest task decides, for each resource.
        (
            [run(mean_cpus=1, **SMALL), run(mean_cpus=2, elapsed_s=9)],
            "--cpus-per-task=2 --time=00:13:00",
        ),
        ([run(**SMALL), run(state=State.OUT_OF_MEMORY, elapsed_s=9)], "--mem=8G"),
        ([run(state=State.TIMEOUT, node_peaks=[GB], elapsed_s=3610)], "--time=02:00:00"),
        ([run(state=State.FAILED, **SMALL)], ""),
        ([run(node_peaks=[5 * GB], elapsed_s=3500)], "--mem=7G --time=01:15:00"),
        # Fewer CPUs must not take the memory with them.
        ([run(PER_CPU, mean_cpus=1)], "--cpus-per-task=1 --mem-per-cpu=4G"),
        ([run(Request(tasks=4), tasks=4, mean_cpus=1)], "--ntasks=1"),
        ([run(Request(tasks=4), tasks=4, mean_cpus=1, tasks_used=4)], ""),
        ([run(nodes=2, mean_cpus=4, nodes_used=1)], "--nodes=1"),
        ([run(Request(gpus=4, gpu_type="a100"), gpus=4, gpu_means=[90, 0, 0, 0])], "--gpus=a100:1"),
        ([run(Request(gpus=2), gpus=2, gpu_means=[])], ""),
    ],
)
def test_what_to_ask_for(runs, expected):
    assert options(*runs) == expected


def test_nothing_is_lowered_while_tasks_remain():
    assert options(run(**SMALL), is_over=False) == ""


def test_advice_stays_within_the_queue():
    late, starved = run(state=State.TIMEOUT, elapsed_s=3600), run(state=State.OUT_OF_MEMORY)
    assert options(late, starved, ceilings=(5400, 6000)) == "--mem=6000M --time=01:30:00"
    memory, time = advice(late, starved, ceilings=(3600, 4096))
    assert "OUT_OF_MEMORY" in memory and "TIMEOUT" in time and "#SBATCH" not in memory + time


def test_a_run_whose_node_was_lost_has_its_last_sample_or_nothing():
    job = run(state=State.NODE_FAIL).job
    job.run.ended_at = 100
    steps = [Step(StepId(1, 0, -1), job.run.shares, 0, exits={"n0": Exit(100, (1,), Cause.LOST)})]
    assert outcome_of(job, steps, Usage(0, {"n0": Part(50, 100)}), None, 200).mean_cpus == 2
    for stored in (steps, []):
        lost = outcome_of(job, stored, None, None, 200)
        assert (lost.mean_cpus, lost.node_peaks) == (None, [])


@given(st.integers(1, 1500), st.sampled_from([1, 3, 600]))
def test_thinning_keeps_the_length_the_mean_and_the_peak(count, period_s):
    history = b""
    for n in range(1, count + 1):
        history = extended(history, n * period_s, n % 4, 1000 * (n == 1), None)
    kept = points(history)
    assert min(count, MOST_POINTS // 4) <= len(kept) <= MOST_POINTS
    assert sum(point.span_s for point in kept) == kept[-1].until_s == count * period_s
    cpu_s = sum(point.busy_cpus * point.span_s for point in kept)
    assert cpu_s == pytest.approx(sum(n % 4 for n in range(count + 1)) * period_s, rel=1e-4)
    assert max(point.memory_bytes for point in kept) == 1000
