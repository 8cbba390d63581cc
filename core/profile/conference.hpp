// Blocking exchanges among the ranks of a communicator, for the profile's own use. They are host
// chains on streams of their own, and no statistic counts them as calls.
#pragma once

#include <map>

#include "engine/engine.hpp"

namespace qpchain {

// Its functions are for an application thread that holds no guard. They throw an Error on failure.
class Conference {
public:
    // All ranks give the same key, which none has given before.
    Conference(Engine& engine, const Members& members, std::uint64_t key)
        : engine_(engine), members_(members), key_(key) {}

    Rank own_rank() const { return members_.own_rank(); }
    Rank size() const { return members_.size(); }

    // An allreduce in place. `Item::merge(other)` must be commutative.
    template <class Item>
    void combine(std::span<Item> items) {
        const Kernel kernel = [](void* out, const void* left, const void* right,
                                 std::size_t count) {
            for (std::size_t at = 0; at < count * sizeof(Item); at += sizeof(Item)) {
                Item first;
                Item second;
                std::memcpy(&first, static_cast<const std::byte*>(left) + at, sizeof first);
                std::memcpy(&second, static_cast<const std::byte*>(right) + at, sizeof second);
                first.merge(second);
                std::memcpy(static_cast<std::byte*>(out) + at, &first, sizeof first);
            }
        };
        combine(std::as_writable_bytes(items), sizeof(Item), kernel);
    }

    void send(Rank to, std::string_view text);
    std::string receive(Rank from);
    // Up a binomial tree to rank 0, so that no rank holds more than two texts. Each rank takes in
    // its children's, and then passes on its own.
    void gather(const std::function<void(const std::string&)>& take_in,
                const std::function<std::string()>& own);
    // Returns rank 0's text.
    std::string broadcast(std::string text);

private:
    void combine(std::span<std::byte> items, std::size_t item_bytes, Kernel kernel);
    void transfer(Rank from, Rank to, std::span<std::byte> bytes);
    void run(std::uint64_t name, Chain chain, const CallTraits& traits, std::byte* buffer);

    Engine& engine_;
    const Members& members_;
    std::uint64_t key_;
    std::uint64_t combinations_ = 0;
    std::map<std::pair<Rank, Rank>, std::uint64_t> transfers_;
};

}  // namespace qpchain
