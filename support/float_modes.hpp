#pragma once

#include <cfenv>
#include <cstring>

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

}  // namespace qpchain
