"""torchrun.py ARGUMENTS...: torchrun itself, with its store on loopback instead of on every interface."""

import socket
import sys

from torch.distributed import TCPStore, run

listener = socket.create_server(("127.0.0.1", 0))
host, port = listener.getsockname()
# Stores with `multi_tenant` share their process's one server for a port, and torchrun's is such a store.
store = TCPStore(host, port, is_master=True, multi_tenant=True, master_listen_fd=listener.detach())
run.main([f"--master-addr={host}", f"--master-port={port}", *sys.argv[1:]])
