"""Tensors pass between NumPy and the shared library through DLPack, with no copy, and each is freed once."""

import ctypes
import gc
import sys
import unittest
import weakref
from ctypes import POINTER, byref, c_char_p, c_int, c_void_p, py_object

import numpy as np

berth = ctypes.CDLL(sys.argv.pop(1))
SKIPPED = 77


def declare(library, name, result, *arguments):
    function = getattr(library, name)
    function.restype, function.argtypes = result, arguments
    return function


OUT = POINTER(c_void_p)
capsule_pointer = declare(ctypes.pythonapi, "PyCapsule_GetPointer", c_void_p, py_object, c_char_p)
rename_capsule = declare(ctypes.pythonapi, "PyCapsule_SetName", c_int, py_object, c_char_p)
new_capsule = declare(ctypes.pythonapi, "PyCapsule_New", py_object, c_void_p, c_char_p, c_void_p)
from_dlpack = declare(berth, "berth_tensor_from_dlpack", c_void_p, c_void_p, c_void_p, OUT)
to_dlpack = declare(berth, "berth_tensor_to_dlpack", c_void_p, c_void_p, OUT)
message = declare(berth, "berth_error_message", c_char_p, c_void_p)
data = declare(berth, "berth_tensor_data", c_void_p, c_void_p)
release = declare(berth, "berth_tensor_release", None, c_void_p)
eager_open = declare(berth, "berth_eager_open", c_void_p, c_void_p, c_void_p, OUT)
eager_op = declare(berth, "berth_eager_op", c_void_p, c_void_p, c_char_p, c_int, OUT, OUT)
FRESH, USED = b"dltensor", b"used_dltensor"


def made(function, *arguments):
    result = c_void_p()
    if error := function(*arguments, byref(result)):
        raise ValueError(message(error).decode())
    return result


def take(array):
    capsule = array.__dlpack__()
    tensor = made(from_dlpack, None, capsule_pointer(capsule, FRESH))
    rename_capsule(capsule, USED)
    return tensor


class Offered:
    def __init__(self, tensor):
        self.tensor = tensor

    def __dlpack__(self, **_):
        return new_capsule(made(to_dlpack, self.tensor), FRESH, None)

    def __dlpack_device__(self):
        return 1, 0


class DLPack(unittest.TestCase):
    def test_arrays_go_in_and_come_back_in_place(self):
        for dtype in [np.float32, np.float64, np.int32, np.int64]:
            for array in [np.arange(12, dtype=dtype).reshape(3, 4)[1:], np.array(7, dtype), np.zeros((0, 3), dtype)]:
                tensor = take(array)
                back = np.from_dlpack(Offered(tensor))
                release(tensor)
                np.testing.assert_array_equal(back, array, strict=True)
                self.assertTrue(not array.size or back.ctypes.data == array.ctypes.data)

    def test_a_result_outlives_its_tensor_and_an_operand_is_given_back(self):
        array = np.arange(4.0)
        alive, tensor = weakref.ref(array), take(array)
        del array
        result = made(eager_op, made(eager_open, None, None), b"square", 1, byref(tensor))
        squares = np.from_dlpack(Offered(result))
        self.assertEqual(squares.ctypes.data, data(result))
        release(result)
        self.assertIsNotNone(alive())
        release(tensor)
        gc.collect()
        self.assertIsNone(alive())
        self.assertEqual(squares.tolist(), [0, 1, 4, 9])

    def test_what_would_need_a_copy_is_refused(self):
        self.assertRaisesRegex(ValueError, "contiguous", take, np.ones((3, 4)).T)
        self.assertRaisesRegex(ValueError, "16 bits", take, np.ones(3, np.float16))


if __name__ == "__main__":
    if "made without" in message(to_dlpack(None, None)).decode():
        print("skipped: this needs a build with DLPack")
        sys.exit(SKIPPED)
    unittest.main()
