/* As threads_pthreads_mutex.h. qpchain makes no call that yields, but threads.h declares this. */
#pragma once

#include <sched.h>

static inline void opal_thread_yield(void) {
    sched_yield();
}
