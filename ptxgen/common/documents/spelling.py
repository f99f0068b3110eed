"""Other ways to write a value that is one of a list."""

# As NumPy, PyTorch and C name them. Each is the very same type, never one that is merely close.
DTYPE_SYNONYMS = {
    **dict.fromkeys(("fp16", "half", "float16"), "f16"),
    **dict.fromkeys(("fp32", "float", "float32", "single"), "f32"),
    **dict.fromkeys(("fp64", "double", "float64"), "f64"),
    **dict.fromkeys(("fp8_e4m3", "float8_e4m3fn", "e4m3fn"), "e4m3"),
    **dict.fromkeys(("fp8_e5m2", "float8_e5m2"), "e5m2"),
    **dict.fromkeys(("tfloat32", "tensorfloat32"), "tf32"),
    "bfloat16": "bf16",
    **{f"int{bits}": f"s{bits}" for bits in (8, 16, 32, 64)},
    **{f"uint{bits}": f"u{bits}" for bits in (8, 16, 32, 64)},
}


def plain(word: str) -> str:
    return word.lower().replace("-", "_").replace(" ", "_")


def dtype_spelling(word: str) -> str:
    return DTYPE_SYNONYMS.get(plain(word), plain(word))
