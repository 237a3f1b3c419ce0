"""Record what the programs print under MindSpore. Run it from the repository's root with a Python that has it."""

import importlib.metadata
import json
import subprocess
import sys
import tempfile

from tests.programs import printed


def main():
    names = printed.chosen(__doc__)
    version = importlib.metadata.version("mindspore")
    recording = printed.recorded()
    for name in names:
        # MindSpore writes dumps into the working directory.
        with tempfile.TemporaryDirectory() as scratch:
            run = subprocess.run([sys.executable, printed.PROGRAMS[name]], cwd=scratch, capture_output=True, text=True)
        if run.returncode:
            sys.exit(f"{run.stderr}\nMindSpore could not run {name}, so nothing was recorded.")
        recording[name] = {"mindspore": version, "printed": printed.parse(run.stdout)}
        print(name, recording[name]["printed"], flush=True)
    lines = [f'"{name}": {json.dumps(recording[name])}' for name in printed.PROGRAMS if name in recording]
    printed.RECORDING.write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main()
