"""Division of whole numbers that rounds up."""


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def rounded_up(size: int, unit: int) -> int:
    """To a multiple of `unit`."""
    return ceil_div(size, unit) * unit
