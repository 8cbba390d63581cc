// Finds what qpchain has attached to a communicator, and learns by an attribute when that is freed.
#pragma once

#include <array>
#include <mutex>

#include "pmpi/attached_comm.hpp"

namespace qpchain::pmpi {

class CommTable {
public:
    explicit CommTable(Job& job);
    CommTable(const CommTable&) = delete;
    CommTable& operator=(const CommTable&) = delete;
    ~CommTable();

    // Attaches on first use. Null for a handle that is no communicator.
    [[gnu::always_inline]] AttachedComm* find(MPI_Comm comm) {
        const Shortcut& shortcut = shortcut_for(comm);
        // Acquire: pairs with the store that publishes `attached`.
        if (shortcut.handle.load(std::memory_order_acquire) == handle_of(comm)) [[likely]]
            return shortcut.attached;
        return search(comm);
    }

    // Calls `end`, which frees the communicator. The program's delete callbacks may still make
    // collective calls on it, and those find nothing: an attribute set then would never be deleted.
    int free(MPI_Comm* comm, int (*end)(MPI_Comm*));
    static bool is_being_freed(MPI_Comm comm);

private:
    // The first communicator to find one empty keeps it until it is freed. So a thread that finds
    // its own communicator there needs no lock.
    struct Shortcut {
        std::atomic<qpchain_handle> handle = 0;
        AttachedComm* attached = nullptr;
    };

    Shortcut& shortcut_for(MPI_Comm comm) {
        return shortcuts_[handle_of(comm) * 0x9e3779b97f4a7c15 >> 56];
    }
    AttachedComm* search(MPI_Comm comm);
    static int on_free(MPI_Comm comm, int key, void* value, void* table);

    std::array<Shortcut, 256> shortcuts_;
    Job& job_;
    int key_ = MPI_KEYVAL_INVALID;
    // Never held across a call of the MPI library, which may be waiting to call on_free.
    std::mutex mutex_;
    std::unordered_map<MPI_Comm, std::unique_ptr<AttachedComm>> attached_;
};

}  // namespace qpchain::pmpi
