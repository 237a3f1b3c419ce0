import gc

import cellnet
from cellnet import Tensor, compiler

phases = []


def test_a_garbage_collectors_callback_is_no_side_effect_of_the_step():
    double, thresholds = cellnet.jit(lambda x: x * 2), gc.get_threshold()
    gc.callbacks.append(lambda phase, info: phases.append(phase))
    gc.set_threshold(100)
    try:
        assert double(Tensor(1.0)).item() == 2
    finally:
        gc.callbacks.pop()
        gc.set_threshold(*thresholds)
    assert phases
    assert gc.isenabled()
    assert compiler.stats(double).op_by_op_calls == 0
