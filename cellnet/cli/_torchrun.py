"""torchrun for one host, with its store on loopback. By itself it listens on all interfaces, whatever its options."""

import socket
import sys

import torch.distributed as dist
from torch.distributed import run

_LOOPBACK = "127.0.0.1"


def main(arguments: list[str]) -> None:
    listener = socket.create_server((_LOOPBACK, 0), backlog=socket.SOMAXCONN)
    port = listener.getsockname()[1]
    # The multi-tenant stores of one process and port share the first one's server, and torchrun's is such a store.
    store = dist.TCPStore(_LOOPBACK, port, is_master=True, multi_tenant=True, master_listen_fd=listener.detach())
    run.main([f"--master-addr={_LOOPBACK}", f"--master-port={store.port}", *arguments])


if __name__ == "__main__":
    main(sys.argv[1:])
