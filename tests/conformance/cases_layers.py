"""The layers, in training and in evaluation."""

from collections import OrderedDict

import numpy as np

from tests.conformance.harness import differentiate, options, parameters, randint, randn, set_weights, uniform

IMAGE, SEQUENCE = (2, 2, 5, 4), (3, 2, 4)


def _layer(name, shape, *args, **kwargs):
    return lambda ms: differentiate(ms, set_weights(ms, getattr(ms.nn, name)(*args, **kwargs)), randn(ms, *shape))


def _at_kinks(name, *args):
    points = np.array([-7, -3, -1.5, -0.2, 0, 0.3, 2, 3, 6, 8], np.float32)
    return lambda ms: differentiate(ms, getattr(ms.nn, name)(*args), ms.Tensor(points))


def _trained_then_evaluated(name, shape, **kwargs):
    def case(ms):
        norm = set_weights(ms, getattr(ms.nn, name)(shape[1], **kwargs))
        return [differentiate(ms, norm.set_train(mode), randn(ms, *shape) * 2 + 1) for mode in (True, True, False)]

    return case


def _recurrent(name, state=False, lengths=None, **kwargs):
    def case(ms):
        net = set_weights(ms, getattr(ms.nn, name)(4, 3, **kwargs)).set_train(not kwargs.get("dropout"))
        x = randn(ms, *((2, 3, 4) if kwargs.get("batch_first") else SEQUENCE))
        count = kwargs.get("num_layers", 1) * (1 + kwargs.get("bidirectional", False))
        parts = [randn(ms, count, 2, 3) for _ in range(state * (2 if name == "LSTM" else 1))]
        seq_length = lengths and ms.Tensor(np.array(lengths, np.int32))

        def run(x, *parts):
            return net(x, (parts if name == "LSTM" else parts[0]) if parts else None, seq_length)

        return differentiate(ms, run, x, *parts, weights=net.trainable_params()), _names(net)

    return case


def _attention(query=SEQUENCE, key=(4, 2, 4), value=(4, 2, 4), call=None, **kwargs):
    def case(ms):
        net = set_weights(ms, ms.nn.MultiheadAttention(4, 2, **kwargs))
        extra = {name: ms.Tensor(v) if isinstance(v, np.ndarray) else v for name, v in (call or {}).items()}
        inputs = [randn(ms, *shape) for shape in (query, key, value)]
        result = differentiate(ms, lambda q, k, v: net(q, k, v, **extra), *inputs, weights=net.trainable_params())
        return result, _names(net)

    return case


def _names(cell):
    return [(p.name, p.shape, p.dtype, p.requires_grad) for p in cell.get_parameters()]


PADDED_KEYS = np.array([[False, False, True, True], [False, False, False, True]])
LATER_KEYS = np.triu(np.ones((3, 4), bool), 1)
SCORES = np.cos(np.arange(48, dtype=np.float32)).reshape(4, 3, 4)
TRANSPOSED = (1, 2, 3, 2)
ELEMENTWISE = (
    "ReLU", "ReLU6", "LeakyReLU", "PReLU", "ELU", "GELU", "SiLU", "Mish", "Sigmoid", "Tanh", "HSigmoid", "HSwish",
)  # fmt: skip

CASES = {
    "Dense": _layer("Dense", (2, 3), 3, 4),
    "Dense over three axes with no bias": _layer("Dense", (2, 2, 3), 3, 2, has_bias=False),
    "Dense over a vector": _layer("Dense", (3,), 3, 2),
    **{
        f"Dense with {name}": options(traced=False)(_layer("Dense", (2, 3), 3, 2, activation=name))
        for name in map(str.lower, (*ELEMENTWISE, "Softmax", "LogSoftmax"))
    },
    "Conv2d": _layer("Conv2d", IMAGE, 2, 3, 3),
    "Conv2d same with an odd cell": _layer("Conv2d", IMAGE, 2, 2, (2, 3), 2, has_bias=True),
    "Conv2d valid and dilated": _layer("Conv2d", IMAGE, 2, 2, 2, (2, 1), "valid", dilation=2),
    "Conv2d padded in groups": _layer("Conv2d", IMAGE, 2, 4, 3, 2, "pad", (1, 0, 2, 1), group=2),
    "Conv1d": _layer("Conv1d", (2, 2, 6), 2, 3, 3, 2, has_bias=True),
    "Conv1d valid and dilated": _layer("Conv1d", (2, 2, 6), 2, 3, 2, pad_mode="valid", dilation=2),
    "Conv1d padded in groups": _layer("Conv1d", (2, 2, 6), 2, 4, 3, pad_mode="pad", padding=2, group=2),
    "Conv2dTranspose": _layer("Conv2dTranspose", TRANSPOSED, 2, 3, (3, 4), 2, has_bias=True),
    "Conv2dTranspose same with gaps": _layer("Conv2dTranspose", TRANSPOSED, 2, 1, (1, 2), (2, 4), has_bias=True),
    "Conv2dTranspose valid": _layer("Conv2dTranspose", TRANSPOSED, 2, 1, (3, 2), (2, 4), "valid", dilation=(1, 2)),
    "Conv2dTranspose padded in groups": _layer("Conv2dTranspose", TRANSPOSED, 2, 4, 3, 2, "pad", (1, 0, 2, 1), group=2),
    "Conv2dTranspose with output_padding": _layer(
        "Conv2dTranspose", TRANSPOSED, 2, 1, 3, (2, 3), "pad", 1, (1, 2), has_bias=True
    ),
    "MaxPool2d": _layer("MaxPool2d", IMAGE, 3),
    "MaxPool2d same": _layer("MaxPool2d", IMAGE, 3, 2, "same"),
    "MaxPool2d padded with indices": _layer("MaxPool2d", IMAGE, 3, 2, "pad", 1, return_indices=True, ceil_mode=True),
    "AvgPool2d": _layer("AvgPool2d", IMAGE, (3, 2)),
    "AvgPool2d same": _layer("AvgPool2d", IMAGE, 3, 2, "same"),
    "AvgPool2d same and even": _layer("AvgPool2d", IMAGE, 3, 1, "same"),
    "AvgPool2d padded": _layer("AvgPool2d", IMAGE, 3, 2, "pad", (1, 0)),
    "AvgPool2d not counting the padding": _layer("AvgPool2d", IMAGE, 3, 2, "pad", 1, True, False),
    "AvgPool2d with a divisor": _layer("AvgPool2d", IMAGE, 2, 2, "pad", divisor_override=3),
    "AdaptiveAvgPool2d": _layer("AdaptiveAvgPool2d", IMAGE, 1),
    "AdaptiveAvgPool2d uneven": _layer("AdaptiveAvgPool2d", IMAGE, (3, None)),
    "Flatten": _layer("Flatten", (2, 3, 2)),
    "Flatten some axes": _layer("Flatten", (2, 1, 3, 2), 1, 2),
    "Identity": _layer("Identity", (2, 3)),
    **{
        f"Pad {mode}": _layer("Pad", (1, 2, 3), ((0, 0), (1, 0), (1, 2)), mode)
        for mode in ("CONSTANT", "REFLECT", "SYMMETRIC")
    },
    "Dropout in evaluation": _layer("Dropout", (2, 3), p=0.5),
    **{name: _at_kinks(name) for name in ELEMENTWISE},
    "LeakyReLU steeper than one": _at_kinks("LeakyReLU", 2.0),
    "GELU exact": _at_kinks("GELU", False),
    "PReLU by channel": _layer("PReLU", (2, 3, 2), 3, [0.1, 0.2, 0.3]),
    "Softmax": _layer("Softmax", (2, 3)),
    "Softmax along the batch": _layer("Softmax", (2, 3), 0),
    "LogSoftmax": _layer("LogSoftmax", (2, 3, 2), 1),
    "BatchNorm1d": _trained_then_evaluated("BatchNorm1d", (4, 3)),
    "BatchNorm1d over a length": _trained_then_evaluated("BatchNorm1d", (2, 2, 3), eps=0.1, momentum=0.6),
    "BatchNorm2d": _trained_then_evaluated("BatchNorm2d", (2, 2, 2, 3)),
    "BatchNorm2d not affine": _trained_then_evaluated("BatchNorm2d", (2, 2, 1, 2), affine=False, gamma_init=2.0),
    "BatchNorm2d always by batch": _trained_then_evaluated("BatchNorm2d", (2, 2, 1, 2), use_batch_statistics=True),
    "BatchNorm2d never by batch": _trained_then_evaluated("BatchNorm2d", (2, 2, 1, 2), use_batch_statistics=False),
    "LayerNorm": _layer("LayerNorm", SEQUENCE, (4,)),
    "LayerNorm over two axes": _layer("LayerNorm", SEQUENCE, (2, 4), 1, 1, epsilon=0.1),
    "LayerNorm with fewer parameters than statistics": _layer("LayerNorm", SEQUENCE, (4,), 1, 2),
    "GroupNorm": _layer("GroupNorm", (2, 4, 2, 2), 2, 4),
    "GroupNorm not affine": _layer("GroupNorm", (2, 4, 3), 2, 4, 0.1, False),
    **{
        f"{name}{title}": _recurrent(name, **kwargs)
        for name in ("LSTM", "GRU")
        for title, kwargs in {
            "": {},
            " from a state with no bias": {"state": True, "has_bias": False, "batch_first": True},
            " stacked in both directions": {"state": True, "num_layers": 2, "bidirectional": True, "dropout": 0.5},
            " with lengths": {"state": True, "lengths": [2, 3], "bidirectional": True},
        }.items()
    },
    "MultiheadAttention": _attention(dropout=0.5),
    "MultiheadAttention masked": _attention(call={"key_padding_mask": PADDED_KEYS, "attn_mask": LATER_KEYS}),
    "MultiheadAttention with added scores": _attention(call={"attn_mask": SCORES, "average_attn_weights": False}),
    "MultiheadAttention without weights": _attention(call={"attn_mask": LATER_KEYS, "need_weights": False}),
    "MultiheadAttention with other sizes": _attention(
        (2, 3, 4), (2, 4, 3), (2, 4, 2), kdim=3, vdim=2, has_bias=False, batch_first=True
    ),
    "MultiheadAttention with added keys": _attention(
        call={"key_padding_mask": PADDED_KEYS}, add_bias_kv=True, add_zero_attn=True
    ),
    "MultiheadAttention with no batch": _attention((3, 4), (2, 4), (2, 4)),
    "TransformerEncoderLayer": _layer("TransformerEncoderLayer", SEQUENCE, 4, 2, 6),
}
# MindSpore's tanh on a CPU is an approximation, which is off by up to 1e-4.
CASES |= {name: options(atol=1e-3)(CASES[name]) for name in ("Tanh", "Mish")}


def transformer_encoder(ms):
    layer = ms.nn.TransformerEncoderLayer(4, 2, 3, 0.0, "gelu", 1e-3, batch_first=True, norm_first=True)
    net = set_weights(ms, ms.nn.TransformerEncoder(layer, 2, ms.nn.LayerNorm((4,)))).set_train()
    masks = ms.Tensor(np.triu(np.ones((4, 4), bool), 1)), ms.Tensor(PADDED_KEYS)
    return differentiate(ms, net, randn(ms, 2, 4, 4), *masks)


def lstm_cell(ms):
    cell = set_weights(ms, ms.nn.LSTMCell(3, 2))
    inputs = randn(ms, 2, 3), randn(ms, 2, 2), randn(ms, 2, 2)
    return differentiate(ms, lambda x, h, c: cell(x, (h, c)), *inputs, weights=cell.trainable_params()), _names(cell)


def gru_cell(ms):
    cells = [set_weights(ms, ms.nn.GRUCell(3, 2, has_bias)) for has_bias in (True, False)]
    return [differentiate(ms, cell, randn(ms, 2, 3), randn(ms, 2, 2)) for cell in cells]


def embedding(ms):
    return differentiate(ms, set_weights(ms, ms.nn.Embedding(4, 2)), randint(ms, 0, 4, 2, 3))


def embedding_trains_its_padding_row(ms):
    table = ms.nn.Embedding(3, 2, True, uniform(ms, 1, 2, 3, 2), padding_idx=1)
    return differentiate(ms, table, ms.Tensor([1, 2, 1]))


def conv1d_from_an_array(ms):
    return differentiate(ms, ms.nn.Conv1d(2, 1, 3, weight_init=randn(ms, 1, 2, 3)), randn(ms, 1, 2, 4))


def max_pool_with_ties(ms):
    return differentiate(ms, ms.nn.MaxPool2d(2), ms.Tensor(np.ones((1, 1, 3, 3), np.float32)))


@options(rtol=1e-2, atol=1e-2)
def float16_input_to_float32_parameters(ms):
    layers = ms.nn.BatchNorm1d(2).set_train(), ms.nn.LayerNorm((4,)), ms.nn.GRU(4, 2)
    return [set_weights(ms, layer)(randn(ms, *SEQUENCE, dtype=np.float16)) for layer in layers]


@options(rtol=0.08, atol=0, traced=False)
def default_weights(ms):
    """The root mean square of each, at sizes where sampling hardly moves it."""
    nn = ms.nn
    layers = (
        nn.Dense(100, 3000),
        nn.Conv1d(8, 3000, 5, group=2, has_bias=True),
        nn.Conv2d(8, 3000, 3, has_bias=True),
        nn.Conv2dTranspose(4, 3000, 2, group=2, has_bias=True),
        nn.Embedding(100, 40),
        nn.GRUCell(2, 1000),
        nn.LSTM(2, 750),
        nn.BatchNorm2d(3),
        nn.PReLU(),
        nn.TransformerEncoderLayer(1024, 2, 1500),
    )
    return [(p.name, p.shape, float(np.sqrt(np.mean(p.asnumpy() ** 2)))) for c in layers for p in c.get_parameters()]


def sequential_cell(ms):
    class Net(ms.nn.Cell):
        def __init__(self):
            super().__init__()
            self.body = ms.nn.SequentialCell([ms.nn.Dense(3, 2), ms.nn.BatchNorm1d(2), ms.nn.PReLU()])
            self.heads = ms.nn.CellList([ms.nn.Dense(2, 1), ms.nn.Dense(2, 2)])

        def construct(self, x):
            x = self.body(x)
            return tuple(head(x) for head in self.heads)

    net = set_weights(ms, Net()).set_train()
    return differentiate(ms, net, randn(ms, 4, 3))


def editing_containers(ms):
    def dense(weight):
        return ms.nn.Dense(1, 1, float(weight), has_bias=False)

    numbered = ms.nn.SequentialCell(dense(1), dense(2), dense(3))
    del numbered[0]
    numbered.append(dense(4))
    numbered[1] = dense(5)
    named = ms.nn.SequentialCell(OrderedDict(a=dense(1), b=dense(2), c=dense(3)))
    del named[1]
    cells = ms.nn.CellList([dense(1), dense(2)])
    cells.insert(1, dense(3))
    cells += [dense(4), dense(5)]
    del cells[:2]
    outputs = [net(ms.Tensor([[1.0]])) for net in (numbered, numbered[1:], named, cells[-1], named.cell_list[1])]
    return outputs, [(len(net), list(net.name_cells()), parameters(net)) for net in (numbered, named, cells)]
