"""Makes a module of each kind of source: CUDA, PTX, CuPy, Triton, Numba, OpenCL and built kernels."""
