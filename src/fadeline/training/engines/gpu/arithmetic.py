"""What "float32" means on a GPU. Left alone, PyTorch rounds convolutions to TF32 and sums in no fixed order."""

import contextlib
import os
from collections.abc import Iterator

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from fadeline.usercode.seeding import PROCESS_LOCK


@contextlib.contextmanager
def repeatable(precision: str) -> Iterator[None]:
    """Deterministic kernels, in full float32 unless the precision is tf32. The caller's settings are put back.

    PyTorch warns of an operation that has no deterministic kernel. Attention is computed as it is defined, since the
    fused kernels' backward passes sum in no fixed order.
    """
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")  # cuBLAS repeats its sums only with a fixed workspace
    with PROCESS_LOCK, contextlib.ExitStack() as restore:
        cudnn, matmul, is_tf32 = torch.backends.cudnn, torch.backends.cuda.matmul, precision == "tf32"
        parts = matmul, cudnn.conv, cudnn.rnn  # type: ignore[attr-defined]
        settings: list[tuple[object, str, object, object]]
        settings = [(part, "fp32_precision", part.fp32_precision, "tf32" if is_tf32 else "ieee") for part in parts]
        settings += [(cudnn, "deterministic", cudnn.deterministic, True), (cudnn, "benchmark", cudnn.benchmark, False)]
        # PyTorch's older switches must agree, or cudnn.flags() raises. They overwrite the newer, so they go first.
        older = [
            (part, "allow_tf32", own.fp32_precision == "tf32", is_tf32)
            for part, own in zip((matmul, cudnn), parts[:2], strict=True)
        ]
        for part, name, before, _ in reversed(older + settings):
            restore.callback(setattr, part, name, before)
        for part, name, _, value in older + settings:
            setattr(part, name, value)
        restore.callback(torch.set_deterministic_debug_mode, torch.get_deterministic_debug_mode())
        torch.set_deterministic_debug_mode("warn")
        with sdpa_kernel(SDPBackend.MATH):
            yield
