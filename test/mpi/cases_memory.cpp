// Buffers that are very large, or whose pages change under a transport that has registered them.
#include <malloc.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <span>
#include <utility>

#include "test/mpi/calls.hpp"
#include "test/mpi/harness.hpp"

namespace qpchain::mpi_test {
namespace {

using Number = std::int64_t;

class Pages {
public:
    explicit Pages(std::size_t count) : count_(count) { map(nullptr); }
    Pages(const Pages&) = delete;
    Pages& operator=(const Pages&) = delete;
    ~Pages() { munmap(start_, bytes()); }

    std::span<Number> numbers() const { return {start_, count_}; }
    std::size_t bytes() const { return count_ * sizeof(Number); }

    // Fresh pages, at `address` if that is not null.
    void map(void* address) {
        void* start =
            mmap(address, bytes(), PROT_READ | PROT_WRITE,
                 MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | (address ? MAP_FIXED : 0), -1, 0);
        require(start != MAP_FAILED, format_bytes(bytes()) + " of memory");
        start_ = static_cast<Number*>(start);
    }

private:
    std::size_t count_;
    Number* start_ = nullptr;
};

bool all_are(std::span<const Number> numbers, Number value) {
    return std::all_of(numbers.begin(), numbers.end(), [=](Number n) { return n == value; });
}

void sum_in_place(std::span<Number> numbers, Number value, const std::string& when) {
    std::fill(numbers.begin(), numbers.end(), value);
    allreduce(MPI_IN_PLACE, numbers.data(), static_cast<int>(numbers.size()), MPI_INT64_T, MPI_SUM,
              MPI_COMM_WORLD);
    expect(all_are(numbers, value * world_size()), "the sum is wrong " + when);
}

// Takes 3.2 GB on each rank.
const Case past_2_gib("past_2_gib", [] {
    constexpr int count = 400'000'000;
    const Pages pages(count);
    const std::span<Number> numbers = pages.numbers();
    madvise(numbers.data(), pages.bytes(), MADV_HUGEPAGE);
    sum_in_place(numbers, 1, "past 2 GiB");

    // One element that is itself larger than 2 GiB, received as many.
    MPI_Datatype whole = MPI_DATATYPE_NULL;
    MPI_Type_contiguous(count, MPI_INT64_T, &whole);
    MPI_Type_commit(&whole);
    const bool is_root = world_rank() == 0;
    constexpr int stride = 509;
    for (int index = 0; is_root && index < count; index += stride) numbers[index] = index;
    bcast.run(Form::nonblocking, numbers.data(), is_root ? 1 : count, is_root ? whole : MPI_INT64_T,
              0, MPI_COMM_WORLD);
    int wrong = 0;
    for (int index = 0; index < count; index += stride) wrong += numbers[index] != index;
    expect(wrong == 0, cat(wrong, " marks are wrong after the broadcast"));
    MPI_Type_free(&whole);

    // Small blocks at displacements past 2 GiB.
    const std::vector<int> counts(world_size(), 1);
    std::vector<int> displacements(world_size());
    for (int rank = 0; rank < world_size(); ++rank) displacements[rank] = count - 1 - rank;
    const Number own = -world_rank();
    allgatherv(&own, 1, MPI_INT64_T, numbers.data(), counts.data(), displacements.data(),
               MPI_INT64_T, MPI_COMM_WORLD);
    for (int rank = 0; rank < world_size(); ++rank) {
        expect(numbers[displacements[rank]] == -rank, cat("the block of ", rank, " is misplaced"));
    }
});

// Large enough to go without a copy. A broadcast lands in the buffer itself, so a stale
// registration shows at either end.
constexpr std::size_t registered_count = 512 * KiB / sizeof(Number);

void use_buffer(std::span<Number> numbers, Number value, const std::string& when) {
    sum_in_place(numbers, value, when);
    for (int root = 0; root < 2; ++root) {
        std::fill(numbers.begin(), numbers.end(), world_rank() == root ? -value : 0);
        bcast(numbers.data(), static_cast<int>(numbers.size()), MPI_INT64_T, root, MPI_COMM_WORLD);
        expect(all_are(numbers, -value), "the broadcast is wrong " + when);
    }
}

const Case remapped_buffer("remapped_buffer", [] {
    Pages pages(registered_count);
    const std::span<Number> numbers = pages.numbers();
    use_buffer(numbers, 1, "at first");
    munmap(numbers.data(), pages.bytes());
    pages.map(numbers.data());
    use_buffer(numbers, 2, "after munmap and mmap");
    pages.map(numbers.data());
    use_buffer(numbers, 3, "after mmap over the old pages");
    madvise(&numbers[numbers.size() / 2], pages.bytes() / 4, MADV_DONTNEED);
    use_buffer(numbers, 4, "after madvise dropped some pages");
    for (Number value = 5; value < 8; ++value) {
        std::vector<Number> allocated(registered_count);
        use_buffer(allocated, value, "after free and malloc");
    }
});

// free() gives the top of the heap back with brk, which UCX's hooks hide from Open MPI's.
const Case trimmed_heap("trimmed_heap", [] {
    mallopt(M_MMAP_THRESHOLD, 32 * MiB);
    mallopt(M_TRIM_THRESHOLD, 128 * KiB);
    int trims = 0;
    std::vector<std::vector<Number>> filling_holes;
    filling_holes.reserve(256);
    const auto is_at_top = [](const std::vector<Number>& block) {
        const auto end = reinterpret_cast<std::uintptr_t>(block.data() + block.size());
        return reinterpret_cast<std::uintptr_t>(sbrk(0)) - end < 256 * KiB;
    };
    for (Number value = 1; value <= 4; ++value) {
        std::vector<Number> allocated(16 * registered_count);
        while (!is_at_top(allocated) && filling_holes.size() < filling_holes.capacity())
            filling_holes.push_back(
                std::exchange(allocated, std::vector<Number>(allocated.size())));
        const std::span<Number> top = std::span(allocated).last(registered_count);
        use_buffer(top, value, "after the heap was trimmed");
        const void* heap_end = sbrk(0);
        allocated = std::vector<Number>();
        trims += sbrk(0) != heap_end ? 1 : 0;
    }
    expect(trims > 0, "the heap was never trimmed");
});

// While the child lives, a write by the parent would move it to pages that the device does not
// know.
const Case forked_child("forked_child", [] {
    const Pages pages(registered_count);
    use_buffer(pages.numbers(), 1, "before the fork");
    std::array<int, 2> ends{};
    require(pipe(ends.data()) == 0, "a pipe");
    const pid_t child = fork();
    require(child >= 0, "to fork");
    if (child == 0) {
        close(ends[1]);
        char nothing = 0;
        _exit(static_cast<int>(read(ends[0], &nothing, 1)));
    }
    use_buffer(pages.numbers(), 2, "while the child lives");
    for (const int end : ends) close(end);
    int status = -1;
    waitpid(child, &status, 0);
    expect(status == 0, cat("the child ended with status ", status));
    use_buffer(pages.numbers(), 3, "after the child has gone");
});

// A send buffer need not be writable, and no buffer need be aligned.
const Case awkward_buffers("awkward_buffers", [] {
    const Pages pages(registered_count);
    const std::span<Number> constant = pages.numbers();
    std::fill(constant.begin(), constant.end(), 3);
    mprotect(constant.data(), pages.bytes(), PROT_READ);
    for (const Form form : all_forms) {
        Blob storage(pages.bytes() + 1);
        allreduce.run(form, constant.data(), &storage[1], static_cast<int>(constant.size()),
                      MPI_INT64_T, MPI_SUM, MPI_COMM_WORLD);
        std::vector<Number> sums(constant.size());
        std::memcpy(sums.data(), &storage[1], pages.bytes());
        expect(all_are(sums, Number{3} * world_size()), "the sum from read-only pages is wrong");
    }
});

const Case four_mib("four_mib", [] {
    const Pages pages(4 * MiB / sizeof(Number));
    use_buffer(pages.numbers(), 1, "at 4 MiB");
});

}  // namespace
}  // namespace qpchain::mpi_test
