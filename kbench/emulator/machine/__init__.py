"""The emulated GPU. All of it is compiled to machine code: see `native.functions`."""
