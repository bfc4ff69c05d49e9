"""Running the site's commands that tell people something: of a node, or of their own job."""

import asyncio
import logging
import os
import subprocess
from concurrent.futures import ThreadPoolExecutor

from rota.controller import environment
from rota.controller.call import printable
from rota.engine.cluster import Notice
from rota.engine.mail import Letter
from rota.model.units import long_duration

log = logging.getLogger(__name__)

_TIMEOUT_S = 60
# Apart, so that a large array's mail never delays news of a node.
_runners, _mailers = ThreadPoolExecutor(4), ThreadPoolExecutor(4)
# People's mail filters and Slurm's mail programs look for these words.
_HEADLINES = {
    "begin": "Began",
    "end": "Ended",
    "fail": "Failed",
    "requeue": "Requeued",
    "invalid_depend": "Invalid dependency",
    "time_limit": "Reached time limit",
    **{f"time_limit_{n}": f"Reached {n}% of time limit" for n in (50, 80, 90)},
}


def notify(command: tuple[str, ...], notice: Notice | Letter) -> None:
    if isinstance(notice, Letter):
        if notice.config.mail:
            _mailers.submit(_mail, notice)
        return
    log.warning("node %s is %s: %r", notice.node, notice.event, notice.reason)
    facts = {"ROTA_EVENT": notice.event, "ROTA_NODE": notice.node, "ROTA_REASON": notice.reason}
    if command:
        asyncio.get_running_loop().run_in_executor(_runners, _run, command, facts)


def _mail(letter: Letter) -> None:
    """A job's name can neither add a header nor begin a line, where mail(1) takes commands."""
    config, occasion, job, _ = letter
    assert job.spec.mail
    subject = printable(_subject(letter))
    facts = environment.about(config.name, job) | {
        "SLURM_JOB_MAIL_TYPE": _HEADLINES[occasion],
        "SLURM_JOB_STATE": job.state,
    }
    body = [subject, f"Cluster: {config.name}", *[f"Why: {job.detail}"] * bool(job.detail)]
    text = "".join(f"{printable(line)}\n" for line in body)
    _run((*config.mail, "-s", subject, job.spec.mail.address), facts, text)


def _subject(letter: Letter) -> str:
    _, occasion, job, is_for_array = letter
    news = f"Name={job.work.name} {_HEADLINES[occasion]}"
    if is_for_array:
        outcome = f", {job.state}" if job.ended_at else ""
        return f"Slurm Array Summary Job_id={job.array_id}_* ({job.array_id}) {news}{outcome}"
    if job.run and occasion == "begin":
        news += f", Queued time {long_duration(job.run.started_at - job.submitted_at)}"
    elif job.ended_at:
        news += f", Run time {long_duration(job.elapsed_s(job.ended_at))}, {job.state}"
        news += f", ExitCode {max(0, job.run.code) if job.run else 0}"
    which = f"Array Task Job_id={job.label} ({job.id})" if job.array_id else f"Job_id={job.id}"
    return f"Slurm {which} {news}"


def _run(command: tuple[str, ...], facts: environment.Variables, text: str = "") -> None:
    variables = os.environb | environment.encode(facts)
    try:
        subprocess.run(command, env=variables, input=text.encode(), timeout=_TIMEOUT_S, check=True)
    except (OSError, ValueError, subprocess.SubprocessError) as error:
        log.error("%s failed: %s", command[0], error)
