"""For each count on stdin, adds four floats that many times and then writes a line end."""

import sys
import timeit

timer = timeit.Timer("x + x", "import numpy; x = numpy.arange(4, dtype=numpy.float32)")
for line in sys.stdin:
    timer.timeit(int(line))
    print(flush=True)
