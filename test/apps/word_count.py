"""Counts words and averages vectors with mpi4py, through both its pickling and its buffer calls."""

from collections import Counter

import numpy
from mpi4py import MPI

world = MPI.COMM_WORLD
rank, size = world.rank, world.size


def check(name, got, wanted):
    assert numpy.array_equal(got, wanted), f"{name}: {got} is not {wanted}"
    if rank == 0:
        print("answer", name, got)


words = [f"word{number % 7}" for number in range(700 * size)]
share = world.scatter([words[start::size] for start in range(size)] if rank == 0 else None)
check("counts", sorted(sum(world.allgather(Counter(share)), Counter()).values()), [100 * size] * 7)
check("transposed", world.alltoall([10 * rank + to for to in range(size)]),
      [10 * source + rank for source in range(size)])

gradient = numpy.arange(300_000, dtype=numpy.float64) * (rank + 1)
half = world.Split(rank % 2)
request = world.Iallreduce(MPI.IN_PLACE, gradient)
members = numpy.empty(half.size, dtype=numpy.int32)
half.Allgather(numpy.int32(rank), members)
request.Wait()
half.Free()
check("members", members, range(rank % 2, size, 2))
check("gradient", gradient, numpy.arange(300_000) * size * (size + 1) / 2)
