// Shared memory belongs to one job and one user. Open MPI's own must be off (btl self,tcp).
#include <sys/stat.h>
#include <unistd.h>

#include "test/mpi/harness.hpp"
#include "test/mpi/process.hpp"
#include "test/mpi/trial.hpp"

namespace qpchain::mpi_test {
namespace {

// Makes every pair of ranks share rings and bulk buffers.
void use_all_shared_memory(const Group& group) {
    for (const int words : {1, 100'000}) {
        for (const Collective collective : {Collective::alltoall, Collective::allreduce}) {
            Trial(group, {collective, Form::blocking, words}).run();
        }
    }
}

// Run this first, so that the files are made under its umask.
const Case private_memory("private_memory", [] {
    umask(0);
    use_all_shared_memory(Group());
    const std::vector<struct stat> files = open_shared_files();
    expect(!files.empty(), "no shared memory is open");
    for (const struct stat& file : files) {
        expect(file.st_uid == geteuid(), cat("shared memory belongs to user ", file.st_uid));
        expect((file.st_mode & (S_IRWXG | S_IRWXO)) == 0, "shared memory is open to others");
        expect(file.st_nlink == 0, "shared memory has a name");
    }
});

// For two jobs of one size that run at once. The amount, 0 or 1, says which this is. They make the
// same calls on like communicators with other data, and must map no file in common.
const Case beside_other_job("beside_other_job", 0, [](int job) {
    const auto await_other_job = [job](const std::string& step) {
        raise_event(cat(step, '.', job, '.', world_rank()));
        for (int rank = 0; rank < world_size(); ++rank) {
            await_event(cat(step, '.', 1 - job, '.', rank));
        }
    };
    await_other_job("started");
    const Group group;
    use_all_shared_memory(group);
    for (int call = 0; call < 2000; ++call) {
        int sum = 2 * call + job;
        allreduce(MPI_IN_PLACE, &sum, 1, MPI_INT, MPI_SUM, group.comm);
        expect(sum == (2 * call + job) * group.size, cat("call ", call, " gave ", sum));
    }

    const std::vector<std::string> inodes = mapped_shared_inodes();
    expect(!inodes.empty(), "no shared memory is mapped");
    for (const std::string& inode : inodes) raise_event(cat("maps.", job, '.', inode));
    await_other_job("listed");
    for (const std::string& inode : inodes) {
        expect(!has_happened(cat("maps.", 1 - job, '.', inode)), "both jobs map inode " + inode);
    }
});

}  // namespace
}  // namespace qpchain::mpi_test
