"""Scalar instructions against Python's integers and fractions, and against NumPy. On a GPU these check the emulator."""

import math
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest

from tests.emulator.harness import run

LANES = 256
REGISTERS = {1: "%h", 2: "%h", 4: "%r", 8: "%d"}


def apply(device, opcode, result, *operands, extra=""):
    """`opcode` on arrays of `LANES` values, giving an array of dtype `result`."""
    size, table, loads = np.dtype(result).itemsize, np.zeros((len(operands), LANES), np.uint64), []
    names = [f"{REGISTERS[operand.itemsize]}{index + 1}" for index, operand in enumerate(operands)]
    for index, operand in enumerate(operands):
        table[index] = operand.view(f"u{operand.itemsize}")
        loads.append(f"ld.global.b{8 * operand.itemsize} {names[index]}, [%d7+{8 * LANES * index}];")
    line = f"{opcode} {REGISTERS[size]}0, {', '.join(names)}{extra};"
    if opcode.startswith(("setp", "testp")):
        line = f"{opcode} %p0, {', '.join(names)}; selp.b32 %r0, 1, 0, %p0;"
    body = f"mad.wide.u32 %d7, t, 8, in; {' '.join(loads)} {line} mad.wide.u32 %d7, t, {size}, out;"
    body += f"st.global.b{8 * size} [%d7], {REGISTERS[size]}0;"
    words, findings = run(body, LANES, inputs=table, words=LANES * size // 4, device=device, target="sm_90")
    assert findings == []
    return words.view(result)


def integers(dtype, seed):
    """Random values of every magnitude, with the extremes among them."""
    generator, limits = np.random.default_rng(seed), np.iinfo(dtype)
    values = generator.integers(limits.min, limits.max, LANES, dtype, endpoint=True)
    values >>= (generator.integers(0, limits.bits, LANES) * (np.arange(LANES) % 2)).astype(dtype)
    values[:48] = generator.choice(np.array([0, 1, limits.min, limits.max, -1 % (limits.max + 1)], dtype), 48)
    return values


def floats(dtype, seed, special=True):
    generator, info = np.random.default_rng(seed), ml_dtypes.finfo(dtype)
    values = generator.normal(size=LANES) * 2.0 ** generator.integers(-6, 6, LANES)
    values[:64] = generator.uniform(-1, 1, 64) * 2.0 ** generator.integers(info.minexp - 3, info.maxexp - 1, 64)
    if special:
        values[:32] = generator.choice(
            [0.0, -0.0, 1.0, np.inf, -np.inf, np.nan, float(info.max), float(info.smallest_subnormal)], 32
        )
    return values.astype(dtype)


def wrapped(numbers, dtype):
    size = np.dtype(dtype).itemsize
    return np.array([number % 2 ** (8 * size) for number in numbers], f"u{size}").view(dtype)


def quotient(a, b):
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


INTEGER_TYPES = {
    "u16": np.uint16,
    "s16": np.int16,
    "u32": np.uint32,
    "s32": np.int32,
    "u64": np.uint64,
    "s64": np.int64,
}
ARITHMETIC = {
    "add": lambda bits, a, b: a + b,
    "sub": lambda bits, a, b: a - b,
    "mul.lo": lambda bits, a, b: a * b,
    "mul.hi": lambda bits, a, b: a * b >> bits,
    "mad.lo": lambda bits, a, b, c: a * b + c,
    "mad.hi": lambda bits, a, b, c: (a * b >> bits) + c,
    "div": lambda bits, a, b: quotient(a, b),
    "rem": lambda bits, a, b: a - quotient(a, b) * b,
    "min": lambda bits, a, b: min(a, b),
    "max": lambda bits, a, b: max(a, b),
    "sad": lambda bits, a, b, c: abs(a - b) + c,
}


@pytest.mark.parametrize("type_name", INTEGER_TYPES)
@pytest.mark.parametrize("name", ARITHMETIC)
def test_integer_arithmetic(device, name, type_name):
    dtype, function = INTEGER_TYPES[type_name], ARITHMETIC[name]
    operands = [integers(dtype, seed) for seed in range(function.__code__.co_argcount - 1)]
    if name in ("div", "rem"):
        operands[1][operands[1] == 0] = 3
    expected = [function(int(type_name[1:]), *row) for row in zip(*(each.tolist() for each in operands), strict=True)]
    np.testing.assert_array_equal(apply(device, f"{name}.{type_name}", dtype, *operands), wrapped(expected, dtype))


def field(a, start, length, signed):
    top = (a >> min(start + length - 1, 31) & 1) * (signed and length > 0) if length else 0
    return sum((a >> start + i & 1 if i < length and start + i < 32 else top) << i for i in range(32))


def permuted(a, b, selectors):
    chosen = [((b << 32 | a) >> 8 * (selectors >> 4 * i & 7) & 0xFF, selectors >> 4 * i & 8) for i in range(4)]
    return sum(((byte >> 7) * 0xFF if sign else byte) << 8 * i for i, (byte, sign) in enumerate(chosen))


def signed_bytes(word):
    return np.uint32([word]).view(np.int8).tolist()


# Operands: u and s are words, l is 64 bits, and n is a count from 0 to 40.
WORDS = [
    ("mul.wide.s32", "ss", np.int64, lambda a, b: a * b),
    ("mad.wide.u32", "uul", np.uint64, lambda a, b, c: a * b + c),
    ("add.sat.s32", "ss", np.int32, lambda a, b: max(-(2**31), min(2**31 - 1, a + b))),
    ("mul24.lo.u32", "uu", np.uint32, lambda a, b: (a % 2**24) * (b % 2**24)),
    ("abs.s32", "s", np.int32, abs),
    ("xor.b32", "uu", np.uint32, lambda a, b: a ^ b),
    ("cnot.b32", "u", np.uint32, lambda a: int(not a)),
    ("shl.b32", "un", np.uint32, lambda a, n: a << n),
    ("shl.b64", "ln", np.uint64, lambda a, n: a << n),
    ("shr.u32", "un", np.uint32, lambda a, n: a >> n),
    ("shr.s32", "sn", np.int32, lambda a, n: a >> n),
    ("shf.l.wrap.b32", "uun", np.uint32, lambda a, b, n: (b << 32 | a) << n % 32 >> 32),
    ("shf.r.clamp.b32", "uun", np.uint32, lambda a, b, n: (b << 32 | a) >> min(n, 32)),
    ("bfe.u32", "unn", np.uint32, lambda a, start, length: field(a, start, length, False)),
    ("bfe.s32", "snn", np.int32, lambda a, start, length: field(a, start, length, True)),
    ("bfi.b32", "uunn", np.uint32, lambda a, b, at, n: b & ~(2**n - 1 << at) | a % 2**n << at),
    ("bmsk.clamp.b32", "nn", np.uint32, lambda at, n: 2**n - 1 << at),
    ("szext.clamp.s32", "sn", np.int32, lambda a, n: field(a, 0, n, True)),
    ("add.u16x2", "uu", np.uint32, lambda a, b: (a + b) % 2**16 | (a >> 16) + (b >> 16) << 16),
    ("max.u16x2", "uu", np.uint32, lambda a, b: max(a % 2**16, b % 2**16) | max(a, b) >> 16 << 16),
    ("min.relu.s32", "ss", np.int32, lambda a, b: max(0, min(a, b))),
    ("prmt.b32", "uuu", np.uint32, permuted),
    ("popc.b64", "l", np.uint32, int.bit_count),
    ("clz.b32", "u", np.uint32, lambda a: 32 - a.bit_length()),
    ("bfind.s32", "s", np.uint32, lambda a: max(a, ~a).bit_length() - 1),
    ("brev.b32", "u", np.uint32, lambda a: int(f"{a:032b}"[::-1], 2)),
    ("dp4a.s32.s32", "uus", np.int32, lambda a, b, c: c + int(np.dot(signed_bytes(a), signed_bytes(b)))),
    ("setp.lt.s32", "ss", np.uint32, lambda a, b: a < b),
    ("setp.hs.u32", "uu", np.uint32, lambda a, b: a >= b),
    ("set.le.u32.s32", "ss", np.int32, lambda a, b: -(a <= b)),
    ("slct.u32.s32", "uus", np.uint32, lambda a, b, c: a if c >= 0 else b),
    ("cvt.s64.s32", "s", np.int64, int),
    ("cvt.u32.u64", "l", np.uint32, int),
    ("cvt.s32.s8", "u", np.int32, lambda a: signed_bytes(a)[0]),
    ("cvt.sat.u8.s32", "s", np.uint32, lambda a: max(0, min(255, a))),
]


@pytest.mark.parametrize(("opcode", "letters", "result", "function"), WORDS, ids=[row[0] for row in WORDS])
def test_bits_and_words(device, opcode, letters, result, function):
    dtypes = {"u": np.uint32, "s": np.int32, "l": np.uint64, "n": np.uint32}
    operands = [integers(dtypes[letter], seed) for seed, letter in enumerate(letters)]
    operands = [each % 41 if letter == "n" else each for each, letter in zip(operands, letters, strict=True)]
    expected = [function(*row) for row in zip(*(each.tolist() for each in operands), strict=True)]
    np.testing.assert_array_equal(apply(device, opcode, result, *operands), wrapped(expected, result))


def test_lop3(device):
    a, b, c = (integers(np.uint32, seed) for seed in range(3))
    table = (0xF0 & 0xCC) ^ (~0xAA & 0xFF)
    np.testing.assert_array_equal(apply(device, "lop3.b32", np.uint32, a, b, c, extra=f", {table}"), a & b ^ ~c)


def test_a_carry_chain(device):
    a, b = integers(np.uint64, 0), integers(np.uint64, 1)
    for name, expected in (("add", a + b), ("sub", a - b)):
        halves = "mov.b64 {%r1, %r2}, %d1; mov.b64 {%r3, %r4}, %d2;"
        chain = f"{halves} {name}.cc.u32 %r1, %r1, %r3; {name}c.u32 %r2, %r2, %r4; mov.b64 %d1, {{%r1, %r2}};"
        np.testing.assert_array_equal(apply(device, f"{chain} mov.b64 %d2, 0; or.b64", np.uint64, a, b), expected)


FLOAT_TYPES = {"f16": np.float16, "bf16": ml_dtypes.bfloat16, "f32": np.float32, "f64": np.float64}
EXACT = {
    "add": lambda a, b: a + b,
    "sub": lambda a, b: a - b,
    "mul": lambda a, b: a * b,
    "div": lambda a, b: a / b,
    "fma": lambda a, b, c: a * b + c,
}


def rounded(exact, dtype, mode):
    info = ml_dtypes.finfo(dtype)
    exponent = exact.numerator.bit_length() - exact.denominator.bit_length()
    exponent -= abs(exact) < Fraction(2) ** exponent
    quantum = Fraction(2) ** (max(exponent, info.minexp) - info.nmant)
    result = {"rn": round, "rz": math.trunc, "rm": math.floor, "rp": math.ceil}[mode](exact / quantum) * quantum
    if abs(result) <= float(info.max):
        return float(result)
    outwards = mode == "rn" or mode == ("rp" if exact > 0 else "rm")
    return (math.inf if outwards else float(info.max)) * (1 if exact > 0 else -1)


def assert_same_floats(actual, expected):
    np.testing.assert_array_equal(actual.astype(np.float64), np.asarray(expected, np.float64))


ROUNDINGS = [(name, mode, each) for name in EXACT for mode in ("rn", "rz", "rm", "rp") for each in ("f32", "f64")]
ROUNDINGS += [(name, "rn", each) for name in ("add", "sub", "mul", "fma") for each in ("f16", "bf16")]


@pytest.mark.parametrize(("name", "mode", "type_name"), ROUNDINGS)
def test_arithmetic_is_correctly_rounded(device, name, mode, type_name):
    dtype, function = FLOAT_TYPES[type_name], EXACT[name]
    operands = [floats(dtype, seed, special=False) for seed in range(function.__code__.co_argcount)]
    operands[1][operands[1] == 0] = 1
    if name == "fma":  # cancellation leaves the product's low bits
        operands[2][-64:] = -(operands[0][-64:] * operands[1][-64:])
    exact = [function(*(Fraction(float(value)) for value in row)) for row in zip(*operands, strict=True)]
    actual = apply(device, f"{name}.{mode}.{type_name}", dtype, *operands)
    assert_same_floats(actual, [rounded(each, dtype, mode) for each in exact])


def test_fma_rounds_once_where_float64_would_round_twice(device):
    a, b, c = (np.full(LANES, value, np.float32) for value in (1 + 2**-12, 1 + 2**-12, 2**-100))
    assert apply(device, "fma.rn.f32", np.float32, a, b, c)[0] == np.float32(1 + 2**-11 + 2**-23)


def flushed(x):
    return np.where(np.abs(x) < np.finfo(np.float32).tiny, 0, x).astype(np.float32)


SPECIAL_VALUES = [
    ("add.rn.f64", np.float64, np.float64, lambda a, b: a + b),
    ("mul.ftz.f32", np.float32, np.float32, lambda a, b: flushed(flushed(a) * flushed(b))),
    ("add.sat.f32", np.float32, np.float32, lambda a, b: np.nan_to_num(np.clip(a + b, 0, 1))),
    ("div.rn.f32", np.float32, np.float32, lambda a, b: a / b),
    ("sqrt.rn.f32", np.float32, np.float32, lambda a: np.sqrt(a)),
    ("rcp.rn.f64", np.float64, np.float64, lambda a: 1 / a),
    ("min.f32", np.float32, np.float32, lambda a, b: np.fmin(a, b)),
    ("max.NaN.f32", np.float32, np.float32, lambda a, b: np.maximum(a, b)),
    ("max.f16", np.float16, np.float16, lambda a, b: np.fmax(a, b)),
    (
        "min.xorsign.abs.f32",
        np.float32,
        np.float32,
        lambda a, b: np.fmin(abs(a), abs(b)) * np.copysign(1, a) * np.copysign(1, b),
    ),
    ("cvt.bf16.f16", np.float16, ml_dtypes.bfloat16, lambda a: a.astype(ml_dtypes.bfloat16)),
    ("neg.f32", np.float32, np.float32, lambda a: -a),
    ("setp.ne.f32", np.float32, np.uint32, lambda a, b: (a < b) | (a > b)),
    ("setp.geu.f16", np.float16, np.uint32, lambda a, b: ~(a < b)),
    ("testp.finite.f32", np.float32, np.uint32, lambda a: np.isfinite(a)),
    ("cvt.rn.f16.f32", np.float32, np.float16, lambda a: a.astype(np.float16)),
    ("cvt.rn.bf16.f32", np.float32, ml_dtypes.bfloat16, lambda a: a.astype(ml_dtypes.bfloat16)),
    ("cvt.rn.relu.f16.f32", np.float32, np.float16, lambda a: np.maximum(a, 0).astype(np.float16)),
    ("cvt.f32.bf16", ml_dtypes.bfloat16, np.float32, lambda a: a),
    ("cvt.rn.f32.f64", np.float64, np.float32, lambda a: a.astype(np.float32)),
    ("cvt.rmi.f32.f32", np.float32, np.float32, lambda a: np.floor(a)),
    (
        "cvt.rni.s32.f32",
        np.float32,
        np.int32,
        lambda a: np.nan_to_num(np.rint(a.astype(float))).clip(-(2**31), 2**31 - 1),
    ),
    ("cvt.rzi.u16.f32", np.float32, np.uint16, lambda a: np.nan_to_num(np.trunc(a)).clip(0, 65535)),
]


@pytest.mark.parametrize(
    ("opcode", "dtype", "result", "function"), SPECIAL_VALUES, ids=[row[0] for row in SPECIAL_VALUES]
)
def test_floats_with_zeros_infinities_and_nans(device, opcode, dtype, result, function):
    operands = [floats(dtype, seed) for seed in range(function.__code__.co_argcount)]
    with np.errstate(all="ignore"):
        assert_same_floats(apply(device, opcode, result, *operands), function(*operands))


@pytest.mark.parametrize("mode", ["rn", "rz", "rm", "rp"])
@pytest.mark.parametrize(("to", "source"), [("f32", "s64"), ("f64", "u64"), ("f16", "s32"), ("f32", "u32")])
def test_integers_convert_with_one_rounding(device, to, source, mode):
    numbers = integers(INTEGER_TYPES[source], 0)
    expected = [rounded(Fraction(number), FLOAT_TYPES[to], mode) for number in numbers.tolist()]
    assert_same_floats(apply(device, f"cvt.{mode}.{to}.{source}", FLOAT_TYPES[to], numbers), expected)


@pytest.mark.parametrize(
    ("opcode", "dtype", "largest"),
    [("cvt.rn.f16x2.f32", np.float16, np.inf), ("cvt.rn.satfinite.e4m3x2.f32", ml_dtypes.float8_e4m3fn, 448)],
)
def test_a_pair_is_packed_with_its_first_operand_high(device, opcode, dtype, largest):
    high, low = floats(np.float32, 0), floats(np.float32, 1)
    actual = apply(device, opcode, f"u{2 * np.dtype(dtype).itemsize}", high, low).view(dtype)
    with np.errstate(all="ignore"):
        assert_same_floats(actual, np.stack([low, high], axis=1).ravel().clip(-largest, largest).astype(dtype))


def test_packed_halves_are_worked_on_apart(device):
    a, b = (np.stack([floats(np.float16, seed), floats(np.float16, seed + 2)], axis=1).ravel() for seed in (0, 1))
    with np.errstate(all="ignore"):
        assert_same_floats(
            apply(device, "mul.f16x2", np.uint32, a.view(np.uint32), b.view(np.uint32)).view(np.float16), a * b
        )


@pytest.mark.parametrize(
    ("name", "function"),
    [
        ("ex2", np.exp2),
        ("lg2", np.log2),
        ("sin", np.sin),
        ("cos", np.cos),
        ("tanh", np.tanh),
        ("rsqrt", lambda x: x**-0.5),
    ],
)
def test_approximations(device, name, function):
    x = np.linspace(0.01, 3, LANES, dtype=np.float32)
    np.testing.assert_allclose(
        apply(device, f"{name}.approx.f32", np.float32, x), function(x), 2**-11 if name == "tanh" else 1e-6, 1e-6
    )
