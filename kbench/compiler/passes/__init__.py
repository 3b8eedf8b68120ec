"""One pure function from IR to IR per module. `kbench.compiler.pipeline` puts them in order."""
