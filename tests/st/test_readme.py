import re

from tests import jobs

pytestmark = jobs.starts_jobs


def test_the_readmes_program_learns_at_two_ranks(tmp_path):
    (program,) = re.findall(r"```python\n(.*?)```", (jobs.ROOT / "README.md").read_text(), re.DOTALL)
    (tmp_path / "train.py").write_text(program)
    outcome = jobs.run([*jobs.CELLNET, "run", "-n", 2, "train.py"], {"CELLNET_COMPILE": "0"}, tmp_path)
    losses = re.findall(r"rank \d: loss (\d+\.\d+)", outcome.stdout)
    assert len(losses) == 2, outcome.output
    assert max(map(float, losses)) < 0.1  # It starts near 4.
