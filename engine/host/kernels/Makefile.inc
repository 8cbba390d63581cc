noinst_LTLIBRARIES += libkernels.la
libkernels_la_SOURCES = \
    engine/host/kernels/kernels.cpp engine/host/kernels/kernels.hpp \
    engine/host/kernels/scalar_kernels.hpp \
    engine/host/kernels/vector_kernels.inc
