"""Binds arguments into a job, and runs it on the emulator or, in a worker process, on a device."""
