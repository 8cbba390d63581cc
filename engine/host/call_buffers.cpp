#include "engine/host/call_buffers.hpp"

namespace qpchain {

void CallBuffers::bind(HostPlan& plan, const Operands& operands, std::byte* scratch) {
    plan_ = &plan;
    addresses_ = Addresses(operands, scratch);
    callbacks_ = operands.callbacks;
    for (const Buffer buffer : {Buffer::send, Buffer::receive}) {
        needs_packing_[static_cast<std::size_t>(buffer)] =
            callbacks_ != nullptr && callbacks_->needs_packing(buffer);
    }
}

MemoryHandle CallBuffers::register_memory(Transport& transport, const Place& place, Access access) {
    if (!has_address(place)) return nullptr;
    const Extents& extents =
        plan_->extents ? *plan_->extents : plan_->extents.emplace(plan_->chain);
    const std::size_t index = extents.index_of(place);
    // Scratch moves from run to run, so only the caller's buffers can stay pinned.
    const bool pins = plan_->stream->form == Form::persistent && place.buffer != Buffer::scratch;
    return (pins ? plan_->pinned : registrations_)
        .find_or_add(transport, extents, index, address(extents[index].start), access);
}

void CallBuffers::read(const Place& place, std::uint64_t offset, std::span<std::byte> out) const {
    if (has_address(place)) {
        std::memcpy(out.data(), address(place, offset), out.size());
    } else if (!callbacks_->pack(place.buffer, place.offset + offset, out)) {
        throw PackFailure();
    }
}

void CallBuffers::write(const Place& place, Bytes bytes) const {
    if (has_address(place)) {
        copy_short(address(place), bytes);
    } else if (!callbacks_->unpack(place.offset, bytes)) {
        throw PackFailure();
    }
}

const std::byte* CallBuffers::view(const Place& place, std::uint64_t offset, std::uint64_t bytes,
                                   Recycler::Pointer<std::byte>& copy) const {
    if (has_address(place)) return address(place, offset);
    // First, so that the same memory comes back, still in cache.
    copy.reset();
    copy = memory_.make_bytes(bytes);
    read(place, offset, {copy.get(), bytes});
    return copy.get();
}

// Storing past the cache spares reading the target first, and leaves the inputs cached. That pays
// if the result is too long to stay there anyway, and the chain does not touch it again.
bool CallBuffers::bypasses_cache(const Task& task) const {
    return plan_->has_long_result && task.successor_count == 0 &&
           task.target.buffer == Buffer::receive && task.kind != TaskKind::reduce &&
           !(task.combine != Combine::store && task.source == task.target);
}

void CallBuffers::store(const Task& task, std::uint64_t offset, Bytes bytes) const {
    if (!has_address(task.target)) {
        if (!callbacks_->unpack(task.target.offset + offset, bytes)) throw PackFailure();
    } else if (bypasses_cache(task)) {
        copy_past_cache(address(task.target, offset), bytes);
        order_stores_past_cache();
    } else {
        copy_short(address(task.target, offset), bytes);
    }
}

void CallBuffers::reduce(const Task& task, std::uint64_t offset, const std::byte* left,
                         const std::byte* right, std::uint64_t bytes) const {
    const Kernel kernel = plan_->traits.kernel;
    if (!has_address(task.target)) {
        const Recycler::Pointer<std::byte> result = memory_.make_bytes(bytes);
        kernel(result.get(), left, right, plan_->elements_in(bytes));
        return store(task, offset, {result.get(), bytes});
    }
    std::byte* target = address(task.target, offset);
    if (!bypasses_cache(task)) return kernel(target, left, right, plan_->elements_in(bytes));
    // Short steps, so that the processor overlaps one's stores with the next one's loads.
    alignas(cache_line) std::array<std::byte, 512> result;
    const std::uint64_t step = plan_->whole_elements(result.size());
    for (std::uint64_t at = 0; at < bytes; at += step) {
        const std::uint64_t now = std::min(step, bytes - at);
        kernel(result.data(), left + at, right + at, plan_->elements_in(now));
        copy_past_cache(target + at, {result.data(), now});
    }
    order_stores_past_cache();
}

void CallBuffers::apply(const Task& task, std::uint64_t offset, Bytes incoming) const {
    if (task.combine == Combine::store) return store(task, offset, incoming);
    Recycler::Pointer<std::byte> copy;
    const std::byte* own = view(task.source, offset, incoming.size(), copy);
    const bool left = task.combine == Combine::incoming_left;
    reduce(task, offset, left ? incoming.data() : own, left ? own : incoming.data(),
           incoming.size());
}

}  // namespace qpchain
