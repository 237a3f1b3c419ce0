"""Train steps, subclasses of them and of Optimizer, loss scaling and mixed precision."""

import numpy as np

from tests.conformance.harness import call, options, parameters, randn, set_weights

#: What each step's input is multiplied by.
FACTORS = (1, 1, 1, np.inf, 1, 1, 1, np.inf, np.inf)


def _parts(ms, **arguments):
    net = set_weights(ms, ms.nn.Dense(3, 2))
    return ms.nn.WithLossCell(net, ms.nn.MSELoss()), ms.nn.Momentum(net.trainable_params(), 0.1, 0.9, **arguments)


def _frozen(value):
    """MindSpore returns Parameters themselves, and arrays that share their memory."""
    return [_frozen(item) for item in value] if isinstance(value, tuple) else np.array(value.asnumpy())


def _train(ms, step, factors=(1, 1, 1)):
    return [_frozen(step(randn(ms, 4, 3) * float(factor), randn(ms, 4, 2))) for factor in factors], parameters(step)


def train_one_step(ms):
    return _train(ms, ms.nn.TrainOneStepCell(*_parts(ms)))


def train_one_step_with_sens_and_a_loss_for_each_element(ms):
    network, optimizer = _parts(ms, loss_scale=16.0)
    network = ms.nn.WithLossCell(network.backbone_network, ms.nn.MSELoss("none"))
    return _train(ms, ms.nn.TrainOneStepCell(network, optimizer, sens=2.0))


def train_one_step_returns_gradients(ms):
    loss, gradients = ms.nn.TrainOneStepCell(*_parts(ms), return_grad=True)(randn(ms, 4, 3), randn(ms, 4, 2))
    return loss, dict(gradients)


def subclass_of_train_one_step(ms):
    class Clipped(ms.nn.TrainOneStepCell):
        def construct(self, data, label):
            loss = self.network(data, label)
            grads = self.grad(self.network, self.weights)(data, label, ms.ops.ones_like(loss) * self.sens)
            grads = self.grad_reducer(grads)
            self.optimizer(tuple(ms.ops.clip_by_value(grad, -0.5, 0.5) for grad in grads))
            return loss

    step = Clipped(*_parts(ms), sens=2.0)
    return _train(ms, step), step.reducer_flag, step.parallel_mode


def subclass_of_optimizer(ms):
    class Sign(ms.nn.Optimizer):
        def __init__(self, params):
            super().__init__([0.3, 0.2, 0.1], params, weight_decay=0.5, loss_scale=2.0)
            self.last = self._parameters.clone(prefix="last", init="zeros")

        def construct(self, gradients):
            gradients = self.decay_weight(self.flatten_gradients(gradients))
            gradients = self.scale_grad(self.gradients_centralization(gradients))
            rate = self.get_lr()
            self.assignadd(self.global_step, self.global_step_increase_tensor)

            def apply(weight, last, grad):
                ms.ops.assign(weight, weight - rate * (grad + last))
                ms.ops.assign(last, grad)
                return True

            return self.hyper_map(apply, self._parameters, self.last, gradients)

    network, _ = _parts(ms)
    return _train(ms, ms.nn.TrainOneStepCell(network, Sign(network.trainable_params())))


def with_eval_cell(ms):
    net, data, label = set_weights(ms, ms.nn.Dense(3, 2)), randn(ms, 4, 3), randn(ms, 4, 2, dtype=np.float16)
    return [ms.nn.WithEvalCell(net, ms.nn.MSELoss(), cast)(data, label) for cast in (False, True)]


def _loss_scale_step(ms):
    class Step(ms.nn.TrainOneStepWithLossScaleCell):
        def get_overflow_status(self, status, compute_output):
            """MindSpore's own has no CPU kernel."""
            return ms.ops.logical_not(ms.amp.all_finite(compute_output))

    return Step


def dynamic_loss_scale(ms):
    return _train(ms, _loss_scale_step(ms)(*_parts(ms), ms.nn.DynamicLossScaleUpdateCell(2.0, 2, 2)), FACTORS)


def fixed_loss_scale(ms):
    return _train(ms, _loss_scale_step(ms)(*_parts(ms), ms.nn.FixedLossScaleUpdateCell(8.0)), FACTORS[2:5])


def loss_scale_as_a_tensor(ms):
    step = _loss_scale_step(ms)(*_parts(ms), ms.Tensor(8.0))
    step.set_sense_scale(ms.Tensor(4.0))
    return _train(ms, step)


def loss_scalers(ms):
    history = []
    for scaler in (ms.amp.DynamicLossScaler(2, 2, 2), ms.amp.StaticLossScaler(4)):

        def step(x, scaler=scaler):
            results = scaler.scale(x), scaler.unscale((x,))
            return results, scaler.adjust(ms.amp.all_finite((x,)))

        history.append([call(ms, step, ms.Tensor(np.float32([1, factor]))) for factor in (*FACTORS, np.inf, np.inf, 1)])
    return history


def loss_scale_managers(ms):
    history = []
    for manager in (ms.amp.DynamicLossScaleManager(4, 2, 2), ms.amp.FixedLossScaleManager()):
        for factor in FACTORS:
            manager.update_loss_scale(factor == np.inf)
            history.append(float(manager.get_loss_scale()))
        history.append((manager.get_drop_overflow_update(), type(manager.get_update_cell()).__name__))
    return history


def train_network_with_a_scale_that_the_optimizer_removes(ms):
    network, optimizer = _parts(ms, loss_scale=64.0)
    manager = ms.amp.FixedLossScaleManager(64.0, drop_overflow_update=False)
    return _train(ms, ms.amp.build_train_network(network, optimizer, loss_scale_manager=manager))


def _level(level):
    @options(rtol=1e-2, atol=3e-3)
    def case(ms):
        def network():
            layers = [ms.nn.Dense(3, 4), ms.nn.LayerNorm((4,), epsilon=1e-3), ms.nn.ReLU(), ms.nn.Dense(4, 2)]
            return set_weights(ms, ms.nn.SequentialCell(layers))

        outputs = ms.amp.auto_mixed_precision(network(), level)(randn(ms, 4, 3))
        net = network()
        optimizer = ms.nn.SGD(net.trainable_params(), 0.1)
        step = ms.amp.build_train_network(net, optimizer, ms.nn.MSELoss(), level, loss_scale_manager=None)
        return outputs, _train(ms, step)[0], parameters(net)

    return case


CASES = {f"level {level}": _level(level) for level in ("O0", "O2", "O3", "auto")}
