"""Compile kernels for this processor, once in each process."""

import ctypes
import threading
from collections.abc import Iterable
from functools import cache
from itertools import count
from typing import Any

import llvmlite.binding as llvm
from llvmlite import ir

from latentwatch.compute.programs.loops import LoopKernel
from latentwatch.compute.programs.products import PANEL_BYTES, ProductKernel
from latentwatch.compute.programs.vectors import INDEX

Kernel = LoopKernel | ProductKernel

# A kernel takes the address of its entry, which starts with the kernel's own address, and returns that of the next.
_KERNEL = ir.FunctionType(INDEX, [INDEX.as_pointer()])


class Compiler:
    """Hold the compiled kernels for one kind of processor.

    Attributes:
        panel_bytes: How many bytes of columns a product can multiply at once in this processor's registers.
        run: The function that runs the entries from one address up to another. It releases the GIL.
    """

    def __init__(self, processor: str, features: str) -> None:
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        machine = llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(
            processor, features, jit=True
        )
        self._context, self._lock = llvm.create_context(), threading.Lock()
        self._engine = llvm.create_mcjit_compiler(llvm.parse_assembly(str(_runner()), self._context), machine)
        self._addresses: dict[Kernel, int] = {}
        self.panel_bytes = PANEL_BYTES if "+avx512f" in features else PANEL_BYTES // 4
        self.run = ctypes.CFUNCTYPE(None, ctypes.c_int64, ctypes.c_int64)(self._engine.get_function_address("run"))

    def addresses(self, kernels: Iterable[Kernel]) -> dict[Kernel, int]:
        """Compile those of the kernels that are new, and return the address of every kernel."""
        with self._lock:
            new = [kernel for kernel in dict.fromkeys(kernels) if kernel not in self._addresses]
            if names := {kernel: f"kernel{n}" for n, kernel in enumerate(new, len(self._addresses))}:
                module = _module()
                for kernel, name in names.items():
                    _define(ir.Function(module, _KERNEL, name), kernel)
                parsed = llvm.parse_assembly(str(module), self._context)
                parsed.verify()
                self._engine.add_module(parsed)
                self._engine.finalize_object()
                self._addresses |= {kernel: self._engine.get_function_address(name) for kernel, name in names.items()}
            return self._addresses


@cache
def host_compiler() -> Compiler:
    """Return the compiler for the processor that runs this process."""
    return Compiler(llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten())


def _module() -> Any:
    module = ir.Module()
    module.triple = llvm.get_process_triple()
    return module


def _define(function: Any, kernel: Kernel) -> None:
    function.attributes.add("nounwind")
    builder, positions = ir.IRBuilder(function.append_basic_block()), count(1)

    def next_address() -> Any:
        return builder.gep(function.args[0], [INDEX(next(positions))])

    kernel.generate(builder, lambda: builder.load(next_address()))
    builder.ret(builder.ptrtoint(next_address(), INDEX))


def _runner() -> Any:
    module = _module()
    function = ir.Function(module, ir.FunctionType(ir.VoidType(), [INDEX, INDEX]), "run")
    before, loop, after = (function.append_basic_block() for _ in range(3))
    ir.IRBuilder(before).branch(loop)
    ir.IRBuilder(after).ret_void()
    builder = ir.IRBuilder(loop)
    address = builder.phi(INDEX)
    entry = builder.inttoptr(address, INDEX.as_pointer())
    following = builder.call(builder.inttoptr(builder.load(entry), _KERNEL.as_pointer()), [entry])
    address.add_incoming(function.args[0], before)
    address.add_incoming(following, loop)
    builder.cbranch(builder.icmp_unsigned("<", following, function.args[1]), loop, after)
    return module
