/* Preloaded, this makes an MPI library look GPU-aware. Its "GPU memory" is one area that only
 * MPI_Pack, MPI_Unpack and the library's own allreduce can touch; anything else gets SIGSEGV. */
#define _GNU_SOURCE /* NOLINT(bugprone-reserved-identifier) */
#include <dlfcn.h>
#include <mpi.h>
#include <stddef.h>
#include <sys/mman.h>

enum { area_bytes = 1 << 20 };
static void* area = NULL;

int MPIX_Query_cuda_support(void) {
    return 1;
}

/* Returns the area, after making it accessible or not. */
void* simulated_gpu_memory(int is_accessible) {
    if (area == NULL) area = mmap(NULL, area_bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    mprotect(area, area_bytes, is_accessible ? PROT_READ | PROT_WRITE : PROT_NONE);
    return area;
}

#define WITH_ACCESS(function, ...)                                                        \
    simulated_gpu_memory(1);                                                              \
    const int result = ((__typeof__(function)*)dlsym(RTLD_NEXT, #function))(__VA_ARGS__); \
    simulated_gpu_memory(0);                                                              \
    return result

int PMPI_Pack(const void* inbuf, int incount, MPI_Datatype datatype, void* outbuf, int outsize,
              int* position, MPI_Comm comm) {
    WITH_ACCESS(PMPI_Pack, inbuf, incount, datatype, outbuf, outsize, position, comm);
}

int PMPI_Unpack(const void* inbuf, int insize, int* position, void* outbuf, int outcount,
                MPI_Datatype datatype, MPI_Comm comm) {
    WITH_ACCESS(PMPI_Unpack, inbuf, insize, position, outbuf, outcount, datatype, comm);
}

int PMPI_Allreduce(const void* sendbuf, void* recvbuf, int count, MPI_Datatype datatype, MPI_Op op,
                   MPI_Comm comm) {
    WITH_ACCESS(PMPI_Allreduce, sendbuf, recvbuf, count, datatype, op, comm);
}
