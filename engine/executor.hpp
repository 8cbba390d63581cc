// An executor binds a chain to a stream once, each in its own way, and then starts, advances and
// aborts calls of it. The engine holds its lock around all of this.
#pragma once

#include <memory>

#include "chain/collective.hpp"
#include "chain/operation.hpp"
#include "engine/runtime.hpp"

namespace qpchain {

class Executor;
// A sequence of calls that all ranks of a communicator start in the same order.
struct Stream;

// What a chain does not say about its call.
struct CallTraits {
    Collective collective = Collective::barrier;
    Operation operation = Operation::none;
    Rank root = 0;
    // The call's size if all ranks know it, otherwise 0.
    std::uint64_t agreed_bytes = 0;
    std::uint64_t element_bytes = 1;
    // Null if the chain reduces nothing, or DataCallbacks::reduce must.
    Kernel kernel = nullptr;
};

struct Operands {
    const std::byte* send = nullptr;
    std::byte* receive = nullptr;
    // Null unless the call needs them.
    DataCallbacks* callbacks = nullptr;
};

// A chain as an executor has bound it. Plans are what callers cache.
struct Plan : std::enable_shared_from_this<Plan> {
    Plan(Executor& owner, Chain tasks, const CallTraits& call)
        : executor(owner), chain(std::move(tasks)), traits(call) {}
    virtual ~Plan() = default;

    Executor& executor;
    Chain chain;
    const CallTraits traits;
    // The bytes that all tasks move. A post counts once.
    std::uint64_t work_bytes = 0;
    // It is the host executor's, and short enough for the inline path.
    bool is_inline = false;
    // A NIC may run it, and cannot pack a buffer by range.
    bool needs_addresses = false;
    bool is_traced = false;
};

// The engine's lock, for an executor that has to let go of it.
class EngineLock {
public:
    virtual ~EngineLock() = default;

    virtual void lock() = 0;
    virtual void unlock() = 0;
};

class Executor {
public:
    virtual ~Executor() = default;

    // If this throws std::bad_alloc, no completion follows.
    virtual void start(Plan& plan, const Operands& operands, Completion& completion) = 0;
    // One round of polling and advancing. True if anything happened.
    virtual bool advance(Caller caller) = 0;
    // For when memory has run out: fails every endpoint and every call.
    virtual void abort_all() noexcept = 0;
    // Calls that have been started and have not ended.
    virtual std::size_t outstanding() const = 0;

    // Completions and user operations may re-enter the engine, so they are deferred until an
    // application thread can run them without the lock.
    virtual bool has_callbacks() const = 0;
    // Runs one, and may leave the lock released. False if that was the last.
    virtual bool run_callback(EngineLock& lock) = 0;
};

}  // namespace qpchain
