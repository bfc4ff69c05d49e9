"""The same command lines go to a real Slurm and to Rota, and must get the same answers."""

from pathlib import Path

import pytest

from tests.integration import generated
from tests.integration.peer import answers, on_slurm, script_of

CONFIG = '[cluster]\nname = "peer"\n[queues.main]\ndefault = true\nmax_time = "7d"\n'

# Both clusters count ids from 1. Refusals come last, because some use up an id in Slurm.
# `show` leaves out the lines that hold a priority, a process id or a running clock.
PRELUDE = """
await() { for _ in $(seq 300); do eval "$1" && return; sleep 0.1; done; false; }
show() { scontrol show job "$1" | grep -Ev 'Priority=|AllocNode|RunTime='; }
export SBATCH_MEM_PER_NODE=100 SBATCH_TIMELIMIT=5
"""
LINES = r"""
sbatch -J a_rather_long_name -n2 --mem=1536 --gres=gpu:1 -w n1 --wrap 'srun sleep 99'
sbatch --parsable -H -t 1-2:3:4 --comment=hi --wrap true
printf '#!/bin/sh\n#SBATCH -J "a b" -H # note\n#SBATCH --array=1-9:2%%2\n' | sbatch
sbatch -Q -d afterok:1,afterany:3,after:2+5 -c2 --wrap true
sbatch -Q -b now+1hour -a 1-13:2 --wrap true
sbatch -Q -w n2 --wrap 'exit 137'
sbatch -Q -w n2 --wrap 'kill -9 $$'
sbatch -W -w n2 -o 'o-%x-%4j-%a' --wrap 'env | sort >env; exit 3'
ls o-*
grep -E '^SLURM_(JOB|N|CPUS|TASKS|MEM|PROCID|LOCALID)' env
await '[ "$(squeue -h -s -j 1.0)" ] && [ "$(sacct -nX -j 6,7,8 | grep -c FAILED)" = 3 ]'
squeue -S i -j 2,3,4
squeue -S i -j 1,2,3 -o '%i|%.9j|%4T|%l|%m|%b|%c|%C|%D|%B|%K|%k|%R'
squeue -j 4 -O jobid:4,Dependency:,statecompact:.4x
squeue -j 5 -o %i
squeue -j 2 -o '%.3l|%3L|%2M|%3R|%3N|%5V'; sinfo -o '%3P|%3l|%2N'
squeue -j 2 -o '%.3L|%.2M|%.3R|%.3N|%.5V'; sinfo -o '%.3P|%.3l|%.2N'
squeue -j 1,2 -S i --noconvert -o '%%i|%m'
squeue -j 1 -s -o '%i %j %A %l %N'
squeue -j 3 -r -S i -o '%i %F %K'
squeue -j 6,7 -t all -S i -o '%i %t %R'
squeue -j 2 -o %all
squeue -j 99998,99999
squeue -j 99999
squeue -j ''
squeue -t bogus
sinfo
sinfo -N
sinfo -s
sinfo -t down
sinfo -T
sinfo -a -o '%P %l %c %m %C %F'
show 1
show 3
show 7
scontrol show hostnames 'n[01-03,7],g[1-2]x[1-2]'
scontrol show hostlist n1,n2,n3,n5,n04
scontrol show node nope
sacct -j 6,7,8
sacct -j 6 -p --units=G -o jobid,state,reqmem,alloctres,nodelist,timelimit
sacct -j 8 -X -o jobid%3,state%-20,jobname
sacct --helpformat
scancel 3_3 '3_[7-9]'; squeue -j 3 -o %i
scontrol update JobId=2 TimeLimit=7 Name=new; squeue -j 2 -o '%j %l'
scontrol hold 4; squeue -j 4 -o %r
scontrol release 6
scancel 99999
scancel
srun -l echo hi
srun sh -c 'exit 3'
srun nosuchcmd
scontrol create reservation Res=a_long_name StartTime=now+1day Duration=30 Nodes=n2 Users=root
sinfo -T
sbatch -p nope --wrap true
sbatch --mem=1T --wrap true
sbatch --mem=abc --wrap true
sbatch -n 0 --wrap true
sbatch -a 5-1 --wrap true
sbatch --tim=5 --wrap true
echo true | sbatch
""".strip().splitlines()

SCRIPT = PRELUDE + script_of(LINES)


def test_output_and_exit_codes_match_a_real_slurm(fresh, tmp_path):
    theirs = answers(LINES, on_slurm(SCRIPT, tmp_path, "--cpus", "4", "--gpus", "2"), tmp_path)
    fresh.up("--nodes=2", "--cpus=4", "--mem=16000", "--gpus=2", config=CONFIG)
    assert answers(LINES, fresh.ok("bash", "-c", SCRIPT), fresh.work) == theirs


@pytest.mark.timeout(400)
def test_limits_take_precedence_and_give_reasons_as_in_a_real_slurm(fresh, tmp_path):
    script = Path(__file__).with_name("limits.sh").read_text()
    settings = (
        "AccountingStorageEnforce=associations,limits,qos,safe",
        "SchedulerParameters=sched_interval=1,bf_interval=1",
        *(f"PartitionName={queue} Nodes=ALL QOS=normal" for queue in "ab"),
    )
    flags = [word for setting in settings for word in ("--set", setting)]
    theirs = on_slurm(script, tmp_path, "--cpus", "64", "--gpus", "4", *flags)
    config = CONFIG + '[queues.a]\nqos = "normal"\n[queues.b]\nqos = "normal"'
    fresh.up("--nodes=2", "--cpus=64", "--mem=256000", "--gpus=4", config=config)
    assert fresh.ok("bash", "-c", script).splitlines() == theirs.splitlines()
    assert theirs.count("PENDING") > 20 and theirs.count("refused") > 10


@pytest.mark.timeout(400)
def test_generated_headers_values_and_formats_get_the_same_answers(fresh, tmp_path):
    assert not (found := generated.differences(fresh, tmp_path, count=30)), found
