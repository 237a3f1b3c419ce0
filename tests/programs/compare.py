"""Run the programs on cellnet in one process, and print a line of JSON on each. CELLNET_COMPILE=0 only traces them."""

import contextlib
import io
import json
import runpy
import sys
import traceback
import warnings
from pathlib import Path

import numpy as np

import cellnet
from cellnet.compiler import stats
from tests.programs import printed


def compare(name):
    """Run one program: what it printed, how far that is from the recording, and how its calls ran."""
    cellnet.set_context(mode=cellnet.PYNATIVE_MODE)
    with contextlib.redirect_stdout(io.StringIO()) as output:
        variables = runpy.run_path(str(printed.PROGRAMS[name]), run_name="__main__")
    actual, expected = printed.parse(output.getvalue()), printed.recorded()[name]["printed"]
    step = stats(variables.get("train_step") or variables["train_net"])
    return {
        "difference": np.abs([np.subtract(actual[key], values) for key, values in expected.items()]).max(),
        "traces": step.traces,
        "graphs": len(step.graphs),
        "compiled": step.compiled,
        "op_by_op_calls": step.op_by_op_calls,
        "printed": actual,
    }


def main():
    names = printed.chosen(__doc__)
    # What `cellnet run --mindspore` and running a script put on the path.
    sys.path[:0] = [str(Path(cellnet.__file__).parent / "cli" / "_as_mindspore"), str(printed.DIRECTORY)]
    # A fall back to op by op warns, in whichever Cell or function it happens.
    warnings.simplefilter("error", cellnet.CellnetWarning)
    for name in names:
        try:
            result = compare(name)
        except Exception:
            result = {"error": traceback.format_exc()}
        print(json.dumps({"program": name, **result}), flush=True)


if __name__ == "__main__":
    main()
