"""mint makes its results on the GPU, and its optimizers and schedulers do not wait for it."""

import pytest

from cellnet import Parameter, Tensor, mint
from cellnet.common._tree import leaves
from cellnet.experimental import optim
from tests.conformance import mint_samples as samples
from tests.conformance.mint_samples import converted, member
from tests.ut.test_mint import DRAWS

pytestmark = [pytest.mark.usefixtures("one_gpu"), pytest.mark.filterwarnings("ignore:torch.* is deprecated")]


def test_every_result_is_on_the_gpu():
    results = {name: draw() for name, draw in DRAWS.items()}
    for path, calls in converted(samples.FUNCTIONS, Tensor).items():
        results[path] = [member(mint, path)(*args, **kwargs) for args, kwargs in calls]
    for name, cases in converted(samples.LAYERS, Tensor).items():
        kind = getattr(mint.nn, name)
        results[name] = [kind(*args, **kwargs).set_train()(*inputs) for (args, kwargs), *inputs in cases]
    on_cpu = [name for name, found in results.items() if any(getattr(x, "device", "") == "CPU" for x in leaves(found))]
    assert on_cpu == []


@pytest.mark.parametrize("name", samples.OPTIMIZERS)
def test_an_update_and_a_schedulers_step_wait_for_nothing(name, waits):
    optimizer = getattr(optim, name)([Parameter(samples.V)], 0.1, **samples.OPTIMIZERS[name][1])
    scheduler, gradients = optim.lr_scheduler.CosineAnnealingLR(optimizer, 2), [Tensor(samples.W)]
    assert waits(lambda: (optimizer(gradients), scheduler.step())) == []
    assert optimizer.get_lr().item() == pytest.approx(0.05)
