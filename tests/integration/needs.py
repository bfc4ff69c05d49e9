"""What an integration test needs from the machine. Under CI, a lack is a failure."""

import os
import shutil

import pytest


def require(condition, what):
    if not condition:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {what}")


def require_programs(*names):
    for name in names:
        require(shutil.which(name, path=f"{os.environ['PATH']}:/usr/sbin"), f"the program {name}")


def require_root():
    require(os.geteuid() == 0, "root")
