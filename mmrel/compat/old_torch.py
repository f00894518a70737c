"""What torch 2.1, where mmcv's compiled wheels stop, does not have."""

import torch

HAS_SAFE_GLOBALS = torch.__version__ >= "2.6"


def unfuse_if_needed(optim_wrapper: dict) -> dict:
    """Fused optimisers run on CPUs from torch 2.4."""
    if torch.__version__ < "2.4" and not torch.cuda.is_available():
        optim_wrapper.get("optimizer", {}).pop("fused", None)
    return optim_wrapper


def cpu_has_bfloat16() -> bool:
    """On x86, oneDNN also says yes where it would only emulate it, so newer torch is asked about the instructions."""
    if torch.backends.cpu.get_cpu_capability().startswith("AVX") and hasattr(torch.cpu, "_is_avx512_bf16_supported"):
        return torch.cpu._is_avx512_bf16_supported()
    return torch.backends.mkldnn.is_available() and torch.ops.mkldnn._is_mkldnn_bf16_supported()
