"""The whole JIT on older x86 CPUs, sharing its cache with this one."""

import itertools
import os

from emulation import list_variants, need, on_x86, run


@on_x86
def test_older_cpus_compile_their_own_kernels_and_get_the_same_bits(tmp_path):
    qemu = need("qemu-x86_64")
    variants = list_variants()

    def step(chosen, *emulator):
        arguments = [os.environ["FUSESTEP_JIT_DRIVER"], *itertools.chain(*chosen)]
        hashes = run(*emulator, *arguments, env={**os.environ, "FUSESTEP_CACHE_DIR": tmp_path})
        return dict(zip(chosen, hashes.split(), strict=True))

    def count_entries():
        return len(list(tmp_path.iterdir()))

    native = step(variants)
    assert count_entries() == len(variants)

    # Haswell has AVX2. Nehalem has no AVX, no fused multiply-add and no f16.
    for cpu in ["Haswell", "Nehalem"]:
        before = count_entries()
        assert step(variants, qemu, "-cpu", cpu) == native, cpu
        assert count_entries() == before + len(variants), cpu

    assert step(variants) == native
