#include "core/profile/conference.hpp"

#include "chain/builder/chain_builder.hpp"
#include "collectives/algorithms.hpp"

namespace qpchain {

void Conference::run(std::uint64_t name, Chain chain, const CallTraits& traits, std::byte* buffer) {
    // Both must be let go under the lock.
    struct Held {
        ~Held() {
            const Engine::Guard guard(engine);
            if (stream) guard.close_stream(*stream);
            plan.reset();
            stream.reset();
        }

        Engine& engine;
        std::shared_ptr<Stream> stream{};
        std::shared_ptr<Plan> plan{};
    } held{engine_};
    Engine::Guard guard(engine_);
    held.stream = guard.open_stream(mix(key_, name), members_, Form::blocking);
    held.plan = guard.bind(std::move(chain), traits, held.stream);
    if (engine_.run(guard, *held.plan, {.receive = buffer}) != Outcome::success)
        throw Error("the ranks could not exchange their times");
}

void Conference::combine(std::span<std::byte> items, std::size_t item_bytes, Kernel kernel) {
    const Call call{.collective = Collective::allreduce,
                    .rank = own_rank(),
                    .size = size(),
                    .bytes = items.size(),
                    .element_bytes = item_bytes,
                    .in_place = true};
    run(combinations_++, build_chain(call, find_algorithm(call.collective, "recursive_doubling")),
        {.collective = call.collective,
         .operation = Operation::user,
         .agreed_bytes = call.bytes,
         .element_bytes = item_bytes,
         .kernel = kernel},
        items.data());
}

void Conference::transfer(Rank from, Rank to, std::span<std::byte> bytes) {
    if (bytes.empty()) return;
    ChainBuilder chain(own_rank());
    const Region all{Buffer::receive, 0, bytes.size()};
    own_rank() == from ? chain.send(to, all) : chain.wait(from, all);
    const std::uint64_t pair =
        mix(static_cast<std::uint64_t>(from), static_cast<std::uint64_t>(to));
    run(mix(pair, transfers_[{from, to}]++), std::move(chain).finish(),
        {.collective = Collective::gatherv}, bytes.data());
}

void Conference::send(Rank to, std::string_view text) {
    std::uint64_t length = text.size();
    transfer(own_rank(), to, std::as_writable_bytes(std::span(&length, 1)));
    transfer(own_rank(), to,
             std::as_writable_bytes(std::span(const_cast<char*>(text.data()), length)));
}

std::string Conference::receive(Rank from) {
    std::uint64_t length = 0;
    transfer(from, own_rank(), std::as_writable_bytes(std::span(&length, 1)));
    std::string text(length, '\0');
    transfer(from, own_rank(), std::as_writable_bytes(std::span(text)));
    return text;
}

void Conference::gather(const std::function<void(const std::string&)>& take_in,
                        const std::function<std::string()>& own) {
    for (std::int64_t bit = 1; bit < size(); bit *= 2) {
        if ((own_rank() & bit) != 0) return send(static_cast<Rank>(own_rank() - bit), own());
        if (own_rank() + bit < size()) take_in(receive(static_cast<Rank>(own_rank() + bit)));
    }
}

std::string Conference::broadcast(std::string text) {
    std::int64_t bit = 1;
    while (bit < size() && (own_rank() & bit) == 0) bit *= 2;
    if (own_rank() != 0) text = receive(static_cast<Rank>(own_rank() - bit));
    for (bit /= 2; bit > 0; bit /= 2) {
        if (own_rank() + bit < size()) send(static_cast<Rank>(own_rank() + bit), text);
    }
    return text;
}

}  // namespace qpchain
