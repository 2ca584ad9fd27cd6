"""Where networks run, and in what precision."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch


@dataclass(frozen=True)
class Device:
    name: str
    dtype: torch.dtype

    @classmethod
    def fastest(cls) -> "Device":
        """A GPU if there is one. bfloat16 only where it is native: emulated, it is the slower."""
        if torch.cuda.is_available():
            name, native = "cuda", torch.cuda.is_bf16_supported(including_emulation=False)
        elif torch.backends.mps.is_available():
            name, native = "mps", False
        else:
            name, native = "cpu", torch.cpu.get_capabilities().get("avx512_bf16", False)
        return cls(name, torch.bfloat16 if native else torch.float32)

    def exact(self) -> "Device":
        """In single precision, on which machines agree."""
        return Device(self.name, torch.float32)

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.name, torch.bfloat16, enabled=self.dtype == torch.bfloat16)


@contextmanager
def repeatable(seed: int = 0) -> Iterator[None]:
    """One thread and a seed, so that no result depends on --jobs. The caller's are restored."""
    threads, cudnn = torch.get_num_threads(), torch.backends.cudnn.deterministic
    torch.set_num_threads(1)
    torch.backends.cudnn.deterministic = True
    try:
        with torch.random.fork_rng(devices=[]):  # nothing draws random numbers on a GPU
            torch.default_generator.manual_seed(seed)
            yield
    finally:
        torch.set_num_threads(threads)
        torch.backends.cudnn.deterministic = cudnn
