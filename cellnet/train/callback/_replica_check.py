"""A check that the replicas of a data-parallel job still have the same weights."""

from cellnet import _checks, _messages, nn
from cellnet._io.stored_tensors import checksum
from cellnet.train._callback_protocol import Callback, RunContext
from cellnet.train._rank_group import RankGroup


class ReplicaCheck(Callback):
    """Every `steps` steps, warns on rank 0 if the ranks' trained weights differ in any bit. Every rank needs one."""

    def __init__(self, steps: int = 1000) -> None:
        self._steps = _checks.integer("ReplicaCheck", "steps", steps)

    def on_train_step_end(self, run_context: RunContext) -> None:
        params = run_context.original_args()
        if params.cur_step_num % self._steps == 0:
            self.check(params.train_network)

    def check(self, step: nn.Cell) -> list[str]:
        """Compare now, and return the names of the weights that differ. All ranks of the train `step` call it."""
        team = RankGroup.of_step(step)
        team = team if team.group else RankGroup.of_job()
        weights = [weight for weight in step.trainable_params() if not weight.layerwise_parallel]
        first, *others = team.gather([checksum(weight._storage) for weight in weights])
        apart = [rank for rank, theirs in enumerate(others, 1) if theirs != first]
        names = [w.name for n, w in enumerate(weights) if any(theirs[n : n + 1] != [first[n]] for theirs in others)]
        if names and team.rank == 0:
            _messages.warn(
                f"The replicas have drifted apart: on rank(s) {apart}, {len(names)} of {len(weights)} weights differ "
                f"from rank 0's, first {names[0]!r}. Look for code that changes a weight or a rate on some ranks "
                "alone, and for gradients that skip the reducer. If the ranks' batches differ in shape, it may be "
                "only rounding, since one rank then runs op by op while another is compiled."
            )
        return names
