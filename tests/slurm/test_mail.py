"""--mail-type, through the site's program."""

import re

from tests.cluster import eventually

MAILER = """#!/bin/sh
{ printf '%s|' "$@" "$SLURM_JOB_STATE"; wc -l; } > "$0.$$" && mv "$0.$$" "$0.$$.sent"
"""


def test_mail_goes_out_on_the_occasions_asked_for_and_names_stay_text(fresh):
    (mailer := fresh.work / "mailer").write_text(MAILER)
    mailer.chmod(0o755)
    fresh.up("--cpus=8", config=f'[cluster]\nmail = ["{mailer}"]')

    def submit(command, types, *flags):
        return fresh.submit(command, f"--mail-type={types}", "--mail-user=a@b.org", *flags)

    submit("exit 3", "ALL", "-Ja\nBcc: c\n~!id")
    submit("true", "FAIL")
    submit("sleep 600", "TIME_LIMIT,TIME_LIMIT_50", "-t4s")
    submit("true", "INVALID_DEPEND", "-dafterok:1")
    submit("exit $SLURM_ARRAY_TASK_ID", "BEGIN,END", "-a0-2")
    submit("true", "END,ARRAY_TASKS", "-a4")
    for address in ("-oQ/tmp", "|id", "/tmp/file", "a@b\nBcc: c", "a b"):
        done = fresh.run("sbatch", "--mail-type=END", f"--mail-user={address}", "--wrap=true")
        assert done.returncode == 1 and "is not a mail address" in done.stderr

    name = r"Name=a\nBcc: c\n~!id"
    expected = [
        f"Job_id=1 {name} Began, Queued time T|a@b.org|RUNNING",
        f"Job_id=1 {name} Failed, Run time T, FAILED, ExitCode 3|a@b.org|FAILED",
        "Job_id=3 Name=wrap Reached 50% of time limit|a@b.org|RUNNING",
        "Job_id=3 Name=wrap Reached time limit, Run time T, TIMEOUT, ExitCode 0|a@b.org|TIMEOUT",
        "Job_id=4 Name=wrap Invalid dependency|a@b.org|PENDING",
        "Array Summary Job_id=5_* (5) Name=wrap Began|a@b.org|RUNNING",
        "Array Summary Job_id=5_* (5) Name=wrap Ended, FAILED|a@b.org|FAILED",
        "Array Task Job_id=8_4 (8) Name=wrap Ended, Run time T, COMPLETED, ExitCode 0"
        "|a@b.org|COMPLETED",
    ]
    eventually(lambda: len(list(fresh.work.glob("*.sent"))) >= len(expected))
    sent = [re.sub(r"\d\d:\d\d:\d\d", "T", path.read_text()) for path in fresh.work.glob("*.sent")]
    assert sorted(sent) == sorted(f"-s|Slurm {line}|2\n" for line in expected)


def test_without_a_mailer_any_address_is_accepted(cluster):
    assert cluster.submit("true", "--mail-type=ALL", "--mail-user=<your address>")
