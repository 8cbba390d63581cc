/* Collectives on buffers that fault when touched, as a GPU's do. No GPU is involved: the program
 * puts a simulated device behind Open MPI's accelerator interface. Only the last rank has one. */
#include <mpi.h>

#if OMPI_MAJOR_VERSION >= 5
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "ompi_config.h"
#include "opal/mca/accelerator/accelerator.h"
#include "opal/mca/accelerator/base/base.h"

enum { most_ints = 400000 };

/* Two buffers as the program names them, and the memory that holds their contents. */
static int* named;
static int contents[2 * most_ints];
static int device_copies;

static int is_on_device(const void* address) {
    return (const int*)address >= named && (const int*)address < named + 2 * most_ints;
}

static void* behind(const void* address) {
    if (!is_on_device(address)) return (void*)address;
    return (char*)contents + ((const char*)address - (const char*)named);
}

static int check_address(const void* address, int* device, uint64_t* flags) {
    *device = 0;
    *flags = 0;
    return is_on_device(address);
}

static int copy(int to_device, int from_device, void* to, const void* from, size_t bytes,
                opal_accelerator_transfer_type_t type) {
    (void)to_device, (void)from_device, (void)type;
    device_copies += is_on_device(to) || is_on_device(from);
    memmove(behind(to), behind(from), bytes);
    return 0;
}

static void expect(int condition, const char* what) {
    if (condition) return;
    printf("wrong: %s\n", what);
    MPI_Abort(MPI_COMM_WORLD, 1);
}

static void run_calls(int* send, int* receive, int count, int rank, int size) {
    int* own = behind(send);
    const int* result = behind(receive);
    for (int i = 0; i < count; i++) own[i] = i + rank;
    MPI_Allreduce(send, receive, count, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    for (int i = 0; i < count; i++) expect(result[i] == size * i + size * (size - 1) / 2, "sum");

    MPI_Request request = MPI_REQUEST_NULL;
    MPI_Iallgather(send, count, MPI_INT, receive, count, MPI_INT, MPI_COMM_WORLD, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    for (int i = 0; i < count * size; i++) expect(result[i] == i % count + i / count, "gather");

    MPI_Datatype every_other = MPI_DATATYPE_NULL;
    MPI_Type_vector(count / 2, 1, 2, MPI_INT, &every_other);
    MPI_Type_commit(&every_other);
    MPI_Bcast(send, 1, every_other, 0, MPI_COMM_WORLD);
    MPI_Type_free(&every_other);
    for (int i = 0; i < count; i++) expect(own[i] == i + (i % 2 == 0 ? 0 : rank), "strided bcast");

    MPI_Allreduce_init(MPI_IN_PLACE, send, count, MPI_INT, MPI_MAX, MPI_COMM_WORLD, MPI_INFO_NULL,
                       &request);
    for (int round = 1; round <= 2; round++) {
        for (int i = 0; i < count; i++) own[i] = round * rank;
        MPI_Start(&request);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        for (int i = 0; i < count; i++) expect(own[i] == round * (size - 1), "persistent maximum");
    }
    MPI_Request_free(&request);
}

int main(void) {
    int rank = 0;
    int size = 0;
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    named = mmap(NULL, sizeof contents, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    expect(named != MAP_FAILED && size <= 4, "the set-up");

    const opal_accelerator_base_module_t real = opal_accelerator;
    const opal_accelerator_base_component_t real_component =
        opal_accelerator_base_selected_component;
    strcpy(opal_accelerator_base_selected_component.base_version.mca_component_name, "simulated");
    opal_accelerator.check_addr = check_address;
    opal_accelerator.mem_copy = copy;

    /* The same arguments on the host first, so that a cached plan is there to be misused. */
    const int counts[] = {2, most_ints / 4};
    for (int i = 0; i < 2; i++) {
        const int count = counts[i];
        run_calls(contents, contents + most_ints, count, rank, size);
        int* memory = rank == size - 1 ? named : contents;
        run_calls(memory, memory + most_ints, count, rank, size);
    }
    expect((device_copies > 0) == (rank == size - 1), "who copied through the device");

    opal_accelerator = real;
    opal_accelerator_base_selected_component = real_component;
    MPI_Finalize();
    if (rank == 0) puts("answer right");
    return 0;
}
#endif
