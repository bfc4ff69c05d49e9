"""What an integration test needs from the machine. Under CI, a lack is a failure."""

import os
import pwd
import shutil
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
CLIENTS = Path(sys.prefix, "clients", "bin")
SYSTEM_PYTHON = "/usr/bin/python3"  # Other users may not be able to read ours.


def require(condition, what):
    if not condition:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {what}")


def require_programs(*names):
    for name in names:
        require(shutil.which(name, path=f"{os.environ['PATH']}:/usr/sbin"), f"the program {name}")


def require_root():
    require(os.geteuid() == 0, "root")


def as_user(name):
    """Options for a command of one of the machine's standing accounts."""
    require_root()
    require(os.path.exists(SYSTEM_PYTHON), SYSTEM_PYTHON)
    account = pwd.getpwnam(name)
    return {"user": account.pw_uid, "group": account.pw_gid, "extra_groups": []}
