/* Stands in for a header that Debian's Open MPI 5 and 6 leave out. Only an Open MPI that is built
 * on POSIX threads asks for it, and there each of these is just the POSIX one. It is found only
 * after Open MPI's own folders. */
#pragma once

#include <pthread.h>

#include "opal/class/opal_object.h"
#include "opal/constants.h"

typedef pthread_mutex_t opal_thread_internal_mutex_t;
typedef pthread_cond_t opal_thread_internal_cond_t;

static inline int opal_thread_internal_mutex_init(pthread_mutex_t* mutex, bool recursive) {
    pthread_mutexattr_t attributes;
    pthread_mutexattr_init(&attributes);
    if (recursive) pthread_mutexattr_settype(&attributes, PTHREAD_MUTEX_RECURSIVE);
    const int problem = pthread_mutex_init(mutex, &attributes);
    pthread_mutexattr_destroy(&attributes);
    return problem == 0 ? OPAL_SUCCESS : OPAL_ERROR;
}
#define opal_thread_internal_mutex_destroy pthread_mutex_destroy
#define opal_thread_internal_mutex_lock pthread_mutex_lock
#define opal_thread_internal_mutex_trylock pthread_mutex_trylock
#define opal_thread_internal_mutex_unlock pthread_mutex_unlock
#define opal_thread_internal_cond_init(condition) pthread_cond_init(condition, NULL)
#define opal_thread_internal_cond_destroy pthread_cond_destroy
#define opal_thread_internal_cond_signal pthread_cond_signal
