"""Record torch code once, and run it on the CPU as one compiled program.

Scoring one window takes several hundred torch calls, which cost far more than their arithmetic. For inputs of a fixed
shape the calls are always the same, so they can be recorded, much as a CUDA graph records them for a GPU:

1. `recorder` runs the torch code, and `operations` turns each call into `instructions`.
2. `fusion` joins instructions, so that intermediate values stay in registers.
3. `loops` and `products` generate vectorised code for each, from the arithmetic in `functions`, and `compiler` compiles
   it with numba's LLVM. That code takes its sizes as arguments, so that all programs of a process share it.
4. `program` places the remaining values in memory, and runs the instructions.
"""

from latentwatch.compute.programs.operations import Unrecordable, fill
from latentwatch.compute.programs.program import Program
from latentwatch.compute.programs.recorder import is_recording

__all__ = ["Program", "Unrecordable", "fill", "is_recording"]
