"""All that other packages use of nn, apart from its public names."""

from cellnet.nn._buckets import in_buckets
from cellnet.nn._other_names import mindspore_names
from cellnet.nn._recipe import ema_weights, recipe_of
from cellnet.nn._recompute import recompute
from cellnet.nn._sharded_state import whole
from cellnet.nn._spread import Spread, chains_in
from cellnet.nn._torch_module import TorchModule
from cellnet.nn.cell import _note_built_in
from cellnet.nn.layer.normalization import _BatchNorm
from cellnet.nn.optim.optimizer import ListedRate
from cellnet.nn.wrap.cell_wrapper import _cast_floats
from cellnet.nn.wrap.grad_reducer import _broadcast, _sum_each
from cellnet.nn.wrap.loss_scale import _grad_scale, _rescale, _scale
