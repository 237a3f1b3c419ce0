"""Hand-written train steps are one graph, and give what the same loop gives in torch."""

import numpy as np
import pytest
import torch

import cellnet
from cellnet import ParameterTuple, Tensor, jit, nn
from cellnet.compiler import stats

BATCHES = [torch.from_numpy(batch) for batch in np.random.default_rng(0).standard_normal((6, 5, 3), np.float32)]


def twins(outputs=1):
    """A Dense and a torch layer with the same weights, each with an optimizer."""
    layer = torch.nn.Linear(3, outputs)
    net = nn.Dense(3, outputs, Tensor(layer.weight.detach().numpy()), Tensor(layer.bias.detach().numpy()))
    return net, nn.Momentum(net.trainable_params(), 0.1, 0.9), layer, torch.optim.SGD(layer.parameters(), 0.1, 0.9)


def squared(output, target=1):
    return ((output - target) ** 2).mean()


def descend(optimizer, loss):
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()


def run_as_one_graph(step):
    for batch in BATCHES:
        step(Tensor(batch))
    counts = stats(step)
    assert (counts.traces, len(counts.graphs), counts.op_by_op_calls) == (1, 1, 0)


def assert_equal(parameters, expected):
    for found, wanted in zip(parameters, expected, strict=True):
        np.testing.assert_allclose(found.asnumpy(), wanted.detach().numpy(), rtol=1e-4, atol=1e-6)


def test_a_jit_function_over_value_and_grad_with_a_moving_average():
    net, optimizer, layer, reference = twins()
    averages = ParameterTuple(net.trainable_params()).clone("ema")
    gradient = cellnet.value_and_grad(lambda x: squared(net(x)), None, optimizer.parameters)

    @jit
    def step(x):
        loss, grads = gradient(x)
        optimizer(grads)
        for average, weight in zip(averages, optimizer.parameters, strict=True):
            average.set_data(0.8 * average + 0.2 * weight)
        return loss

    run_as_one_graph(step)
    expected = [weight.detach().clone() for weight in layer.parameters()]
    for batch in BATCHES:
        descend(reference, squared(layer(batch)))
        expected = [0.8 * old + 0.2 * new for old, new in zip(expected, layer.parameters(), strict=True)]
    assert_equal([*optimizer.parameters, *averages], [*layer.parameters(), *expected])


def test_accumulating_over_three_batches_equals_one_step_on_their_sum():
    net, optimizer, layer, reference = twins()
    totals, count = optimizer.parameters.clone("total", "zeros"), cellnet.Parameter(0, requires_grad=False)

    @jit
    def step(x):
        grads = cellnet.grad(lambda x: squared(net(x)), None, optimizer.parameters)(x)
        for total, grad in zip(totals, grads, strict=True):
            total.set_data(total + grad)
        count.set_data(count + 1)
        if count % 3 == 0:
            optimizer(totals)
            for total in totals:
                total.set_data(0.0)

    run_as_one_graph(step)
    for group in (BATCHES[:3], BATCHES[3:]):
        descend(reference, sum(squared(layer(batch)) for batch in group))
    assert_equal(optimizer.parameters, layer.parameters())


@pytest.mark.usefixtures("graph_mode")
def test_a_gan_with_two_optimizers():
    critic, critic_optimizer, torch_critic, torch_critic_optimizer = twins()
    generator, generator_optimizer, torch_generator, torch_generator_optimizer = twins(3)

    def critic_loss(critic, generator, x):
        return squared(critic(x + 1)) + squared(critic(generator(x)), 0)

    class Step(nn.Cell):
        def construct(self, x):
            by_critic = cellnet.grad(critic_loss, None, critic_optimizer.parameters)
            critic_optimizer(by_critic(critic, generator, x))
            by_generator = cellnet.grad(lambda x: squared(critic(generator(x))), None, generator_optimizer.parameters)
            generator_optimizer(by_generator(x))

    run_as_one_graph(Step())
    for batch in BATCHES:
        descend(torch_critic_optimizer, critic_loss(torch_critic, torch_generator, batch))
        descend(torch_generator_optimizer, squared(torch_critic(torch_generator(batch))))
    assert_equal(critic.trainable_params(), torch_critic.parameters())
    assert_equal(generator.trainable_params(), torch_generator.parameters())
