"""Every op, on every dtype that it takes, against NumPy: interpreted and compiled, at sizes 0, 1 and primes.

usage: test_ops.py BERTH [OPTION...]     with options, only that way
"""

import ctypes
import ctypes.util
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

import numpy as np

BERTH = sys.argv.pop(1)
DTYPES = {"f32": np.float32, "f64": np.float64, "i32": np.int32, "i64": np.int64, "bool": np.bool_}
FLOATS, INTEGERS = ["f32", "f64"], ["i32", "i64"]
NUMBERS, ALL = FLOATS + INTEGERS, list(DTYPES)
SIZES = [0, 1, 7, 131]
MODES = [sys.argv[1:]] if sys.argv[1:] else [["--interpret"], []]


def saturate(x, dtype):
    if x.dtype.kind != "f":
        return x.astype(dtype)
    limits = np.iinfo(dtype)
    whole = [0 if np.isnan(v) else min(max(int(np.clip(v, -1e30, 1e30)), limits.min), limits.max) for v in x.flat]
    return np.array(whole, dtype).reshape(x.shape)


def changed(x, at, value, add=False):
    x = x.copy()
    if add:
        np.add.at(x, at, value)
    else:
        x[at] = value
    return x


def wide(function):
    """The function in extended precision, rounded once."""
    return lambda *args: function(*(x.astype(np.longdouble) for x in args)).astype(args[0].dtype)


def softmax(x):
    e = np.exp(x - x.max(-1, keepdims=True, initial=-np.inf))
    return e / e.sum(-1, keepdims=True)


def own(x):
    return np.int64 if x.dtype == bool else x.dtype


# x and y hold the awkward values of their dtype, and d has no zero. a, b and t are plain, with shapes [n, 5], [5, n]
# and [3, n, 5]. Each row: the expression, its dtypes, and NumPy's answer.
ELEMENTWISE = [
    *((f"x {op} y", NUMBERS, f"x {op} y") for op in "+-*"),
    *((f"x {op} y", ALL, f"x {op} y") for op in ["<", "<=", ">", ">=", "==", "!="]),
    ("x / y", FLOATS, "x / y"),
    ("x // d", NUMBERS, "x // d"),
    ("x % d", NUMBERS, "x % d"),
    ("x // y", FLOATS, "x // y"),
    ("x % y", FLOATS, "x % y"),
    ("x ** y", FLOATS, "wide(np.power)(x, y)"),
    *((f"x ** {p}", FLOATS, f"wide(np.power)(x, np.full_like(x, {p}))") for p in [-2, -1.5, -1, -0.5, 0.5, 1.5, 3, 4]),
    *((f"x ** {p}", INTEGERS, f"x ** {p}") for p in [3, 4]),
    ("x ** (y % 5)", INTEGERS, "x ** (y % 5)"),
    ("-x", NUMBERS, "-x"),
    ("x and y", ["bool"], "x & y"),
    ("x or y", ["bool"], "x | y"),
    ("not x", ["bool"], "~x"),
    *((f"{op}(x)", NUMBERS, f"np.{op}(x)") for op in ["abs", "sign", "square"]),
    *((f"{op}(x)", FLOATS, f"wide(np.{op})(x)") for op in ["sqrt", "exp", "log", "tanh", "sin", "cos", "floor"]),
    ("sigmoid(x)", FLOATS, "wide(lambda x: 1 / (1 + np.exp(-x)))(x)"),
    ("mul_or_zero(x, y)", FLOATS, "np.where((x == 0) | (y == 0), x.dtype.type(0), x * y)"),
    ("relu(x)", NUMBERS, "np.maximum(x, x.dtype.type(0))"),
    ("isnan(x)", FLOATS, "np.isnan(x)"),
    *((f"{op}(x, y)", ALL, f"np.{op}(x, y)") for op in ["maximum", "minimum"]),
    ("where(k > 0, x, y)", ALL, "np.where(k > 0, x, y)"),
    *((f"{name}(x)", ALL, f"x.astype(DTYPES['{name}'])") for name in [*FLOATS, "bool"]),
    *((f"{name}(x)", ALL, f"saturate(x, DTYPES['{name}'])") for name in INTEGERS),
]
AXES = [("", ""), (", axis=0", ", axis=0"), (", axis=1", ", axis=1"), (", axis=-1", ", axis=-1")]
REDUCTIONS = [
    *((f"sum(t{ours})", ALL, f"np.sum(t{theirs}, dtype=own(t))") for ours, theirs in AXES),
    ("sum(t, axis=[0, 2])", ALL, "np.sum(t, axis=(0, 2), dtype=own(t))"),
    ("prod(t, axis=2)", NUMBERS, "np.prod(t, axis=2, dtype=t.dtype)"),
    ("prod(sign(d))", NUMBERS, "np.prod(np.sign(d), dtype=d.dtype)"),
    *((f"mean(t{ours})", FLOATS, f"np.mean(t{theirs})") for ours, theirs in AXES),
    *((f"{op}(t{ours})", ["bool"], f"np.{op}(t{theirs})") for op in ["any", "all"] for ours, theirs in AXES),
    ("logsumexp(t, axis=1)", FLOATS, "np.log(np.exp(t).sum(1))"),
    ("logsumexp(t)", FLOATS, "np.log(np.exp(t).sum())"),
    ("softmax(b)", FLOATS, "softmax(b)"),
    ("argsort(b)", ALL, "np.argsort(b, kind='stable')"),
    ("argsort(x)", ALL, "np.argsort(x, kind='stable')"),
]
EXTREMES = ["max", "min", "argmax", "argmin"]
NOT_EMPTY = [
    *((f"{op}(t{ours})", ALL, f"np.{op}(t{theirs})") for op in EXTREMES for ours, theirs in AXES),
    *((f"{op}(x)", ALL, f"np.{op}(x)") for op in EXTREMES),
    ("t[1, -1]", ALL, "t[1, -1]"),
]
SHAPES = [
    ("reshape(t, [5, -1, 3])", ALL, "t.reshape(5, n, 3)"),
    ("reshape(transpose(a), [-1])", ALL, "a.T.reshape(-1)"),
    ("transpose(t, axes=[1, 2, 0])", ALL, "t.transpose(1, 2, 0)"),
    ("broadcast(x, [2, n])", ALL, "np.broadcast_to(x, (2, n))"),
    ("concat(x, y, x)", ALL, "np.concatenate([x, y, x])"),
    ("concat(a, transpose(b), axis=1)", ALL, "np.concatenate([a, b.T], 1)"),
    ("[x, y]", ALL, "np.stack([x, y])"),
    ("len(a)", ALL, "np.int64(n)"),
    *(
        (f"t[{at}]", ALL, f"t[{at}]")
        for at in [":, 1:-1", "::-1, ::2, -2:", ":, 100:2:-3", ":, k", "0, k", "1, :, [4, 0]"]
    ),
    ("t[[[0, 1], [2, -1]], :, 3]", ALL, "t[[[0, 1], [2, -1]], :, 3]"),
    ("fill([n, 2], t0)", ALL, "np.full((n, 2), t0)"),
    ("range(n)", ["i64"], "np.arange(n)"),
    ("linspace(t0, t0 + 3, n)", FLOATS, "np.linspace(t0, t0 + 3, n, dtype=t0.dtype)"),
    *((f"{left} @ {right}", NUMBERS, f"{left} @ {right}") for left, right in ["ab", "ba", "tb", "bd", "da", "dd"]),
    ("set(x[k], y)", ALL, "changed(x, k, y)"),
    ("set(t[:, ::2, 1], t0)", ALL, "changed(t, np.s_[:, ::2, 1], t0)"),
    ("add_to(a[k], transpose(b))", NUMBERS, "changed(a, k, b.T, add=True)"),
]


def awkward(dtype, size, random):
    if dtype == np.bool_:
        return random.integers(0, 2, size).astype(bool)
    if np.dtype(dtype).kind == "f":
        special = [0, -0.0, 1, -1, 0.1, np.inf, -np.inf, np.nan, 1e-30, -3e9, 3e9, 1e19, -100, 88]
        plain = random.normal(0, 4, size)
    else:
        special = [0, 1, -1, np.iinfo(dtype).min, np.iinfo(dtype).max]
        plain = random.integers(-50, 50, size)
    return np.where(random.random(size) < 0.5, random.choice(np.array(special, dtype), size), plain.astype(dtype))


def make_inputs(dtype, n):
    random = np.random.default_rng(n)

    def plain(*shape):
        quarters = random.integers(-6, 7, shape)
        return np.asarray(quarters / 4 if np.dtype(dtype).kind == "f" else quarters * (quarters % 2)).astype(dtype)

    d = plain(n)
    d[d == 0] = dtype(-1)
    k = random.integers(-n, max(n, 1), n)
    x, y = awkward(dtype, n, random), awkward(dtype, n, random)
    return {"x": x, "y": y, "d": d, "k": k, "a": plain(n, 5), "b": plain(5, n), "t": plain(3, n, 5), "t0": plain()}


def run_berth(inputs, expressions, mode):
    names = {np.dtype(dtype): name for name, dtype in DTYPES.items()}
    with tempfile.TemporaryDirectory() as folder:
        lines = [f"n = {len(inputs['x'])}"]
        for name, value in inputs.items():
            np.save(f"{folder}/{name}.npy", value)
            lines.append(f"input {name}: {names[value.dtype]}{list(value.shape)}")
        lines += [f"r{i} = {expression}\noutput r{i}" for i, expression in enumerate(expressions)]
        Path(folder, "ops.berth").write_text("\n".join(lines))
        feeds = [f"{name}={folder}/{name}.npy" for name in inputs]
        command = [BERTH, "run", f"{folder}/ops.berth", *feeds, "--out", folder, *mode]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        return [np.load(f"{folder}/r{i}.npy") for i in range(len(expressions))]


def philox(counter, key):
    for _ in range(10):
        low, high = 0xD2511F53 * counter[0], 0xCD9E8D57 * counter[2]
        counter = [high >> 32 ^ counter[1] ^ key[0], high % 2**32, low >> 32 ^ counter[3] ^ key[1], low % 2**32]
        key = [(key[0] + 0x9E3779B9) % 2**32, (key[1] + 0xBB67AE85) % 2**32]
    return counter


class Ops(unittest.TestCase):
    def check(self, got, want, is_elementwise):
        want = np.asarray(want)
        self.assertEqual((got.dtype, got.shape), (want.dtype, want.shape))
        if want.dtype.kind != "f":
            np.testing.assert_array_equal(got, want)
        elif is_elementwise:
            finite = np.isfinite(want)
            np.testing.assert_array_equal(got[~finite], want[~finite])
            np.testing.assert_array_max_ulp(got[finite], want[finite], 4)
        else:
            slack = 16 * np.finfo(want.dtype).eps
            np.testing.assert_allclose(got, want, rtol=slack, atol=slack)

    def test_every_op_gives_what_numpy_gives(self):
        for name, dtype in DTYPES.items():
            for n in SIZES:
                inputs = make_inputs(dtype, n)
                rows = [row for row in ELEMENTWISE + REDUCTIONS + SHAPES + (NOT_EMPTY if n else []) if name in row[1]]
                for mode in MODES:
                    for row, got in zip(rows, run_berth(inputs, [row[0] for row in rows], mode), strict=True):
                        with self.subTest(row[0], dtype=name, size=n, mode=mode):
                            self.check(got, eval(row[2], globals(), {**inputs, "n": n}), row in ELEMENTWISE)

    def test_transcendental_functions_are_within_four_ulp(self):
        functions = {"exp": np.exp, "tanh": np.tanh, "sin": np.sin, "cos": np.cos}
        functions["sigmoid"] = lambda x: np.exp(np.minimum(x, 0)) / (1 + np.exp(-abs(x)))
        for name in FLOATS:
            every_size = np.arange(0, 2**32, 40009, np.int64).astype(np.uint32).view(np.float32)
            ranges = [np.linspace(-110, 90, 20011), np.linspace(-2, 2, 20011), every_size, [np.inf, -np.inf]]
            x = np.concatenate(ranges).astype(DTYPES[name])
            for mode in MODES:
                *results, log = run_berth({"x": x}, [*(f"{op}(x)" for op in functions), "log(abs(x))"], mode)
                self.check(log, wide(np.log)(abs(x)), True)
                for op, got in zip(functions, results, strict=True):
                    with self.subTest(op, dtype=name, mode=mode):
                        self.check(got, wide(functions[op])(x), True)

    def test_special_powers_are_those_of_c(self):
        library = ctypes.CDLL(ctypes.util.find_library("m"))
        library.pow.argtypes, library.pow.restype = [ctypes.c_double] * 2, ctypes.c_double
        sizes = [0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 1e30, np.inf]
        special = [*sizes, *(-size for size in sizes), np.nan]
        for name in FLOATS:
            values = np.array(special, DTYPES[name])
            want = np.array([[library.pow(base, power) for base in values] for power in values]).astype(values.dtype)

            # A literal exponent is compiled in another way than one that is data.
            expressions = ["map power in x { x ** power }", *(f"x ** {power}" for power in special)]
            for mode in MODES:
                by_data, *by_literal = run_berth({"x": values}, expressions, mode)
                for got in [by_data, np.array(by_literal)]:
                    with self.subTest(dtype=name, mode=mode):
                        self.check(got, want, True)
                        np.testing.assert_array_equal(np.signbit(got[want == 0]), np.signbit(want[want == 0]))

    def test_random_numbers_are_philox(self):
        # The known answer for a zero counter and key, from the Random123 library's test vectors.
        self.assertEqual(philox([0] * 4, [0] * 2), [0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8])
        for n in SIZES:
            words = np.array([philox([i, 0, 8, 9], [7, 0])[:2] for i in range(n)], np.int64).reshape(n, 2)
            first, second = (words.T >> 8) / 2**24
            for mode in MODES:
                seeds = {"x": np.zeros(n), "s": np.array([7, 8, 9])}
                uniform, normal = run_berth(seeds, ["uniform([n], s)", "normal([n], s)"], mode)
                np.testing.assert_array_equal(uniform, first.astype(np.float32))
                np.testing.assert_allclose(
                    normal, np.sqrt(-2 * np.log(1 - first)) * np.cos(2 * np.pi * second), atol=4e-6
                )


if __name__ == "__main__":
    np.seterr(all="ignore")
    unittest.main(argv=sys.argv[:1], warnings="ignore")
