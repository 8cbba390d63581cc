// C++ fences order memory among CPUs only. These order it against a device that reads and writes
// it.
#pragma once

namespace qpchain {

// to_device_barrier:   the device sees earlier stores to memory before later ones.
// from_device_barrier: earlier loads from memory come before later loads and stores.
// flush_device_writes: all earlier stores, those to a write-combining register too, come before
//                      later ones.
#if defined(__x86_64__)
inline void to_device_barrier() {
    asm volatile("" ::: "memory");
}
inline void from_device_barrier() {
    asm volatile("lfence" ::: "memory");
}
inline void flush_device_writes() {
    asm volatile("sfence" ::: "memory");
}
#elif defined(__aarch64__)
// Devices are in the outer shareable domain, and C++ fences cover only the inner one. Only the
// flush has to wait for its stores to complete.
inline void to_device_barrier() {
    asm volatile("dmb oshst" ::: "memory");
}
inline void from_device_barrier() {
    asm volatile("dmb oshld" ::: "memory");
}
inline void flush_device_writes() {
    asm volatile("dsb st" ::: "memory");
}
#elif defined(__powerpc64__)
inline void to_device_barrier() {
    asm volatile("sync" ::: "memory");
}
inline void from_device_barrier() {
    asm volatile("lwsync" ::: "memory");
}
inline void flush_device_writes() {
    asm volatile("sync" ::: "memory");
}
#else
#error "no device barriers for this architecture: configure --without-mlx5"
#endif

}  // namespace qpchain
