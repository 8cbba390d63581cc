/* libqpchain-loader.so, which the modulefile preloads.
 *
 * A module's LD_PRELOAD reaches every process of a job script, and the preload library would bring
 * the MPI library into each, with its signal handlers and memory hooks. This one needs only libc.
 * It has the same functions, and loads the preload library when one is first called. */
#define _GNU_SOURCE /* NOLINT(bugprone-reserved-identifier) */
#include <dlfcn.h>
#include <limits.h>
#include <link.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "pmpi/functions.h"

/* Every argument is an integer or an address, and takes one register or one word of the stack. */
typedef intptr_t word;

static int count_mpi_libraries(struct dl_phdr_info* library, size_t bytes, void* count) {
    (void)bytes;
    if (strstr(library->dlpi_name, "/libmpi.so") != NULL ||
        strstr(library->dlpi_name, "/libmpich.so") != NULL)
        ++*(int*)count;
    return 0;
}

static void* load(const char* name) {
    /* A serial program may link stubs in place of MPI. Those have no profiling interface. */
    const int links_mpi = dlsym(RTLD_DEFAULT, "PMPI_Init") != NULL;
    void* stub = links_mpi ? NULL : dlsym(RTLD_NEXT, name);
    if (stub != NULL) return stub;

    static const char anchor = 0;
    Dl_info self;
    char path[PATH_MAX] = "";
    if (dladdr(&anchor, &self) != 0) {
        const char* slash = strrchr(self.dli_fname, '/');
        const int folder = slash == NULL ? 0 : (int)(slash + 1 - self.dli_fname);
        snprintf(path, sizeof path, "%.*slibqpchain-pmpi.so", folder, self.dli_fname);
    }
    void* library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    void* function = library == NULL ? NULL : dlsym(library, name);
    const char* fault = function == NULL ? dlerror() : NULL;
    /* If the program has opened its MPI privately, as Python does, qpchain would start another. */
    int mpi_libraries = 0;
    if (!links_mpi) dl_iterate_phdr(count_mpi_libraries, &mpi_libraries);
    if (mpi_libraries > 1)
        fault =
            "it was built for another MPI library than this program uses; build it again with "
            "--with-mpi=PREFIX of that library";
    if (fault == NULL) return function;
    /* To carry on without it would hang the ranks that have it. */
    fprintf(stderr, "qpchain: cannot load the preload library: %s\n", fault);
    _exit(1);
}

/* Threads that race here find the same address. Release and acquire publish the loaded library. */
static inline void* find(void* _Atomic* known, const char* name) {
    void* function = atomic_load_explicit(known, memory_order_acquire);
    if (__builtin_expect(function == NULL, 0))
        atomic_store_explicit(known, function = load(name), memory_order_release);
    return function;
}

/* clang-format off */
/* NOLINTBEGIN(bugprone-macro-parentheses) */
#define WORD(unused, index) word argument##index
#define WORDS(count) QPCHAIN_LIST_##count(WORD, )
#define FORWARD(symbol, parameters, arguments) \
    QPCHAIN_EXPORT int forward_##symbol parameters __asm__(#symbol); \
    int forward_##symbol parameters { \
        static void* _Atomic known; \
        return ((__typeof__(forward_##symbol)*)find(&known, #symbol)) arguments; \
    }
#define PLAIN(symbol, count) FORWARD(symbol, (WORDS(count)), (QPCHAIN_ARGUMENTS(count)))
#define ONE_MORE(symbol, count) FORWARD(symbol, (WORDS(count), word last), (QPCHAIN_ARGUMENTS(count), last))
#define TWO_MORE(symbol, count) \
    FORWARD(symbol, (WORDS(count), word info, word last), (QPCHAIN_ARGUMENTS(count), info, last))

#define ALL_FORMS(name, Name, count, suffix) \
    PLAIN(MPI_##Name##suffix, count) \
    ONE_MORE(MPI_I##name##suffix, count) \
    QPCHAIN_PERSISTENT(TWO_MORE, Name, suffix, count)
#define USUAL_COUNTS(name, Name, count, kind) ALL_FORMS(name, Name, count, )
#define LARGE_COUNTS(name, Name, count, kind) ALL_FORMS(name, Name, count, _c)
#define IN_C(name, Name, count, kind) PLAIN(MPI_##Name, count)
#define IN_FORTRAN(name, Name, count, kind) QPCHAIN_FORTRAN_NAMES(ONE_MORE, name, count)

QPCHAIN_COLLECTIVES(USUAL_COUNTS)
QPCHAIN_LARGE_COUNT_COLLECTIVES(LARGE_COUNTS)
QPCHAIN_COMM_FUNCTIONS(IN_C)
PLAIN(MPI_Init, 2)
PLAIN(MPI_Init_thread, 4)
QPCHAIN_FORTRAN_FUNCTIONS(IN_FORTRAN)
QPCHAIN_FORTRAN_NAMES(PLAIN, init, 1)
QPCHAIN_FORTRAN_NAMES(PLAIN, init_thread, 3)
/* NOLINTEND(bugprone-macro-parentheses) */
/* clang-format on */
