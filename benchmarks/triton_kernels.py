"""Count the variants of the Triton kernels, and compile some for an H100 with an empty cache. It needs no GPU."""

import os
import time
from collections import Counter
from tempfile import TemporaryDirectory
from unittest.mock import patch

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.runtime.jit import mangle_type

from common import as_time, parser, print_header, print_row
from latentwatch.compute.kernels import gpu

H100 = GPUTarget("cuda", 90, 32)


def launches(banks: list[int], windows: list[int], widths: list[int]) -> dict[tuple, tuple]:
    """The arguments of one launch of each variant that these sizes use, by its kernel and its constants."""
    found = {}

    def record(kernel: triton.JITFunction, *arguments: object, grid: tuple, warmup: bool, **constants: int) -> None:
        found[kernel, tuple(constants.items())] = arguments

    with patch.object(triton.JITFunction, "run", record):
        for rows in banks:
            gpu.Ranker(torch.empty(1, rows))(torch.empty(1, 8))
        for rows in windows:
            gpu.ks_gaps(*torch.zeros(2, 1, rows, dtype=torch.int32), 100)
        for width in widths:
            gpu.orthant_counts(*torch.zeros(2, 1, 8, width))
    return found


def compile_variant(kernel: triton.JITFunction, constants: dict[str, int], arguments: tuple) -> None:
    options = {"num_warps": constants.pop("num_warps", 4)}
    types = dict.fromkeys(kernel.arg_names, "constexpr")
    types.update(zip(kernel.arg_names, map(mangle_type, arguments), strict=False))
    started = time.process_time() + sum(os.times()[2:4])  # The assembler is a child process.
    code = triton.compile(triton.compiler.ASTSource(kernel, types, constants), target=H100, options=options).asm
    seconds = time.process_time() + sum(os.times()[2:4]) - started
    instructions = sum(line.rstrip().endswith(";") for line in code["ptx"].splitlines())
    sizes = ", ".join(f"{name}={value}" for name, value in (constants | options).items())
    print_row(kernel.__name__, sizes, f"{instructions:,}", f"{len(code['cubin']):,}", as_time(seconds))


def main() -> None:
    options = parser(__doc__, data=False)
    options.add_argument("--windows", type=int, nargs="+", default=[16, 64, 256, 1024, 4096])
    windows = options.parse_args().windows
    every = launches([1 << bits for bits in range(21)], list(range(1, 5000)), list(range(1, 10)))
    counts = Counter(kernel.__name__ for kernel, _ in every)
    print("Variants:", ", ".join(f"{count} of {name}" for name, count in counts.items()))
    print_header("Kernel", "Variant", "PTX instructions", "Bytes of machine code", "CPU time to compile")
    with TemporaryDirectory() as cache, patch.dict(os.environ, TRITON_CACHE_DIR=cache):
        for (kernel, constants), arguments in launches([10_000], windows, [3]).items():
            compile_variant(kernel, dict(constants), arguments)


if __name__ == "__main__":
    main()
