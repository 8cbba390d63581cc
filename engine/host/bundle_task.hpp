// Makes, merges or unpacks a bundle, in one turn.
#pragma once

#include "engine/host/task_handler.hpp"

namespace qpchain {

class BundleTask final : public TaskHandler {
public:
    explicit BundleTask(const TaskContext& context) : context_(context) {}

    // With its header.
    static std::uint64_t length_of(const std::byte* bundle) {
        Bytes header(bundle, bundle_header_bytes);
        return *take<std::uint64_t>(header);
    }

    bool advance() override {
        const Task& task = context_.task();
        if (task.kind == TaskKind::unbundle) {
            if (!unbundle()) return false;
        } else {
            std::byte* const target = context_.buffers().address(task.target);
            std::byte* const first = target + bundle_header_bytes;
            const std::uint64_t length =
                (task.kind == TaskKind::bundle ? bundle(first) : merge(first)) - target;
            std::memcpy(target, &length, sizeof length);
        }
        context_.finish();
        return true;
    }

private:
    struct ParcelHeader {
        Rank from;
        Rank to;
        std::uint64_t bytes;
    };
    static_assert(sizeof(ParcelHeader) == parcel_header_bytes);

    const Chain& chain() const { return context_.plan().chain; }
    Rank self() const { return context_.plan().stream->members->own_rank(); }
    std::uint64_t carried(std::uint64_t bytes) const {
        return bytes <= chain().longest_parcel ? bytes : 0;
    }

    // Throws Error if it claims more than there is room for.
    static Bytes contents_of(const std::byte* bundle, std::uint64_t capacity) {
        const std::uint64_t length = length_of(bundle);
        if (length < bundle_header_bytes || length > capacity) throw Error("malformed bundle");
        return Bytes(bundle, length).subspan(bundle_header_bytes);
    }

    // Both return the end of what they have written.
    std::byte* bundle(std::byte* end) const {
        for (const Parcel& parcel : chain().parcels_of(context_.task())) {
            const ParcelHeader header{self(), parcel.rank, parcel.bytes};
            std::memcpy(end, &header, sizeof header);
            const std::span data(end + sizeof header, carried(parcel.bytes));
            if (!data.empty()) context_.buffers().read(parcel.place, 0, data);
            end = data.data() + data.size();
        }
        return end;
    }

    std::byte* merge(std::byte* end) const {
        const Task& task = context_.task();
        const std::uint64_t each = task.bytes / task.count;
        for (std::uint32_t i = 0; i < task.count; ++i) {
            const Bytes part = contents_of(context_.buffers().address(task.source, i * each), each);
            end = std::copy(part.begin(), part.end(), end);
        }
        return end;
    }

    bool unbundle() const {
        const Task& task = context_.task();
        std::span<const Parcel> expected = chain().parcels_of(task);
        for (Bytes rest = contents_of(context_.buffers().address(task.source), task.bytes);
             !rest.empty();) {
            const auto header = take<ParcelHeader>(rest);
            if (!header || carried(header->bytes) > rest.size()) throw Error("malformed bundle");
            const Bytes data = rest.first(carried(header->bytes));
            rest = rest.subspan(data.size());
            if (header->to != self()) continue;
            if (expected.empty() || header->from < expected[0].rank)
                return differ({header->from, 0, header->bytes});
            const Parcel& parcel = expected[0];
            if (header->from > parcel.rank) break;
            if (header->bytes != parcel.bytes)
                return differ({parcel.rank, parcel.bytes, header->bytes});
            if (!data.empty()) context_.buffers().write(parcel.place, data);
            expected = expected.subspan(1);
        }
        return expected.empty() || differ({expected[0].rank, expected[0].bytes, 0});
    }

    // Only an application thread can find out where the other rank runs, for the message.
    bool differ(const LengthMismatch& mismatch) const {
        if (context_.state().caller == Caller::application) throw LengthMismatch(mismatch);
        context_.call().graph.wait_in(context_.state().awaiting_application);
        return false;
    }

    TaskContext context_;
};

}  // namespace qpchain
