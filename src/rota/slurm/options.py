"""The one table of job options, for sbatch, srun, `rota submit` and `rota run`.

In a variable's name, `*` is SBATCH for batch jobs, and SRUN or (outside a job) SLURM for srun.
"""

from rota.model import gpu_binding
from rota.model.indexes import Indexes
from rota.model.units import parse_memory
from rota.slurm import caveats, values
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
    Option("--gpu-bind=HOW", "each task's GPUs: none, per_task:N, single:N or map_gpu:0,1",
           gpu_binding.parse, "*_GPU_BIND"),
    Option("--exclusive[=user]", "share no node with other jobs",
           one_of("exclusive", "user", "mcs", "oversubscribe"), "*_EXCLUSIVE",
           caveat=caveats.AMONG_USERS),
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
    Option("--mail-type=TYPES", "when to send mail: BEGIN, END, FAIL, ALL...", values.mail_types),
    Option("--mail-user=ADDRESS", "where to send it", label),
    Option("--get-user-env[=MODE]", "set HOME, USER, LOGNAME, SHELL and PATH if they are unset"),
    Option("--ntasks-per-core=N", parse=positive, variables="*_NTASKS_PER_CORE"),
    Option("--ntasks-per-socket=N", parse=positive, variables="*_NTASKS_PER_SOCKET"),
    Option("--threads-per-core=N", parse=positive, variables="*_THREADS_PER_CORE"),
    Option("-m --distribution=ORDER", parse=label, variables="*_DISTRIBUTION",
           caveat=caveats.OUT_OF_BLOCKS),
    Option("--contiguous", caveat=caveats.ON_SEVERAL_NODES),
    Option("-k --no-kill[=off]", variables="*_NO_KILL", caveat=caveats.ON_SEVERAL_NODES),
    Option("--tmp=SIZE", parse=parse_memory, caveat=caveats.ABOVE_ZERO),
    Option("--time-min=TIME", parse=values.time_limit),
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
    Option("--external-launcher", "the same, for an MPI library's launcher"),
    Option("-W --wait=SECONDS", "end the other tasks this long after the first has ended",
           natural, "SLURM_WAIT", caveat=caveats.WITH_NEIGHBOURS),
    Option("-E --preserve-env", "keep the job's SLURM_NTASKS and SLURM_NNODES"),
    Option("--mpi=none|pmi", "whether to serve PMI, which MPICH needs (pmi)",
           one_of("none", "openmpi", "pmi", "pmi1", "pmi2", "list"), "SLURM_MPI_TYPE"),
]
# fmt: on

# These reach the job and its steps in variables, such as SLURM_GPU_BIND.
PASSED_ON = {
    key: f"SLURM_{key.upper().replace('-', '_')}"
    for key in (
        "distribution",
        "gpu-bind",
        "ntasks-per-core",
        "ntasks-per-socket",
        "threads-per-core",
    )
}
# These only hint at placement, or concern something that is not set up, so they change nothing.
ACCEPTED = """
    --acctg-freq= -B,--extra-node-info= --cores-per-socket= --cpu-freq= --delay-boot= --gpu-freq=
    --gres-flags= --hint= --mcs-label= --mem-bind= --network= --power= --prefer= --profile=
    -M,--clusters,--cluster= -s,--oversubscribe,--share --sockets-per-node= --spread-job --switches=
    --use-min-nodes -v,--verbose
"""
ACCEPTED_FOR_BATCH = "--wait-all-nodes="
ACCEPTED_FOR_STEPS = """
    --accel-bind= --cpu-bind,--cpu_bind= --exact --quit-on-interrupt --slurmd-debug= -T,--threads=
    --whole -X,--disable-status
"""
# Ignoring these would change the result, so they are refused by name.
REFUSED = """
    --bb= --bbf= --cluster-constraint= --container= --deadline= --gid= --ntasks-per-tres=
    -S,--core-spec= --thread-spec= --uid= --reboot
"""
REFUSED_FOR_BATCH = "--batch= --export-file="
REFUSED_FOR_STEPS = """
    --bcast[= --bcast-exclude= --compress[= --epilog= --multi-prog --prolog= -r,--relative=
    --resv-ports[= --send-libs[= --task-epilog= --task-prolog= --x11[= -Z,--no-allocate
"""


def hidden(spellings: str) -> list[Option]:
    return [Option(word.replace(",", " ")) for word in spellings.split()]


def refused(spellings: str) -> list[Option]:
    return [Option(word.replace(",", " "), is_refused=True) for word in spellings.split()]


SBATCH_OPTIONS = [
    *BATCH,
    *JOB,
    *hidden(ACCEPTED + ACCEPTED_FOR_BATCH),
    *refused(REFUSED + REFUSED_FOR_BATCH),
]
SRUN_OPTIONS = [
    *STEP,
    *JOB,
    *hidden(ACCEPTED + ACCEPTED_FOR_STEPS),
    *refused(REFUSED + REFUSED_FOR_STEPS),
]
