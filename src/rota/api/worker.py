"""What a job of `rota.Executor` runs: one pickled call, whose outcome it leaves in a file."""

import pickle
import sys
import traceback
from pathlib import Path

import cloudpickle


def main(function: Path, call: Path) -> int:
    try:
        with function.open("rb") as file:
            sys.path[:] = pickle.load(file)  # The function may be in the caller's own modules.
            work = pickle.load(file)
        args, kwargs = pickle.loads(call.read_bytes())
        outcome, trace = cloudpickle.dumps(work(*args, **kwargs)), ""
    except BaseException as error:
        trace = traceback.format_exc()
        try:
            outcome = cloudpickle.dumps(error)
        except Exception:
            outcome = pickle.dumps(RuntimeError(f"{error!r}, which cannot be pickled"))
    # The outcome is pickled on its own, so that the trace is had even if that cannot be loaded.
    unfinished = call.with_suffix(".part")
    unfinished.write_bytes(pickle.dumps((outcome, trace)))
    unfinished.replace(call.with_suffix(".result"))
    return bool(trace)


if __name__ == "__main__":
    sys.exit(main(*map(Path, sys.argv[1:])))
