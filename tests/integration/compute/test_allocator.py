"""Test that scoring changes glibc's allocator only for a large batch, and that the change still saves page faults."""

import platform
import subprocess
import sys

import numpy as np
import pytest

import latentwatch
from latentwatch.compute.threads import keep_freed_memory
from support import ROOT

COUNT_FAULTS = """
import ctypes, resource
from latentwatch.compute.threads import keep_freed_memory

ctypes.CDLL(None).prctl(41, 1, 0, 0, 0)  # Turn off huge pages, so that each small page counts as one fault.

def faults():
    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    blocks = [b"x" * (4 << 20) for _ in range(8)]
    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before

usual = [faults() for _ in range(3)][-1]
keep_freed_memory()
print(usual, [faults() for _ in range(3)][-1])
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="other allocators are not affected")
def test_freed_memory_is_used_again_without_page_faults():
    result = subprocess.run([sys.executable, "-c", COUNT_FAULTS], capture_output=True, check=True)
    usual, kept = map(int, result.stdout.split())
    assert kept < usual / 10


def test_only_a_large_batch_changes_the_allocator():
    keep_freed_memory.cache_clear()
    reference = latentwatch.load(ROOT / "tests/fixtures/format-1-inputs/models/pump", "cpu")
    rows = np.random.default_rng(0).normal(size=(100_000, reference.manifest.schema.width))
    reference.test(rows[: reference.manifest.window_rows])
    assert keep_freed_memory.cache_info().misses == 0
    reference.novelty(rows)
    assert keep_freed_memory.cache_info().misses == 1
