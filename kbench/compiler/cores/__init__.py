"""What the passes for tensor cores share: reading a product, its masks, its schedule and its layouts."""
