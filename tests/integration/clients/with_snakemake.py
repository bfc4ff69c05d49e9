import signal
import subprocess
import time
from pathlib import Path

Path("Snakefile").write_text("""
rule good:
    output: "good.txt"
    resources: mem_mb=100, runtime=5
    shell: "printenv SLURM_STEP_ID > {output}"
rule bad:
    output: "bad.txt"
    shell: "exit 3"
rule slow:
    output: "slow.txt"
    shell: "sleep 600"
""")
snakemake = "snakemake", "--executor=slurm", "--jobs=2", "--keep-going", "--nolock"

# Side by side, since the plugin always sleeps for 40 s before it first looks at its jobs.
with subprocess.Popen([*snakemake, "slow"], stderr=subprocess.PIPE, text=True) as interrupted:
    next(line for line in interrupted.stderr if "has been submitted" in line)
    while not subprocess.check_output(["squeue", "--steps=1.0", "--noheader"]):
        time.sleep(0.2)
    interrupted.send_signal(signal.SIGINT)
    often = "--slurm-init-seconds-before-status-checks=1"
    done = subprocess.run([*snakemake, often, "good", "bad"], capture_output=True, text=True)
    interrupted.communicate()

assert done.returncode == 1 and "SLURM status is: 'FAILED'" in done.stderr, done.stderr
assert Path("good.txt").read_text() == "0\n"
