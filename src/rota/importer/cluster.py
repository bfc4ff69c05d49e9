"""The settings of slurm.conf that hold for the whole cluster."""

import re

from rota.importer.draft import Draft, Renames, renamed, take, word
from rota.importer.lines import Line
from rota.importer.omissions import Weight
from rota.model.units import format_duration, parse_time_limit
from rota.slurm.values import licences, natural, positive

_DEFAULT_MAX_JOB_ID = 67_043_328
_DAY_S = 86400
# The head of Slurm's file `job_state`: a version, a time, and then the last job id.
_JOB_STATE = re.compile(rb"\0\0\0\x11PROTOCOL_VERSION\0.{10}(.{4})", re.DOTALL)


def seconds(text: str) -> str:
    return format_duration(natural(text))


def minutes(text: str) -> str | None:
    limit_s = None if text.lower() == "none" else parse_time_limit(text)
    return format_duration(limit_s) if limit_s else None


_CLUSTER: Renames = {
    "clustername": ("name", str.lower),
    "killwait": ("kill_after", seconds),
    "minjobage": ("keep_finished", lambda text: seconds(text) if natural(text) else None),
    "slurmdtimeout": ("lost_after", seconds),
    "mailprog": ("mail", lambda text: [text] if text else None),
}
_HOOKS = {"prolog": "prolog", "epilog": "housekeeping", "healthcheckprogram": "health_check"}
_WEIGHTS = {
    "age": "age",
    "fairshare": "fair_share",
    "qos": "qos",
    "partition": "queue",
    "jobsize": "size",
}


def translate(draft: Draft, settings: Line) -> None:
    draft.tables["cluster",] |= renamed(settings, _CLUSTER)
    enforced = take(settings, "accountingstorageenforce", str.lower)
    draft.tables["accounting",]["require_association"] = enforced not in ("", "0", "none") or None
    draft.tables["licenses",] |= take(settings, "licenses", licences)
    _hooks(draft, settings)
    _priority(draft, settings)


def _hooks(draft: Draft, settings: Line) -> None:
    timeout_s = take(settings, "prologepilogtimeout", natural, "0")
    interval_s = take(settings, "healthcheckinterval", natural, "0")
    for key, section in _HOOKS.items():
        is_check = section == "health_check"
        # A pattern of files cannot be run, and without an interval Slurm runs no check.
        if re.fullmatch(r"/[^*?\[]+", word(settings, key)) and (interval_s or not is_check):
            name, length_s = ("interval", interval_s) if is_check else ("timeout", timeout_s)
            command = [settings.pop(key).text]
            draft.tables[section,] |= {"command": command, name: minutes(f"{length_s}s")}
            if is_check:
                draft.note(
                    f"HealthCheckProgram={command[0]}", "it is run, but a failure drains the node"
                )


def _priority(draft: Draft, settings: Line) -> None:
    """With no weights, jobs go in order of arrival, as they do in Slurm."""
    table = draft.tables["priority",]
    is_basic = take(settings, "prioritytype", str.lower).endswith("basic")
    for key, name in _WEIGHTS.items():
        if key == "jobsize" and word(settings, "priorityfavorsmall") == "yes":
            continue  # Rota can favour only large jobs.
        table[name] = take(settings, f"priorityweight{key}", natural, "0") * (not is_basic)
    # Slurm's age reaches its weight and stops. Rota's grows at the same rate, and goes on.
    longest_s = take(settings, "prioritymaxage", parse_time_limit, 0) or 7 * _DAY_S
    table["age"] = min(2**31, -(-table["age"] * _DAY_S // longest_s))
    table |= renamed(
        settings, {"prioritydecayhalflife": ("half_life", lambda t: minutes(t) or "0")}
    )


def first_job_id(draft: Draft, settings: Line, job_state: bytes, chosen: int | None) -> None:
    """No id may be used again, or its job would overwrite an old `slurm-ID.out`."""
    least, saved = take(settings, "firstjobid", natural, 0), _JOB_STATE.match(job_state)
    if chosen or saved:
        first = chosen or max(least, int.from_bytes(saved[1] if saved else b"") + 1)
    else:
        first = least or take(settings, "maxjobid", positive, _DEFAULT_MAX_JOB_ID) + 1
        risk = "old output may be overwritten" if least else "it is above all that Slurm can give"
        why = f"Slurm's last id is not known, so {risk}; --first-job-id=N goes on from a known one"
        draft.note(
            f"first_job_id = {first}", why, weight=Weight.PROTECTION if least else Weight.OTHER
        )
    draft.tables["cluster",]["first_job_id"] = first
