#pragma once

#ifdef __x86_64__
#include <xmmintrin.h>
#endif

#include <cfenv>
#include <cstring>
#include <optional>

namespace qpchain {

// A thread's rounding direction, flushing of denormals and enabled traps.
class FloatModes {
public:
    static FloatModes current() {
        FloatModes modes;
        fegetmode(&modes.modes_);
        return modes;
    }

    // Computes under other modes until the end of a scope.
    class Scope;

private:
    femode_t modes_{};
};

class FloatModes::Scope {
public:
    explicit Scope(const FloatModes& wanted)
        : saved_(current()), differs_(std::memcmp(&saved_, &wanted, sizeof wanted) != 0) {
        if (differs_) fesetmode(&wanted.modes_);
    }
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
    ~Scope() {
        if (differs_) fesetmode(&saved_.modes_);
    }

private:
    FloatModes saved_;
    bool differs_;
};

// Until the end of a scope, floats round to nearest, keep their denormals and do not trap.
class DefaultFloatModes {
public:
    DefaultFloatModes() {
        if (are_known_to_be_in_force()) return;
        fegetmode(&saved_.emplace());
        fesetmode(FE_DFL_MODE);
    }
    DefaultFloatModes(const DefaultFloatModes&) = delete;
    DefaultFloatModes& operator=(const DefaultFloatModes&) = delete;
    ~DefaultFloatModes() {
        if (saved_) fesetmode(&*saved_);
    }

private:
    // Reading the modes costs much less than setting them twice.
    static bool are_known_to_be_in_force() {
#ifdef __x86_64__
        return (_mm_getcsr() & ~_MM_EXCEPT_MASK) == _MM_MASK_MASK;
#elif defined(__aarch64__)
        femode_t fpcr = 0;
        fegetmode(&fpcr);
        return fpcr == 0;
#else
        return false;
#endif
    }

    std::optional<femode_t> saved_;
};

}  // namespace qpchain
