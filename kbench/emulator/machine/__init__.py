"""The emulated GPU and its checkers. All of it is compiled to machine code: see `native.functions`."""
