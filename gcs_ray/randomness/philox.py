"""The Philox4x32-10 generator (Salmon, Moraes, Dror and Shaw, 2011), and normal numbers from its words.

All is plain arithmetic without branches, so that numba runs it on scalars and torch on tensors, on any device. A word
is 32 random bits in a signed 64-bit integer. The logarithm, sine and cosine are series, because libraries differ in
their last bit, and because a compiler can vectorise a series.
"""

import math
from typing import Any

# A number under numba, a tensor under torch.
Value = Any

_LOW_BITS = 0xFFFFFFFF
_LOG_2 = math.log(2)
# Coefficients for Horner's rule, highest power first: of atanh(s) / s, sin(a) / a and cos(a), in s^2 or a^2.
_ATANH = tuple(1 / power for power in range(25, 0, -2))
_SINE = tuple((-1) ** term / math.factorial(2 * term + 1) for term in range(8, -1, -1))
_COSINE = tuple((-1) ** term / math.factorial(2 * term) for term in range(9, -1, -1))


def philox(c0: Value, c1: Value, c2: Value, c3: Value, key0: Value, key1: Value) -> tuple[Value, Value, Value, Value]:
    """Four random words, from a counter of four words and a key of two."""
    for _ in range(10):
        # A product may wrap past the sign bit, which leaves its 64 bits as they should be.
        first, second = 0xD2511F53 * (c0 & _LOW_BITS), 0xCD9E8D57 * (c2 & _LOW_BITS)
        c0, c1, c2, c3 = (second >> 32) ^ c1 ^ key0, second, (first >> 32) ^ c3 ^ key1, first
        key0, key1 = (key0 + 0x9E3779B9) & _LOW_BITS, (key1 + 0xBB67AE85) & _LOW_BITS
    return c0 & _LOW_BITS, c1 & _LOW_BITS, c2 & _LOW_BITS, c3 & _LOW_BITS


def normal_pair(radial: Value, angular: Value, one: Value) -> tuple[Value, Value]:
    """Two independent N(0, 1) numbers from two words, by Box and Muller. Multiplying by `one` gives a float64."""
    # The uniform number (radial + 1/2) / 2^32 is written as mantissa / 2^doublings, with the mantissa in [1/2, 1).
    odd, doublings, step = 2 * radial + 1, 0 * radial, 32
    for _ in range(6):
        shift = (odd < (1 << (33 - step))) * step
        odd, doublings, step = odd << shift, doublings + shift, step >> 1
    mantissa = odd * one * 2.0**-33
    ratio = (1 - mantissa) / (1 + mantissa)
    angle = (angular * one + (0.5 - 2.0**31)) * (math.pi * 2.0**-32)
    ratio_squared, angle_squared = ratio * ratio, angle * angle
    atanh, sine, cosine = 0 * one, 0 * one, 0 * one
    for index in range(len(_ATANH)):
        atanh = atanh * ratio_squared + _ATANH[index]
    for index in range(len(_SINE)):
        sine = sine * angle_squared + _SINE[index]
    for index in range(len(_COSINE)):
        cosine = cosine * angle_squared + _COSINE[index]
    radius, sine = (4 * ratio * atanh + doublings * one * (2 * _LOG_2)) ** 0.5, sine * angle
    # The angle spans half a turn, where the series are short, and is doubled here.
    return radius * (cosine * cosine - sine * sine), radius * (2 * sine * cosine)
