"""No kernel depends on x86: each one compiles for AArch64. The code is not run."""

import gc
import re

import llvmlite.binding as llvm
import pytest
from numba.core.registry import CPUDispatcher
from tests.support.detector import load_shipped_model

from sapper_workers.pipeline import run_self_test

TRIPLE = "aarch64-unknown-linux-gnu"


@pytest.fixture(scope="module")
def modules():
    """The LLVM IR of each kernel that Python calls, with its callees linked in."""
    run_self_test(load_shipped_model())
    return {
        f"{kernel.__module__}.{kernel.__name__}": str(result.library._get_module_for_linking())
        for kernel in gc.get_objects()
        if type(kernel) is CPUDispatcher and kernel.__module__.startswith("sapper_workers")
        for result in kernel.overloads.values()
        if not kernel.targetoptions.get("no_cpython_wrapper")
    }


def compile_for_aarch64(ir, optimisation_level):
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    target = llvm.Target.from_triple(TRIPLE)
    machine = target.create_target_machine("cortex-a72", opt=optimisation_level, reloc="pic")
    module = llvm.parse_assembly(re.sub(r'"target-(cpu|features)"="[^"]*"', "", ir))
    module.triple, module.data_layout = TRIPLE, str(machine.target_data)
    return machine.emit_assembly(module)


def test_every_kernel_compiles_for_aarch64(modules):
    assert len(modules) >= 15
    for name, ir in modules.items():
        # The host's code generator puts this intrinsic into numba's own reference counting.
        ir = ir.replace("llvm.x86.atomic.", "runtime.atomic.").replace(" immarg", "")
        assert "llvm.x86" not in ir and " asm " not in ir, name
        assert "\tret" in compile_for_aarch64(ir, 0), name


def test_the_convolution_uses_neon_multiplications(modules):
    assembly = compile_for_aarch64(modules["sapper_workers.kernels.convolution._push_rows"], 2)
    assert len(re.findall(r"\tsm(?:ull|lal)2?\tv\d+\.4s", assembly)) >= 48
