import subprocess
import sys

SCATTERED = """
import ctypes, mmap
from llvmlite import ir
from kbench.emulator.native.linker import link

def adder(name):
    module, double = ir.Module(), ir.DoubleType()
    function = ir.Function(module, ir.FunctionType(double, [double]), name)
    builder = ir.IRBuilder(function.append_basic_block())
    builder.ret(builder.fadd(function.args[0], double(1.25)))  # A constant in a section of its own.
    return ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_double)(link(name, lambda: module))

assert adder("before")(1) == 2.25
libc = ctypes.CDLL(None)
libc.mmap.restype = ctypes.c_size_t

def reserve(size):
    return libc.mmap(None, ctypes.c_size_t(size), 0, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS, -1, None)

# Use up the gaps between mappings, then leave free pages only 4 GiB apart.
start = reserve(64 << 32)
while reserve(mmap.PAGESIZE) > start:
    pass
for n in range(1, 64):
    libc.munmap(ctypes.c_size_t(start + (n << 32)), mmap.PAGESIZE)
for n in range(8):
    assert adder(f"after{n}")(1) == 2.25
"""


def test_code_reaches_its_constants_in_a_fragmented_address_space():
    done = subprocess.run([sys.executable, "-c", SCATTERED], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
