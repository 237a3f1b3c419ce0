"""Reading a snapshot as a checkpoint."""

from pathlib import Path

import torch

from cellnet import _messages
from cellnet.train._snapshots import folder


def newest(path: Path) -> dict[str, torch.Tensor]:
    """Rank 0's Parameters by name, from the snapshot `path` or the newest usable one in that folder."""
    for snapshot in reversed(folder.listed(path) or [path]):
        manifests, faults = folder.manifests(snapshot)
        for manifest in manifests:
            if manifest["members"][0] == 0:
                try:
                    state = folder.read(snapshot, manifest | {"members": [0]})[0]
                except folder.Damaged as error:
                    faults.append(str(error))
                else:
                    return _parameters(snapshot, state)
        if faults:
            _messages.warn(f"The snapshot {snapshot} is passed over: {faults[0]}.")
    raise ValueError(f"Cannot load the checkpoint {path}: it is not a file, and holds no usable snapshot.")


def _parameters(snapshot: Path, state: folder.State) -> dict[str, torch.Tensor]:
    found: dict[str, torch.Tensor] = {}
    for owner, saved in state.tree["objects"].items():
        for name in saved.get("parameters", ()):
            if name in found:
                raise ValueError(f"{snapshot} has two Parameters named {name!r}. Restore it with Snapshot.resume.")
            found[name] = state.tensors[f"{owner}/{name}"]
    if not found:
        raise ValueError(f"No Cell was a keyword of resume in {snapshot}. Restore it with Snapshot.resume.")
    return found
