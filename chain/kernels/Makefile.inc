noinst_LTLIBRARIES += libkernels.la
libkernels_la_SOURCES = \
    chain/kernels/kernels.cpp chain/kernels/kernels.hpp \
    chain/kernels/scalar_kernels.hpp \
    chain/kernels/vector_kernels.inc
