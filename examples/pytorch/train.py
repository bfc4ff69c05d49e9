"""Meets the other ranks as torch.distributed does, and adds up a number from each.

With PyTorch, the same values go to `init_process_group("nccl", rank=rank, world_size=size)` and
`torch.cuda.set_device(local_rank)`.
"""

import os
import socket
import time

rank, size, local_rank = (int(os.environ[f"SLURM_{n}"]) for n in ("PROCID", "NTASKS", "LOCALID"))
master = os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])
gpu = os.environ["CUDA_VISIBLE_DEVICES"].split(",")[local_rank]
print(f"rank {rank} of {size} on {os.environ['SLURMD_NODENAME']}, GPU {gpu}")

if rank == 0:
    with socket.create_server(master) as server:
        print("sum of ranks:", sum(int(server.accept()[0].recv(16)) for _ in range(size - 1)))
else:
    while (peer := socket.socket()).connect_ex(master):
        time.sleep(0.1)
    peer.sendall(b"%d" % rank)
