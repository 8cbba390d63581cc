#include "pmpi/comm_table.hpp"

#include "pmpi/job.hpp"

namespace qpchain::pmpi {
namespace {

// These last as long as the job, which ends while MPI_Finalize is deleting their attributes.
bool needs_attribute(MPI_Comm comm) {
    return comm != MPI_COMM_WORLD && comm != MPI_COMM_SELF;
}

// A delete callback may free another communicator, so a thread has a stack of these.
struct Freeing {
    MPI_Comm comm;
    const Freeing* outer;
};
constinit thread_local const Freeing* innermost_freeing = nullptr;

}  // namespace

CommTable::CommTable(Job& job) : job_(job) {
    require_success(PMPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, on_free, &key_, this),
                    "make an attribute key");
}

CommTable::~CommTable() {
    for (const auto& [comm, attached] : std::exchange(attached_, {})) {
        if (needs_attribute(comm)) PMPI_Comm_delete_attr(comm, key_);
    }
    PMPI_Comm_free_keyval(&key_);
}

AttachedComm* CommTable::search(MPI_Comm comm) {
    if (comm == MPI_COMM_NULL || is_being_freed(comm)) return nullptr;
    std::unique_lock lock(mutex_);
    auto found = attached_.find(comm);
    if (found == attached_.end()) {
        lock.unlock();
        if (needs_attribute(comm) && PMPI_Comm_set_attr(comm, key_, nullptr) != MPI_SUCCESS)
            return nullptr;
        auto made = std::make_unique<AttachedComm>(job_, comm);
        lock.lock();
        found = attached_.emplace(comm, std::move(made)).first;
    }
    Shortcut& shortcut = shortcut_for(comm);
    if (shortcut.attached == nullptr) {
        shortcut.attached = found->second.get();
        shortcut.handle.store(handle_of(comm), std::memory_order_release);
    }
    return found->second.get();
}

int CommTable::free(MPI_Comm* comm, int (*end)(MPI_Comm*)) {
    if (comm == nullptr || !needs_attribute(*comm)) return end(comm);
    std::unique_lock lock(mutex_);
    const bool is_attached = attached_.contains(*comm);
    lock.unlock();
    // First, so that all ranks pass those calls on, in whatever order they set their attributes.
    if (is_attached) PMPI_Comm_delete_attr(*comm, key_);
    const Freeing freeing{*comm, innermost_freeing};
    innermost_freeing = &freeing;
    const int result = end(comm);
    innermost_freeing = freeing.outer;
    return result;
}

bool CommTable::is_being_freed(MPI_Comm comm) {
    const Freeing* each = innermost_freeing;
    while (each != nullptr && each->comm != comm) each = each->outer;
    return each != nullptr;
}

int CommTable::on_free(MPI_Comm comm, int /*key*/, void* /*value*/, void* table) {
    auto& self = *static_cast<CommTable*>(table);
    std::unique_lock lock(self.mutex_);
    const auto freed = self.attached_.extract(comm);
    if (Shortcut& shortcut = self.shortcut_for(comm); shortcut.handle == handle_of(comm)) {
        shortcut.handle = 0;
        shortcut.attached = nullptr;
    }
    // Its team takes the engine's lock as it goes.
    lock.unlock();
    return MPI_SUCCESS;
}

}  // namespace qpchain::pmpi
