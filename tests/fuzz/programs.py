"""Writes random programs as Python source. Each statement is tried as it is drawn, and kept if torch accepts it."""

import random
import re
import textwrap

import torch

from tests.fuzz import runtime

SIZES = (1, 1, 2, 3, 4, 4, 5, 8, 8, 16)

# In a template, a is any tensor, b and c have its shape, and r broadcasts to it. d and e are axes of a, n is the size
# of axis d, i holds indices into it, and k is a number. p and q name Parameters, which w and u are the tensors of.
VALUES = """
    {a} + {b}; {a} * {b}; {a} - {r}; {a} * {r} + {b}; {a} / ({r}.abs() + 1); torch.maximum({a}, {b})
    torch.where({a} > 0.1, {b}, {r}); {a}.tanh(); {a}.relu(); {a}.sigmoid(); F.gelu({a}); F.leaky_relu({a}, 0.3)
    {a}.clamp(-0.7, 0.9); {a}.sin() * {k}; {a}.double().cos().to({a}.dtype); {a}.masked_fill({b} > 0.3, {k})
    {a}.sum({d}); {a}.mean({d}, True); {a}.amax({d}, True); {a}.max({d})[0]; {a}.var({d}, False, True); {a}.cumsum({d})
    {a}.softmax({d}); {a}.log_softmax({d}); {a}.flip({d}); {a}.roll(1, {d}); {a}.sort({d})[0]; F.pad({a}, (1, 0))
    torch.cat([{a}, {b}], {d}); torch.stack([{a}, {b}], {d}).sum({e}); {a}.index_select({d}, {i}); {a}.tril()
    {a} @ {b}.mT * 0.3; {a}.index_add({d}, {i}, {b}.index_select({d}, {i})); {a}.index_fill({d}, {i}, {k})
    {a} * s.scale; {a} + s.config["shift"]; {a} * s.factors[1]; {a} * type(s).gain; {a} if s.flag else {b}; {a} * GAIN
    {a} * helper(s); {a} + getattr(s, "offset", 0.5); {a} * s.options.rate; {a} * float(s.array[0])
"""
# Inductor drops these, so their results become aliases.
COPIES = """
    {a}.clone(); {a} * 1; {a} + 0; {a} / 1; {a} ** 1; torch.cat([{a}], {d}); F.pad({a}, (0, 0))
    {a}.repeat([1] * {a}.ndim); {a}.to({a}.dtype, copy=True); torch.empty_like({a}).copy_({a})
"""
VIEWS = """
    {a}.transpose({d}, {e}); {a}.movedim({d}, {e}); {a}.unsqueeze({d}); {a}.unsqueeze(-1); {a}.squeeze({d})
    {a}.select({d}, {n} - 1); {a}.narrow({d}, {n} // 2, {n} - {n} // 2); {a}[..., ::2]; {a}.chunk(2, {d})[-1]
    {a}.diagonal(0, {d}, {e}); {a}[:]; {a}.mT.unsqueeze(-1)
"""
# Whether these share memory depends on the strides, so they are used only where nothing is written later.
LOOSE_VIEWS = """
    {a}.flatten({d}); {a}.reshape({n}, -1); {a}.reshape(len({a}), {n}, -1, 1); {a}.contiguous(); {r}.expand_as({a})
    {a}.reshape(len({a}), -1, {n}).mT.unsqueeze(3); {a}.unfold({d}, 2, 1); {a}.detach()
"""
# How programs bring sequences and channels-last images to a layer.
TO_CHANNELS = """
    {a}.mT.unsqueeze(3); {a}.mT.unsqueeze(2); {a}.movedim(-1, 1); {a}.flatten(1, -2).contiguous().mT.unsqueeze(-1)
    {a}.movedim(1, -1).contiguous().movedim(-1, 1)
"""
# Random operations whose results are certain, or cancel.
DRAWS = """
    F.dropout({a}, 1e-12); F.dropout({a} * {r}, 1e-12); {a} * torch.empty_like({a}).bernoulli_(1.0)
    {a} * torch.empty_like({a}).uniform_(2, 2); {a} + torch.empty_like({a}).normal_(1, 0)
    {a} + torch.empty_like({a}).random_(1); {a} * torch.bernoulli(torch.ones_like({a})); F.dropout1d({a}, 1e-12)
    {a} * (m := torch.empty_like({a}).bernoulli_(0.5)) + {a} * (1 - m)
    {a} * (m := torch.rand_like({a})) + {a} * (1 - m); {a} * (torch.rand(40) != torch.rand(40)).any()
    ops.dropout(Tensor.from_torch({a}), 1e-12).to_torch(); {a}.index_select({d}, torch.randperm({n}).flip(0)).sum({d})
"""
ON_A_COPY = """
    {a}.clone().mul_({r}); ({a} * {r}).relu_()
    torch.zeros_like({a}).index_add_({d}, {i}, {b}.index_select({d}, {i})) * {c}
    {a}.clone().index_put_((torch.zeros_like({i}),), {b}[:1], accumulate=True) * {a}
    {a}.clone().masked_fill_({b} > 0, {k})
"""
# Here h is the number of a's channels, and z the size of its last axis.
LAYERS = """
    nn.Dense({z}, {size}, dtype=DTYPE); nn.Dense({z}, {z}, dtype=DTYPE); torch.nn.Linear({z}, {z})
    nn.Conv2d({h}, {size}, 3, dtype=DTYPE); nn.Conv2d({h}, {h}, 1, has_bias=True, dtype=DTYPE)
    nn.Conv2d({h}, {size}, 2, stride=2, dtype=DTYPE); nn.Conv2d({h}, {h}, 3, group={h}, dtype=DTYPE)
    nn.Conv1d({h}, {size}, 3, dtype=DTYPE); nn.MaxPool2d(2, 2); nn.AvgPool2d(2, 1); torch.nn.Upsample(scale_factor=2)
    torch.nn.PReLU({h})
"""
NORMS = """
    nn.BatchNorm2d({h}, 0.1, dtype=DTYPE).set_train(); nn.BatchNorm2d({h}, dtype=DTYPE)
    nn.BatchNorm1d({h}, 0.1, dtype=DTYPE).set_train(); training(torch.nn.BatchNorm2d({h}, 0.1))
    training(torch.nn.InstanceNorm2d({h}, 0.1, affine=True)); nn.GroupNorm(1, {h}, 0.1, dtype=DTYPE)
    nn.LayerNorm(({z},), epsilon=0.1, dtype=DTYPE); torch.nn.LayerNorm({z}, 0.1)
"""
IN_PLACE = """
    {a}.add_({r}.tanh()); {a}.mul_(0.5); {a}.copy_({b}.clone()); {a}.tanh_(); {a}.clamp_(-0.5, 0.5)
    {a}.select({d}, 0).fill_({k}); {a}.masked_fill_({b} > 0.2, {k}); {a}.index_fill_({d}, {i}, {k})
    {a}.index_add_({d}, {i}, {b}.index_select({d}, {i}).tanh()); {a}.lerp_({b}.clone(), 0.25); {a}.copy_({a}.flip({d}))
    {a}.bernoulli_(1.0); {a}[1:] = {a}[:-1].clone(); {a}[{i} * 0] = {k}; torch._foreach_add_([{a}], [{b}.tanh()])
"""
WRITES = """
    {p}.set_data({q}); {p}.set_data({q} * 1); {p}.set_data({like_p}.clone()); {p}.set_data({like_p}.tanh())
    ops.assign({p}, {q}.value()); ops.assign_add({p}, Tensor.from_torch({like_p}.tanh())); {p}.set_data({k})
    {p}.set_data({w}.mT.clone()); {p}.set_data({u}.mT); {p}.set_data(0.9 * {p} + 0.1 * {q}); {p}[0] = {q}[-1]
    held = {p}.value() | {p}.set_data({q}) | {q}.set_data(held); {p}.set_data({q}) | {q}.set_data({like_p}.sin())
    s.buffer.copy_({like_p}.clone()); s.count += 1; {p}[0] = {k} | {q}.set_data({p}) | {p}.set_data({like_p}.sin())
"""
# Kinds that follow each other in real networks: a layer on reordered data, and a side branch on a normalized input.
SCALED = "({a} - {row}) * {row} + {b}"
SIDE = """
    F.dropout({a}, 1e-12); {a} * torch.empty_like({a}).bernoulli_(1.0)
    {a} * torch.ones_like({a}).index_put((torch.arange(1),), ({b} @ {b}.mT @ {b})[:1].tanh())
"""
JOINED = "({previous} @ {b}.mT + {a} @ {b}.mT) * 0.1"
MOTIFS = [(), (TO_CHANNELS, LAYERS), (TO_CHANNELS, NORMS), (SCALED, SIDE, JOINED)]
# What the kernels for real-size networks take.
IMAGES = "{a}.reshape(len({a}), {n}, -1, 2); {a}.reshape(1, {n}, 4, -1); {a}[None]; {a}[..., None]; {a}.mT"
CONVOLUTIONS = """
    nn.Conv2d({h}, {size}, 3, dtype=DTYPE); nn.Conv2d({h}, {size}, (3, 5), has_bias=True, dtype=DTYPE)
    nn.Conv2d({h}, {h}, 3, group={h}, dtype=DTYPE); nn.Conv2d({h}, {h}, 5, 2, group={h}, has_bias=True, dtype=DTYPE)
    nn.Conv2d({h}, 16, 1, dtype=DTYPE); nn.Conv2d({h}, {h}, 3, 2, dtype=DTYPE); torch.nn.Conv2d({h}, {h}, 3, padding=1)
"""
BATCH_NORMS = """
    nn.BatchNorm2d({h}, 0.1, dtype=DTYPE).set_train(); nn.BatchNorm2d({h}, dtype=DTYPE)
    training(torch.nn.BatchNorm2d({h}, 0.1))
"""
ACTIVATIONS = """
    {a}.relu(); F.silu({a}); F.relu6({a} * 4); ({a} + {b}).relu_(); ({a} * 1).add_({b}).relu_(); {a} * {b}.relu()
    F.hardswish({a}); layer(nn.ReLU6(), {a} * 4); layer(nn.HSwish(), {a}); layer(nn.LeakyReLU(), {a} + {c})
    F.max_pool2d({a}, 2); torch.cat([{a}, {b}.relu()], 1); F.gelu({a}, approximate="tanh"); {a} * {r}.sigmoid()
"""
SEQUENCES = """
    ({a} @ {b}.mT * 0.3).softmax(-1) @ {c}; ({a} @ {b}.mT / 2 + ({c} @ {c}.mT).detach()).softmax(-1) @ {b}
    ({a} @ {b}.mT).masked_fill(({c} @ {b}.mT).detach() > 0.5, -1e4).softmax(-1) @ {c}
    ({a} @ {b}.mT + {c} @ {c}.mT).softmax(-1) @ {b}; F.scaled_dot_product_attention({a}, {b}, {c}, is_causal=True)
    F.cross_entropy({a}.reshape(-1, 16), torch.arange({a}.numel() // 16) % 16, reduction="none")
"""
RECURRENT = """
    First(nn.LSTM({z}, {size}, dtype=DTYPE)); First(nn.GRU({z}, {z}, 2, bidirectional=True, dtype=DTYPE))
    First(torch.nn.LSTM({z}, {size}, batch_first=True)); First(torch.nn.GRU({z}, {size}, bias=False))
"""
BLOCK = (CONVOLUTIONS, BATCH_NORMS, ACTIVATIONS)
KERNEL_MOTIFS = [(IMAGES, *BLOCK, *BLOCK, ACTIVATIONS), (SEQUENCES, VALUES, SEQUENCES, RECURRENT)]
# Between calls. The first kind keeps the graph.
DATA_CHANGES = """
    s.p0.set_data(draw(SHAPE)); s.table = Tensor.from_torch(strided(draw(SHAPE), 0)); s.buffer.mul_(-1)
    s.config["unread"] = 7; s.epoch = 3; s.table.to_torch().add_(1)
"""
CODE_CHANGES = """
    s.scale = -0.75; s.config["shift"] = 1.5; s.factors[1] = 0.25; type(s).gain = 0.5; s.gain = 3.0; s.flag = False
    globals()["GAIN"] = 0.5; helper.__code__ = (lambda s: -s.scale).__code__; s.offset = -1.0; s.options.rate = 0.25
    s.array[0] = 0.5; s.p1.requires_grad = False; s.set_train(False)
    s.table = Tensor.from_torch(strided(draw(SHAPE), 3))
"""


def templates(text):
    return [template.strip() for line in text.strip().splitlines() for template in line.split(";")]


def generate(seed, branches=0, retraces=False, kernels=False, dynamic=False):
    """The source of ``setup(s)``, ``step(s, x, y)`` and ``change(s)``, for `runtime.Program`.

    With `dynamic`, one axis of `x` and `y` has another size in each call. The state has size 1 there.
    """
    draw = random.Random(seed)
    shape = [draw.choice(SIZES) for _ in range(draw.choice((2, 3, 3, 4, 4)))]
    if draw.random() < 0.3:
        shape[-1] = shape[-2]
    axis = draw.randrange(len(shape)) if dynamic else None
    shape = [1 if place == axis else size for place, size in enumerate(shape)]
    header = f"SEED, SHAPE, AXIS = {seed}, {tuple(shape)}, {axis}\n"
    writer = _Writer(draw, [runtime.Program(header) for _ in range(1 + dynamic)], KERNEL_MOTIFS if kernels else MOTIFS)
    body = writer.block(draw.randint(0, 5)) + writer.gradient(draw.randint(3, 9)) + writer.block(draw.randint(1, 5))
    for _ in range(branches):
        body += writer.branch()
    results = draw.sample(writer.names, min(4, len(writer.names)))
    body.append(f"return [{', '.join(results)}], loss, gradients")
    changes = draw.sample(templates(DATA_CHANGES), 2) + draw.sample(templates(CODE_CHANGES), 4 * retraces)
    functions = {"setup(s)": writer.setup, "step(s, x, y)": [*_OPENING, *body], "change(s)": changes}
    return header + "".join(f"def {name}:\n{_indented(lines)}\n" for name, lines in functions.items())


_OPENING = ["w0, w1, w2, t, alias, buffer = tensors(s)"]


def _indented(lines):
    return textwrap.indent("\n".join(lines or ["pass"]), "    ")


class _Writer:
    def __init__(self, draw, programs, motifs):
        """A statement must work in all of `programs`, which get the arguments of successive calls."""
        self.draw, self.motifs, self.setup, self.count = draw, motifs, [], 0
        self.scopes = [program.names | {"s": program.state} for program in programs]
        for call, (program, scope) in enumerate(zip(programs, self.scopes, strict=True)):
            scope["x"], scope["y"] = program.arguments(call)
            exec(_OPENING[0], scope)
        self.scope, self.is_dynamic = self.scopes[0], len(programs) > 1
        self.names = ["x", "y", "t", "w0", "w1", *draw.sample(["w2", "alias", "buffer"], 2)]

    def block(self, length):
        kinds = {VALUES: 4, COPIES: 2, VIEWS: 3, DRAWS: 1, LAYERS: 1, IN_PLACE: 4, WRITES: 5}
        return [self.statement(kinds) for _ in range(length)]

    def gradient(self, length):
        outer = self.names
        kinds = {VALUES: 5, COPIES: 1, VIEWS: 3, LOOSE_VIEWS: 2, DRAWS: 3, ON_A_COPY: 2, LAYERS: 4, NORMS: 2}
        self.names = ["x", "y", "w0", "w1", "t"]
        lines = [self.statement(kinds) for _ in range(length)]
        for kind in self.draw.choice(self.motifs):
            lines.append(self.statement({kind: 1}, latest=0.9))
        ends = {self.names[-1], *self.draw.sample(self.names[4:], 2)}
        lines.append(f"return Tensor.from_torch({' + '.join(f'score({name})' for name in sorted(ends))})")
        self.names = [*outer, "g"]
        for scope in self.scopes:
            scope["g"] = scope["x"].clone()
        return [
            "def forward(x):",
            _indented(["x, (w0, w1, w2, t, alias, buffer) = x.to_torch(), tensors(s)", *lines]),
            "loss, gradients = cellnet.value_and_grad(forward, 0, s.weights)(Tensor.from_torch(x))",
            "g = gradients[0].to_torch().clone()",
            *["s.optimizer(gradients[1])"] * (self.draw.random() < 0.6),
        ]

    def branch(self):
        names = list(self.names)
        flag = self.draw.choice([f"score({self.draw.choice(names)}) > 0.01", "s.count % 2 == 0"])
        lines = ["s.count += 1"]
        for head in (f"if {flag}:", "else:"):
            lines += [head, _indented(self.block(self.draw.randint(0, 3)))]
            self.names = list(names)
        return lines

    def statement(self, kinds, latest=0.3):
        (kind,) = self.draw.choices(list(kinds), list(kinds.values()))
        for _ in range(50):
            blanks = self.blanks(latest)
            text, setup = self.draw.choice(templates(kind)).format(**blanks).replace(" | ", "; "), ""
            name = f"v{self.count}"
            if self.is_dynamic:
                text = re.sub(r"len\((\w+)\)", r"\1.shape[0]", text)
            if kind in (LAYERS, NORMS, CONVOLUTIONS, BATCH_NORMS, RECURRENT):
                text, setup = f"layer(s.layer{self.count}, {blanks['a']})", f"s.layer{self.count} = {text}"
            if kind is IN_PLACE and self.is_argument(blanks["a"]):
                continue
            line = text if kind in (IN_PLACE, WRITES) else f"{name} = {text}"
            if self.runs(f"{setup}\n{line}", name):
                self.setup += [setup] * bool(setup)
                self.names += [name] * (line != text)
                self.count += 1
                return line
            self.scope.pop(name, None)
        return "pass"

    def runs(self, source, name):
        try:
            for scope in self.scopes:
                exec(source, scope)
        except (RuntimeError, ValueError, IndexError, TypeError, AssertionError):
            return False
        value = self.scope.get(name)
        return value is None or (0 < value.ndim < 6 and 0 < value.numel() < 20_000 and value.abs().max() < 50)

    def is_argument(self, name):
        memory = [self.scope[other].untyped_storage().data_ptr() for other in (name, "x", "y")]
        return memory[0] in memory[1:]

    def blanks(self, latest):
        draw, scope = self.draw, self.scope
        a = self.names[-1] if draw.random() < latest else draw.choice(draw.choice([self.names[-3:], self.names]))
        shape = scope[a].shape

        def like(shape):
            return draw.choice([name for name in self.names if scope[name].shape == shape])

        d, e = draw.randrange(len(shape)), draw.randrange(len(shape))
        p, q = draw.sample(range(3), 2)
        n = f"{a}.shape[{d}]" if self.is_dynamic else shape[d]
        row = f"{like(shape)}.narrow({e}, 0, 1)"
        return {
            "previous": self.names[-2], "a": a, "b": like(shape), "c": like(shape),
            "row": row, "r": draw.choice([row, "w0" if self.is_dynamic else row, like(shape)]),
            "d": d, "e": e, "n": n, "i": f"(s.ids % {n})", "k": draw.choice([0.5, -1.25, 2.0]),
            "p": f"s.p{p}", "q": f"s.p{q}", "w": f"w{p}", "u": f"w{q}", "like_p": like(torch.Size(scope["SHAPE"])),
            "h": shape[min(1, len(shape) - 1)], "z": shape[-1], "size": draw.choice(SIZES),
        }  # fmt: skip
