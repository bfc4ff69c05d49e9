"""The one table of job options, for sbatch, srun, `rota submit` and `rota run`.

In a variable's name, `*` is SBATCH for batch jobs, and SRUN or (outside a job) SLURM for srun.
"""

from rota.model.indexes import Indexes
from rota.model.units import parse_memory
from rota.slurm import values
from rota.slurm.getopt import Option
from rota.slurm.values import gpus, label, natural, one_of, positive

# fmt: off
JOB = [
    Option("-J --job-name=NAME", "name the job", label, "*_JOB_NAME"),
    Option("-p --partition=QUEUES", "queues that may run it", values.labels, "*_PARTITION"),
    Option("-t --time=LIMIT", "time limit: 90m, 1d12h, MINUTES or D-HH:MM:SS",
           values.time_limit, "*_TIMELIMIT"),
    Option("-N --nodes=N[-MAX]", "number of nodes", values.node_range),
    Option("-n --ntasks=N", "number of tasks", positive),
    Option("--ntasks-per-node --tasks-per-node=N", "tasks on each node", positive),
    Option("--ntasks-per-gpu=N", "tasks for each GPU", positive),
    Option("-c --cpus-per-task=N", "CPUs for each task", positive, "*_CPUS_PER_TASK"),
    Option("--cpus-per-gpu=N", "CPUs for each GPU", positive, "*_CPUS_PER_GPU"),
    Option("--mincpus=N", "least CPUs on each node", positive),
    Option("--mem=SIZE", "memory on each node: 500M, 1.5G; 0 is all",
           parse_memory, "*_MEM_PER_NODE"),
    Option("--mem-per-cpu=SIZE", "memory for each CPU", parse_memory, "*_MEM_PER_CPU"),
    Option("--mem-per-gpu=SIZE", "memory for each GPU", parse_memory, "*_MEM_PER_GPU"),
    Option("-G --gpus=[TYPE:]N", "GPUs in all", gpus, "*_GPUS"),
    Option("--gpus-per-node --gpus-per-socket=[TYPE:]N", "GPUs on each node",
           gpus, "*_GPUS_PER_NODE"),
    Option("--gpus-per-task=[TYPE:]N", "GPUs for each task", gpus, "*_GPUS_PER_TASK"),
    Option("--gres=gpu[:TYPE][:N]", "GPUs on each node", variables="*_GRES"),
    Option("--exclusive[=user]", "share no node with other jobs",
           one_of("exclusive", "user", "mcs", "oversubscribe"), "*_EXCLUSIVE"),
    Option("-O --overcommit", "book one task's CPUs on each node, however many run",
           variables="*_OVERCOMMIT"),
    Option("-w --nodelist=HOSTS", "nodes that it must have"),
    Option("-F --nodefile=FILE", "the same, from a file"),
    Option("-x --exclude=HOSTS", "nodes that it must not have"),
    Option("-C --constraint=FEATURES", "features that its nodes must have", label, "*_CONSTRAINT"),
    Option("-L --licenses=NAME[:N],...", "licences that it needs", values.licences),
    Option("-d --dependency=TYPE:ID", "wait for other jobs: afterok:7, afterany, singleton..."),
    Option("--kill-on-invalid-dep=yes|no", "cancel it if its dependency can never be met",
           one_of("yes", "no")),
    Option("-b --begin=TIME", "start no sooner than 16:00, tomorrow, now+1hour..."),
    Option("-H --hold", "wait until released"),
    Option("--nice[=N]", "lower its priority by N (100)", values.integer),
    Option("--priority=N", "set its priority outright; 0 holds it",
           lambda text: values.MAX_COUNT if text.upper() == "TOP" else natural(text)),
    Option("--signal=[B:]SIG[@SECONDS]", "signal the steps, or the script (B:), ahead of the limit",
           values.early_signal, "*_SIGNAL"),
    Option("-D --chdir --workdir=DIR", "working directory"),
    Option("-i --input=FILE", "standard input", variables="*_INPUT"),
    Option("-o --output=FILE", "standard output; %j is the job id, %A_%a the array task",
           variables="*_OUTPUT"),
    Option("-e --error=FILE", "standard error, if not with the output", variables="*_ERROR"),
    Option("--open-mode=append|truncate", "what to do with existing output",
           one_of("append", "truncate", "a", "t"), "*_OPEN_MODE"),
    Option("--export=ALL|NONE|VAR[=VALUE],...", "variables to pass on (ALL)", variables="*_EXPORT"),
    Option("--propagate[=ALL|NONE]", "whether to pass on resource limits (ALL)",
           values.propagates),
    Option("-A --account=NAME", "account to run under", label, "*_ACCOUNT"),
    Option("-q --qos=NAME", "QOS to run under", label, "*_QOS"),
    Option("--wckey=KEY", "workload key to record", label, "*_WCKEY"),
    Option("--comment=TEXT", "comment to record", label),
    Option("--gang=NAME:GROUP", "join this gang, and take a placeholder's room",
           variables="*_GANG"),
    Option("--test-only", "say when it would start, without submitting it"),
    Option("-Q --quiet", "print only errors"),
    Option("--reservation=NAME", "run in this advance reservation", label, "*_RESERVATION"),
    Option("--mail-type=TYPES", parse=values.mail_types),
]

BATCH = [
    Option("-a --array=INDEXES[%N]", "one task for each index of 0-9 or 1,3,5, at most N at once",
           variables="SBATCH_ARRAY_INX"),
    Option("--wrap=COMMAND", "run a shell command instead of a script"),
    Option("--container-image=IMAGE", "run the script in this image, on Kubernetes",
           label, "SBATCH_CONTAINER_IMAGE"),
    Option("-W --wait", "wait for the job, and exit as it does", variables="SBATCH_WAIT"),
    Option("--parsable", "print only the job id"),
    Option("--requeue", "run it again if its node fails (the default)", variables="SBATCH_REQUEUE"),
    Option("--no-requeue", "never run it again",
           variables="SBATCH_NO_REQUEUE", sets=("requeue", False)),
    Option("--ignore-pbs", "ignore #PBS and #BSUB lines", variables="SBATCH_IGNORE_PBS"),
]

STEP = [
    Option("-l --label", "start each line of output with its task's rank",
           variables="SLURM_LABELIO"),
    Option("-u --unbuffered", "pass output on without waiting for whole lines",
           variables="SLURM_UNBUFFEREDIO"),
    Option("--pty", "give the first task a terminal"),
    Option("-K --kill-on-bad-exit[=0|1]", "end all tasks when one fails",
           lambda text: bool(natural(text)), "SLURM_KILL_BAD_EXIT"),
    Option("-I --immediate[=SECONDS]", "give up unless it starts within this time", natural),
    Option("--jobid=ID", "run inside this job", positive),
    Option("--het-group --pack-group=N,...", "run in these parts of a heterogeneous job",
           Indexes.parse),
    Option("--overlap", "share the job's CPUs with its other steps", variables="SLURM_OVERLAP"),
    Option("--mpi=none|pmi", "whether to serve PMI, which MPICH needs (pmi)",
           one_of("none", "openmpi", "pmi", "pmi1", "pmi2", "list"), "SLURM_MPI_TYPE"),
]
# fmt: on

# These only hint at placement, or concern something that is not set up, so they change nothing.
ACCEPTED = """
    --acctg-freq= -B,--extra-node-info= --contiguous --cores-per-socket= --cpu-freq= --delay-boot=
    -m,--distribution= --get-user-env[= --gpu-bind= --gpu-freq= --gres-flags= --hint= -k,--no-kill[=
    --mail-user= --mcs-label= --mem-bind= --network= --ntasks-per-core= --ntasks-per-socket=
    --power= --prefer= --profile= -M,--clusters,--cluster= -s,--oversubscribe,--share
    --sockets-per-node= --spread-job --switches= --threads-per-core= --time-min= --tmp=
    --use-min-nodes -v,--verbose
"""
ACCEPTED_FOR_BATCH = "--wait-all-nodes="
ACCEPTED_FOR_STEPS = """
    --accel-bind= --cpu-bind,--cpu_bind= --exact --external-launcher -E,--preserve-env
    --quit-on-interrupt --resv-ports[= --slurmd-debug= -T,--threads= -W,--wait= --whole
    -X,--disable-status
"""
# Ignoring these would change the result, so they are refused by name.
REFUSED = """
    --bb= --bbf= --cluster-constraint= --container= --deadline= --export-file= --gid=
    --ntasks-per-tres= -S,--core-spec= --thread-spec= --uid= --reboot
"""
REFUSED_FOR_STEPS = """
    --bcast[= --epilog= --multi-prog --prolog= -r,--relative= --task-epilog=
    --task-prolog= -Z,--no-allocate
"""


def hidden(spellings: str) -> list[Option]:
    return [Option(word.replace(",", " ")) for word in spellings.split()]


def refused(spellings: str) -> list[Option]:
    return [Option(word.replace(",", " "), is_refused=True) for word in spellings.split()]


SBATCH_OPTIONS = [*BATCH, *JOB, *hidden(f"{ACCEPTED} {ACCEPTED_FOR_BATCH}"), *refused(REFUSED)]
SRUN_OPTIONS = [
    *STEP,
    *JOB,
    *hidden(ACCEPTED + ACCEPTED_FOR_STEPS),
    *refused(REFUSED + REFUSED_FOR_STEPS),
]
