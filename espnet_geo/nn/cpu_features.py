"""What this CPU can compute."""

import torch


def cpu_has(*features: str) -> bool:
    return any(torch.cpu.get_capabilities().get(feature) for feature in features)


HAS_ONEDNN = torch.backends.mkldnn.is_available() and cpu_has("avx2")
HAS_AVX512 = cpu_has("avx512_f")
HAS_BFLOAT16 = HAS_ONEDNN and cpu_has("avx512_bf16", "amx_bf16")
