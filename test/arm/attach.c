/* Cross-memory attach for programs under qemu-user, which lacks its two system calls. Preload it.
 * An emulated program's addresses are also the emulator's, so /proc/PID/mem reaches them. */
#define _GNU_SOURCE /* NOLINT(bugprone-reserved-identifier) */
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/uio.h>
#include <unistd.h>

static ssize_t attach(ssize_t (*transfer)(int, const struct iovec*, int, off_t), pid_t process,
                      const struct iovec* local, unsigned long local_count,
                      const struct iovec* remote, unsigned long remote_count) {
    if (local_count != 1 || remote_count != 1 || local->iov_len != remote->iov_len) {
        errno = ENOSYS;
        return -1;
    }
    char path[32];
    snprintf(path, sizeof path, "/proc/%d/mem", process);
    const int memory = open(path, O_RDWR | O_CLOEXEC);
    if (memory < 0) return -1;
    const ssize_t moved = transfer(memory, local, 1, (off_t)remote->iov_base);
    close(memory);
    if (moved < 0) errno = EFAULT;
    return moved;
}

/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name) */
ssize_t process_vm_readv(pid_t process, const struct iovec* local, unsigned long local_count,
                         const struct iovec* remote, unsigned long remote_count,
                         __attribute__((unused)) unsigned long flags) {
    return attach(preadv, process, local, local_count, remote, remote_count);
}

/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name) */
ssize_t process_vm_writev(pid_t process, const struct iovec* local, unsigned long local_count,
                          const struct iovec* remote, unsigned long remote_count,
                          __attribute__((unused)) unsigned long flags) {
    return attach(pwritev, process, local, local_count, remote, remote_count);
}
