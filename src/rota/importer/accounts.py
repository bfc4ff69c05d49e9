"""From `sacctmgr dump` and `sacctmgr -P show qos` to commands for Rota's sacctmgr."""

import re
import shlex

from rota.importer.draft import Draft
from rota.importer.lines import Line, Setting
from rota.importer.omissions import Weight
from rota.model.accounts import NORMAL, ROOT, QosFlag
from rota.model.config import PreemptMode
from rota.model.errors import Refused
from rota.model.limits import RESOURCES
from rota.slurm import sacctmgr_fields as fields
from rota.slurm.values import listed

_RECORD = re.compile(
    r"(?i)(cluster|parent|account|user|qos)\s*-\s*('[^']*+'|\"[^\"]*+\"|[^:]*+)(.*)"
)
# A colon may also be in a time, or in the name of a type of GPU.
_SETTING = re.compile(r"""(\w++)=('[^']*+'|"[^"]*+"|(?:[^:]|(?<=gpu):|:(?=[0-9]))*+)""")
_SHARES_OF_PARENT = "2147483647"
_FLAGS = {flag.lower() for flag in QosFlag}


class Accounts:
    def __init__(self, draft: Draft) -> None:
        self._draft, self._parent = draft, ROOT
        self._qos: dict[str, list[str]] = {}  # the settings of those that were defined
        self._named_qos = {t["qos"] for p, t in draft.tables.items() if p[1:] and t.get("qos")}
        self._associations: list[list[str]] = []

    def read(self, text: str, name: str) -> None:
        if not text.strip():
            raise Refused(f"{name} is empty", "the command that wrote it may have failed")
        headings: list[str] = []
        for number, row in enumerate(map(str.strip, text.splitlines()), start=1):
            where = f"{name}:{number}"
            if not row or row.startswith("#"):
                continue
            if record := _RECORD.fullmatch(row):
                pairs = _SETTING.findall(record[3])
                self._add(record[1].lower(), record[2].strip("'\" "), _line(pairs, where))
            elif row.lower().startswith("name|"):
                headings = row.split("|")
            elif headings and len(cells := row.split("|")) == len(headings):
                filled = [pair for pair in zip(headings[1:], cells[1:], strict=True) if pair[1]]
                self._add("qos", cells[0], _line(filled, where))
            else:
                raise Refused(f"{where} is not from `sacctmgr dump` or `sacctmgr -P show qos`")

    def commands(self) -> str:
        """For standard input. Every QOS is added first, since one may name another."""
        for name in sorted(self._named_qos - self._qos.keys()):
            why = (
                "its limits are not known; give the output of `sacctmgr -P show qos` as a file too"
            )
            self._draft.note(f"QOS {name}", why, weight=Weight.PROTECTION)
        lines = [["add", "qos", n] for n in sorted((self._named_qos | self._qos.keys()) - {NORMAL})]
        lines += [["modify", "qos", name, "set", *own] for name, own in self._qos.items() if own]
        return "".join(shlex.join(words) + "\n" for words in (*lines, *self._associations))

    def _add(self, kind: str, name: str, line: Line) -> None:
        if kind == "parent":
            self._parent = name.lower()
            return
        which = [f"Account={self._parent}"] * (kind == "user")
        if kind == "user":
            which += [f"Partition={line.pop('partition').text}"] if "partition" in line else []
            if "defaultaccount" in line and line["defaultaccount"].text.lower() != self._parent:
                del line["defaultaccount"]
            if "adminlevel" in line and line["adminlevel"].text.lower().startswith("admin"):
                del line["adminlevel"]
                cluster = self._draft.tables["cluster",]
                cluster["administrators"] = sorted({*cluster.get("administrators", ()), name})
        settings = self._supported(line, kind, name)
        kind, name = ("account", ROOT) if kind == "cluster" else (kind, name)
        if kind == "qos":
            self._qos[name.lower()] = settings
        elif name == ROOT and which in ([], [f"Account={ROOT}"]):  # These are built in.
            self._associations += [["modify", kind, name, *which, "set", *settings]] * bool(
                settings
            )
        else:
            which = which or [f"Parent={self._parent}"]
            self._associations.append(["add", kind, name, *which, *settings])

    def _supported(self, line: Line, kind: str, name: str) -> list[str]:
        settings = []
        for key, setting in line.items():
            field = fields.find(key, fields.QOS if kind == "qos" else fields.ASSOCIATION)
            items = (
                [setting.text] if key in ("description", "organization") else listed(setting.text)
            )
            kept = [item for item in items if field and field.set and _is_known(key, item.lower())]
            if lost := ",".join(item for item in items if item not in kept):
                self._draft.leave_out({key: setting._replace(text=lost)}, f"{kind} {name}")
            if key in ("qos", "qoslevel", "defaultqos", "preempt"):
                self._named_qos |= {item.lower().lstrip("+-") for item in kept} - {NORMAL}
            if key == "fairshare" and kept == [_SHARES_OF_PARENT]:
                kept = ["parent"]
            settings += [f"{setting.key}={','.join(kept)}"] * bool(kept)
        return settings


def _is_known(key: str, item: str) -> bool:
    if "tres" in key:
        return item.partition("=")[0] in RESOURCES
    choices = {"flags": _FLAGS, "preemptmode": {"cluster", *PreemptMode}}
    return item in choices.get(key, {item})


def _line(pairs: list[tuple[str, str]], where: str) -> Line:
    return {key.lower(): Setting(key, text.strip("'\" "), where) for key, text in pairs}
