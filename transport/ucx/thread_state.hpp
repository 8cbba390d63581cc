// Keeps UCX and the calling thread from disturbing each other.
#pragma once

#include <pthread.h>

#include <cfenv>
#include <csignal>
#include <initializer_list>

namespace qpchain::ucx {

// UCX rates its paths in floating point. That must neither spring the program's traps nor leave
// exception flags behind, and a library that is loaded may set modes of its own.
class FloatingPointGuard {
public:
    FloatingPointGuard() { std::feholdexcept(&saved_); }
    FloatingPointGuard(const FloatingPointGuard&) = delete;
    FloatingPointGuard& operator=(const FloatingPointGuard&) = delete;
    ~FloatingPointGuard() { std::fesetenv(&saved_); }

private:
    std::fenv_t saved_{};
};

// A thread that UCX starts inherits this mask, so the program's signals never go to it. Faults stay
// unblocked: a blocked one would end the process without calling its handler.
class SignalMaskGuard {
public:
    SignalMaskGuard() {
        sigset_t blocked;
        sigfillset(&blocked);
        for (const int fault : {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP, SIGSYS})
            sigdelset(&blocked, fault);
        pthread_sigmask(SIG_BLOCK, &blocked, &saved_);
    }
    SignalMaskGuard(const SignalMaskGuard&) = delete;
    SignalMaskGuard& operator=(const SignalMaskGuard&) = delete;
    ~SignalMaskGuard() { pthread_sigmask(SIG_SETMASK, &saved_, nullptr); }

private:
    sigset_t saved_{};
};

}  // namespace qpchain::ucx
