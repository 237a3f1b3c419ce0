"""Has MindSpore 2.10 load and run the export of each case, and compares its results with cellnet's.

    python -m tests.mindir.oracle /path/to/oracle/bin/python

It writes `signatures.txt`, the ways of calling a primitive that MindSpore has thus accepted, and `mindspore.mindir`, a
file of MindSpore's own. The tests read both, and need no MindSpore.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

HERE = Path(__file__).resolve().parent


def under_cellnet(python):
    from tests.mindir import cases, interpreter

    signatures = set()
    with tempfile.TemporaryDirectory() as folder:
        for case in cases.CASES:
            path = Path(folder, f"{case.__name__}.mindir")
            inputs, results = cases.exported(case, path)
            np.savez(path.with_suffix(".inputs.npz"), *inputs)
            np.savez(path.with_suffix(".results.npz"), *cases.flat(results), calls=len(results))
            signatures |= interpreter.Graph(path).signatures()
        subprocess.run([python, __file__], cwd=folder, check=True)
    (HERE / "signatures.txt").write_text("".join(f"{line}\n" for line in sorted(signatures)))


def under_mindspore():
    import mindspore as ms

    def flat(value):
        return [leaf for item in value for leaf in flat(item)] if isinstance(value, tuple) else [value.asnumpy().copy()]

    ms.set_context(mode=ms.GRAPH_MODE)
    for path in sorted(Path().glob("*.mindir")):
        inputs, expected = (dict(np.load(path.with_suffix(f".{kind}.npz"))) for kind in ("inputs", "results"))
        graph, calls = ms.nn.GraphCell(ms.load(str(path))), expected.pop("calls")
        results = [y for _ in range(calls) for y in flat(graph(*map(ms.Tensor, inputs.values())))]
        for result, (name, wanted) in zip(results, expected.items(), strict=True):
            assert (result.shape, result.dtype) == (wanted.shape, wanted.dtype), (path, name)
            assert wanted.dtype.kind == "f" or np.array_equal(result, wanted)
            np.testing.assert_allclose(result, wanted, rtol=1e-4, atol=1e-5, err_msg=f"{path} {name}")
        print(f"{path.stem}: {len(results)} results agree")
    dense = ms.nn.Dense(2, 1, ms.Tensor([[2.0, 3.0]]), has_bias=False)
    ms.export(dense, ms.Tensor([[1.0, 1.0]]), file_name=str(HERE / "mindspore"), file_format="MINDIR")
    (HERE / "mindspore.mindir").chmod(0o644)


if __name__ == "__main__":
    under_cellnet(sys.argv[1]) if sys.argv[1:] else under_mindspore()
