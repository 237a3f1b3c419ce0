"""What the kernels in ``recurrence.h`` compute, in torch. None stands for a result that is not used."""

from typing import Any

import torch
from torch import Tensor


class Recurrence:
    def __init__(self, steps: int, batch: int, units: int, gates: int) -> None:
        self.is_lstm = gates == 4

    def forward(self, inputs: Tensor, w: Tensor, bias: Tensor, h: Tensor, c: Tensor) -> Any:
        hs, cs, saved = [h], [c], []
        for row in inputs:
            given, own = row.split(h.shape[1], 1), (hs[-1] @ w.T + bias).split(h.shape[1], 1)
            first, second = (given[0] + own[0]).sigmoid(), (given[1] + own[1]).sigmoid()
            if self.is_lstm:
                new, last = (given[2] + own[2]).tanh(), (given[3] + own[3]).sigmoid()
                cs.append(second * cs[-1] + first * new)
                hs.append(last * cs[-1].tanh())
            else:
                new, last = (given[2] + first * own[2]).tanh(), own[2]
                hs.append(new + second * (hs[-1] - new))
            saved.append(torch.stack([first, second, new, last], 1))
        return torch.stack(hs), torch.stack(cs) if self.is_lstm else None, torch.stack(saved)

    def gradients(self, saved: Tensor, w: Tensor, dhs: Tensor, dcs: Tensor, hs: Tensor, cs: Tensor) -> Any:
        dh, dc, of_inputs, of_hidden = dhs[-1], dcs[-1], list[Tensor](), list[Tensor]()
        for t in reversed(range(len(saved))):
            first, second, new, last = saved[t].unbind(1)
            if self.is_lstm:
                dc = dc + dh * last * (1 - cs[t + 1].tanh() ** 2)
                by_gates = [dc * new, dc * cs[t], dc * first, dh * cs[t + 1].tanh()]
                direct, dc = 0 * dh.nan_to_num(), dcs[t] + dc * second
            else:
                by_gates = [dh * (1 - second) * (1 - new**2) * last, dh * (hs[t] - new), dh * (1 - second)]
                direct = dh * second
            slopes = [first * (1 - first), second * (1 - second), 1 - new**2, last * (1 - last)]
            terms = [by_gate * slope for by_gate, slope in zip(by_gates, slopes, strict=False)]
            of_inputs.insert(0, torch.cat(terms, 1))
            of_hidden.insert(0, torch.cat(terms if self.is_lstm else [*terms[:2], terms[2] * first], 1))
            dh = dhs[t] + direct + of_hidden[0] @ w
        lstm = self.is_lstm
        return torch.stack(of_inputs), None if lstm else torch.stack(of_hidden), dh, dc if lstm else None
