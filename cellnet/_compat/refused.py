"""MindSpore's names that cellnet will not implement. A program can import and mention them; running one raises."""

import functools
import importlib
from typing import Any, NamedTuple, NoReturn


class Topic(NamedTuple):
    """Names that are refused for one reason.

    ``ops.Name`` is also found in every module below ``ops``, and ``module.*`` is all that the module has.
    """

    title: str
    advice: str
    names: str
    #: Cells often build a primitive that they call only on another platform, so these raise when they are called.
    primitives: str = ""


TOPICS = (
    Topic(
        "Ascend's overflow flags",
        "Test the gradients with amp.all_finite, or use nn.TrainOneStepWithLossScaleCell.",
        "",
        """ops.NPUAllocFloatStatus ops.NPUClearFloatStatus ops.NPUClearFloatStatusV2 ops.NPUGetFloatStatus
        ops.NPUGetFloatStatusV2""",
    ),
    Topic(
        "Ascend's own operators",
        "Take the program's path for a GPU or CPU, such as plain attention or an optimizer from nn.",
        "",
        "ops.AdamW ops.ApplyRotaryPosEmb ops.PagedAttention ops.PagedAttentionMask ops.ReshapeAndCache",
    ),
    Topic(
        "automatic model parallelism",
        "Use parallel_mode='data_parallel', with enable_parallel_optimizer=True to save memory, or split the network "
        "with parallel.MultiNodeChainList.",
        """Layout build_searched_strategy load_distributed_checkpoint merge_pipeline_strategys merge_sliced_parameter
        rank_list_for_transform reshard shard transform_checkpoint_by_rank transform_checkpoints unified_safetensors
        nn.AdaSumByDeltaWeightWrapCell nn.AdaSumByGradWrapCell nn.MicroBatchInterleaved nn.PipelineCell
        nn.PipelineGradReducer parallel.Layout parallel.auto_parallel.* parallel.build_searched_strategy
        parallel.load_distributed_checkpoint parallel.merge_sliced_parameter parallel.nn.* parallel.shard
        train.build_searched_strategy train.load_distributed_checkpoint train.merge_sliced_parameter
        train.node_strategy_pb2.* sync_pipeline_shared_parameters
        parallel.sync_pipeline_shared_parameters train.serialization._get_merged_param_data""",
    ),
    Topic(
        "the THOR optimizer",
        "Use nn.Momentum, nn.LARS or nn.Lamb.",
        "ConvertModelUtils ConvertNetUtils nn.thor train.ConvertModelUtils train.ConvertNetUtils train.train_thor.*",
    ),
    Topic(
        "sparse tensors",
        "Use dense Tensors. For an embedding's rows, use ops.SparseGatherV2 with nn.LazyAdam.",
        """COOTensor CSRTensor RowTensor SparseTensor common.COOTensor common.CSRTensor common.RowTensor
        common.SparseTensor common.sparse_tensor.*""",
        "ops.SparseTensorDenseMatmul ops.SparseToDense",
    ),
    Topic(
        "custom kernels",
        "Write the operation with ops in a Cell, which may define bprop, or as a torch module.",
        """ops.AiCPURegOp ops.CustomRegOp ops.DataType ops.TBERegOp ops.custom_info_register ops.kernel
        ops.op_info_register.*""",
        "ops.Custom",
    ),
    Topic(
        "loading MindIR",
        "Build the network from its code, and fill it with load_checkpoint.",
        "load load_mindir nn.GraphCell train.load",
    ),
    Topic("the dataset cache", "Leave out cache=.", "dataset.DatasetCache"),
    Topic("audio transforms", "Give map a function that uses SciPy or torchaudio.", "dataset.audio.*"),
    Topic(
        "distributions other than Normal and Uniform",
        "Write the formula with ops, or use torch.distributions in a torch module.",
        """nn.probability.bijector.* nn.probability.bnn_layers.*
        nn.probability.distribution.Bernoulli nn.probability.distribution.Beta
        nn.probability.distribution.Categorical nn.probability.distribution.Cauchy
        nn.probability.distribution.Exponential nn.probability.distribution.Gamma nn.probability.distribution.Geometric
        nn.probability.distribution.Gumbel nn.probability.distribution.HalfNormal nn.probability.distribution.Laplace
        nn.probability.distribution.LogNormal nn.probability.distribution.Logistic nn.probability.distribution.Poisson
        nn.probability.distribution.StudentT nn.probability.distribution.TransformedDistribution""",
    ),
)

PATHS = {path: topic for topic in TOPICS for path in f"{topic.names} {topic.primitives}".split()}


class _Refused(type):
    """The type of a stand-in, which serves as a class and as a function. Its attributes are stand-ins too."""

    _topic: Topic

    def __call__(cls, *args: Any, **kwargs: Any) -> NoReturn:
        _raise(cls)

    def __getattr__(cls, name: str) -> type:
        if name[0] == "_" or "_topic" not in vars(cls):
            raise AttributeError(f"{cls.__name__} has no attribute {name!r}")
        return _class(f"{cls.__name__}.{name}", cls._topic, False)


def stand_in(module: str, name: str) -> type | None:
    """What stands for `name` in `module`, such as ``"ops"``, if it is refused."""
    for path in f"{module}.{name}".lstrip("."), f"{module.partition('.')[0]}.{name}":
        if topic := PATHS.get(path):
            return _class(name, topic, path in topic.primitives.split())
    topic = whole_module(module)
    return _class(name, topic, False) if topic and name[:2] != "__" else None


def whole_module(module: str) -> Topic | None:
    """Why all of `module` is refused, if it is."""
    return PATHS.get(f"{module}.*") or (whole_module(module.rpartition(".")[0]) if module else None)


def topic_of(value: Any) -> Topic | None:
    """Why `value` is refused, if it is a stand-in."""
    topic = getattr(value, "_topic", None) if isinstance(value, type) else None
    return topic if isinstance(topic, Topic) else None


@functools.cache
def _class(name: str, topic: Topic, is_primitive: bool) -> type:
    members = {"_topic": topic, "_refused_name": name, "__doc__": f"Not implemented. {topic.advice}"}
    if not is_primitive:
        return _Refused(name, (), members)
    base = importlib.import_module("cellnet.ops").Primitive
    return type(name, (base,), members | {"__init__": lambda *args, **kwargs: None, "__call__": _raise})


def _raise(self: Any, *args: Any, **kwargs: Any) -> NoReturn:
    raise NotImplementedError(
        f"{self._refused_name} cannot run: cellnet leaves out {self._topic.title}. {self._topic.advice}"
    )
