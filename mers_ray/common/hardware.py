"""What this machine has, and how torch is set up on it."""

import os
from dataclasses import dataclass

import joblib
import torch


@dataclass(frozen=True)
class Hardware:
    cpus: int
    memory: int  # bytes
    cpu_bf16: bool
    gpus: int = 0
    gpu_name: str = ""
    gpu_bf16: bool = False


def total_memory() -> int:
    """The machine's physical memory, in bytes."""
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def this_machine() -> Hardware:
    cpus = joblib.cpu_count()  # joblib sees container limits
    memory = total_memory()
    # Without these instructions bf16 is emulated, and slower than fp32.
    cpu_bf16 = torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported()
    if not torch.cuda.is_available():
        return Hardware(cpus, memory, cpu_bf16)
    gpus = [torch.cuda.get_device_properties(index) for index in range(torch.cuda.device_count())]
    return Hardware(cpus, memory, cpu_bf16, len(gpus), gpus[0].name, all(gpu.major >= 8 for gpu in gpus))


def set_up_torch(threads: int, use_gpu: bool, deterministic: bool = False) -> torch.device:
    torch.set_num_threads(threads)
    if not use_gpu:
        return torch.device("cpu")
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")  # deterministic cuBLAS needs it
    torch.cuda.init()
    torch.backends.cudnn.benchmark = not deterministic
    torch.use_deterministic_algorithms(deterministic)
    return torch.device("cuda")
