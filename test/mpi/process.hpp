// What the kernel knows about this process, and what it lets it do.
#pragma once

#include <sys/stat.h>

#include <cstdint>
#include <string>
#include <vector>

namespace qpchain::mpi_test {

// A size in /proc/self/status, such as VmRSS.
std::uint64_t status_bytes(std::string_view name);
std::uint64_t resident_bytes();
std::size_t open_descriptors();

// The folders in /proc of the threads that do not block this signal.
std::vector<std::string> threads_open_to(int signal);

// Gives every page to Open MPI's shared-memory segments. False if there is none, or no room.
bool populate_mpi_segments();

// Every thread but the first, and every open or mapped shared-memory file and verbs device.
std::vector<std::string> leftovers();

// Those among the same files that are open, and the inode numbers of those that are mapped.
std::vector<struct stat> open_shared_files();
std::vector<std::string> mapped_shared_inodes();

// How often qpchain's progress thread has been given a core, or -1 if there is no such thread.
long progress_thread_wakeups();

// From now on process_vm_readv and process_vm_writev give EPERM, as in a default container.
void deny_cross_memory_attach();

}  // namespace qpchain::mpi_test
