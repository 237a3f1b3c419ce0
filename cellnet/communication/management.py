"""`init`, and a rank's place in its job."""

from cellnet import _checks, context
from cellnet.communication import _join, _world
from cellnet.communication._world import HCCL_WORLD_COMM_GROUP, MCCL_WORLD_COMM_GROUP, NCCL_WORLD_COMM_GROUP

__all__ = [
    "HCCL_WORLD_COMM_GROUP", "MCCL_WORLD_COMM_GROUP", "NCCL_WORLD_COMM_GROUP", "GlobalComm", "get_group_size",
    "get_local_rank", "get_local_rank_size", "get_rank", "init", "release",
]  # fmt: skip


class GlobalComm:
    """The state of communication, as MindSpore programs read it."""

    #: The group of all ranks. The three ``*_WORLD_COMM_GROUP`` names all mean it.
    WORLD_COMM_GROUP = NCCL_WORLD_COMM_GROUP
    #: ``"nccl"`` or ``"mccl"`` after `init`.
    BACKEND: str | None = None
    INITED = False


def init(backend_name: str | None = None) -> None:
    """Join the job that mpirun, torchrun or srun started. With no launcher it is a job of one rank.

    A second call does nothing.

    Args:
        backend_name: ``"nccl"`` runs on the local rank's GPU; ``"mccl"``, ``"gloo"`` and ``"mpi"`` all mean the CPU.
            By default it follows the context's ``device_target``.
    """
    _checks.choice("init", "backend_name", backend_name, (None, "nccl", "mccl", "gloo", "mpi"))
    target = context._settings.device_target
    wanted = target if backend_name is None else "GPU" if backend_name == "nccl" else "CPU"
    if target not in (None, wanted):
        raise RuntimeError(
            f"init({backend_name!r}) is for the {wanted}, but device_target is {target!r}. "
            "Call init() with no argument, which follows device_target."
        )
    if GlobalComm.INITED:
        return
    if wanted != target:
        context.set_context(device_target=wanted)
    _join.join()
    GlobalComm.BACKEND, GlobalComm.INITED = "nccl" if wanted == "GPU" else "mccl", True


def release() -> None:
    """Leave the job. A program need not call this: it happens at exit."""
    _join.leave()
    GlobalComm.BACKEND, GlobalComm.INITED = None, False


def get_rank(group: str = GlobalComm.WORLD_COMM_GROUP) -> int:
    """This process's number in `group`, from 0."""
    return _world.communicator(group).rank


def get_group_size(group: str = GlobalComm.WORLD_COMM_GROUP) -> int:
    """The number of ranks in `group`."""
    return _world.communicator(group).size


def get_local_rank(group: str = GlobalComm.WORLD_COMM_GROUP) -> int:
    """This process's number among the ranks of `group` on its host."""
    return _world.communicator(group).local_rank


def get_local_rank_size(group: str = GlobalComm.WORLD_COMM_GROUP) -> int:
    """The number of ranks of `group` on this host."""
    return _world.communicator(group).local_size
