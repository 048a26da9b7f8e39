"""What a number looks like: one that people write, one that a fixed axis gives, or one that was computed."""

import math
from collections.abc import Iterable

_PRECISION = 3e-7  # of float32, after a rounding or two
_PRECISION_OF_POWERS = 2e-5
_MOST_DIGITS = 5
_OF_MATHEMATICS = (
    *(math.pi * times for times in (1, 2, 4, 0.5, 1 / 180)),
    *map(math.sqrt, (2, 3, math.pi, math.tau, math.pi / 2)),
    *(math.log(each) * times for each in (2, 10, math.tau) for times in (1, 0.5, 0.1, 0.05)),
    math.e,
    1.0507009873554805,  # SELU
    1.6732632423543772,
)
_UNITS = (6, 127, 127.5, 128, 180, 255, 256, 360, 32767, 32768, 65504, 65535)
"""Of hard sigmoids, pixels, angles and sound."""


def is_near(number: float, other: float) -> bool:
    return math.isclose(number, other, rel_tol=_PRECISION)


def is_whole(number: float) -> bool:
    return math.isfinite(number) and is_near(number, round(number))


def digits_of(number: float) -> int:
    """How many significant digits it needs."""
    return next(count for count in range(1, 9) if is_near(number, float(f"{number:.{count}g}")))


def is_power_of(base: int, number: float) -> bool:
    return number > 0 and is_near(number, base ** round(math.log(number, base)))


def is_negligible(number: float) -> bool:
    """An epsilon, or a stand-in for infinity."""
    size = abs(number)
    is_nines = -1e9 < number <= -999 and is_power_of(10, size + 1)
    return not 1e-12 < size < 1e9 or (not 1e-4 < size < 1e4 and is_power_of(10, size)) or is_nines


def is_unit(number: float) -> bool:
    return any(is_near(each, unit) for each in (abs(number), 1 / abs(number)) for unit in (*_UNITS, *_OF_MATHEMATICS))


def is_written(number: float) -> bool:
    """As `0.97`, `1.702` and `1 / 30` are. A longer decimal that ends like `0.4375` came from a division."""
    digits = digits_of(number)
    is_quotient = digits > 3 and f"{number:.{digits - 1}e}".partition("e")[0].endswith(("25", "75"))
    is_reciprocal = digits_of(1 / number) <= 2 and (abs(number) < 1 or not is_quotient)
    return (digits <= _MOST_DIGITS and not is_quotient) or is_reciprocal or is_unit(number)


def is_round(number: float) -> bool:
    """Of a whole number."""
    return round(number) % 5 == 0 or is_power_of(2, abs(number))


def is_block_size(number: int) -> bool:
    """Windows, strides and patches have small factors only, as 12, 14 and 160 do."""
    return pow(2 * 3 * 5 * 7, number.bit_length(), number) == 0


def has_written_base(ratio: float, terms: int) -> bool:
    """Of a geometric series, such as the frequencies `10000 ** (-i / n)` or the decay `0.95 ** i`."""
    bases = (ratio ** (sign * power) for power in (1, terms - 1, terms, 2 * terms) for sign in (1, -1))
    return any(
        math.isclose(base, near, rel_tol=_PRECISION_OF_POWERS)
        for base in bases
        for near in (float(f"{base:.2g}"), 2 ** round(math.log2(base)))
    )


def follows_from(number: float, fixed_sizes: Iterable[int]) -> bool:
    """As `64`, `sqrt(64)` and attention's `64 ** -0.25` and `sqrt(3 * 64)` do."""
    amount = max(abs(number), 1 / abs(number))
    return any(
        is_near(amount, each)
        for size in fixed_sizes
        if size > 1
        for each in (size, size**0.5, size**0.25, (2 * size) ** 0.5, (3 * size) ** 0.5, math.log(size))
    )
