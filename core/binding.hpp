// From a call's MPI arguments to its shape, and to the memory that its chain works on.
#pragma once

#include "core/user_buffer.hpp"
#include "core/user_operation.hpp"
#include "engine/executor.hpp"

namespace qpchain {

inline bool is_in_place(const void* address) {
    return reinterpret_cast<std::uintptr_t>(address) == qpchain_in_place_address;
}

bool is_neighbourhood(Collective collective);

// All that a plan depends on.
struct Shape {
    Call call;
    CallTraits traits;

    bool operator==(const Shape& other) const {
        return traits.kernel == other.traits.kernel && traits.operation == other.traits.operation &&
               call == other.call;
    }
    // A library may drop a call that moves nothing on ranks whose count is 0, but not on those
    // whose type is empty. So no rank may count such a call in a stream.
    bool may_be_dropped(Form form) const;
};

// Tells from a plain call's two addresses that its buffers do not overlap.
class Clearance {
public:
    Clearance() = default;
    // From two buffers that do not.
    Clearance(const UserBuffer& send, const UserBuffer& receive)
        : before_(receive.span() - 1),
          width_(send.span() == 0 || receive.span() == 0 ? 0 : send.span() + before_),
          interleaved_(bytes_between(send.base(), receive.base())) {}

    bool holds_for(const qpchain_arguments& arguments) const {
        const std::uint64_t apart =
            bytes_between(arguments.send.address, arguments.receive.address);
        return apart + before_ >= width_ || apart == interleaved_;
    }

private:
    // The spans meet at `width_` distances, from minus `before_` on.
    std::uint64_t before_ = 0;
    std::uint64_t width_ = 0;
    // A distance that is known to be safe, even if the spans meet.
    std::uint64_t interleaved_ = 0;
};

class Binding final : public DataCallbacks {
public:
    explicit Binding(MpiLibrary& library)
        : library_(library), send_(library), receive_(library), operation_(library) {}

    // Fills in the shape, whose call already has its rank, size, topology and any neighbours.
    // Throws an Error, to follow the rank's name, if the arguments contradict each other.
    void bind(const qpchain_arguments& arguments, Shape& shape);
    // For a call that outlasts its arguments.
    void retain_objects();
    void clear();

    // The chain can use the caller's addresses as they are, whenever it gets these counts and
    // types.
    bool is_plain() const {
        return send_.is_plain() && receive_.is_plain() && !operation_.is_bound();
    }

    // Nothing unless both buffers lie packed in host memory, where the caller has them.
    std::optional<Operands> packed_operands() const {
        if (send_.needs_conversion() || receive_.needs_conversion()) return std::nullopt;
        return Operands{send_.base(), receive_.base()};
    }

    Clearance clearance() const { return {send_, receive_}; }

    // Which buffers the engine may pack or unpack as the message moves.
    struct ByRange {
        bool send = true;
        bool receive = true;
    };
    // Both throw an Error, to follow the rank's name, if the library fails.
    Operands before_call(ByRange by_range);
    void after_call();

private:
    void reduce(std::byte* out, const std::byte* left, const std::byte* right,
                std::size_t count) override {
        operation_.reduce(out, left, right, count);
    }
    bool needs_packing(Buffer buffer) const override {
        return (buffer == Buffer::send ? send_ : receive_).goes_by_range();
    }
    bool pack(Buffer buffer, std::uint64_t offset, std::span<std::byte> out) override {
        return (buffer == Buffer::send ? send_ : receive_).convert(Direction::pack, offset, out);
    }
    bool unpack(std::uint64_t offset, Bytes packed) override {
        return receive_.convert(Direction::unpack, offset,
                                {const_cast<std::byte*>(packed.data()), packed.size()});
    }
    // A copy to or from a GPU takes about ten microseconds to start.
    std::size_t batch_bytes() const override {
        return send_.is_on_device() || receive_.is_on_device() ? 512 * KiB : 0;
    }

    void bind_reduction(const qpchain_arguments& arguments, Shape& shape);
    void bind_rooted(const qpchain_arguments& arguments, Call& call);
    void bind_to_all(const qpchain_arguments& arguments, Call& call);
    void bind_neighbourhood(const qpchain_arguments& arguments, Call& call);

    MpiLibrary& library_;
    UserBuffer send_;
    UserBuffer receive_;
    UserOperation operation_;
    bool reads_receive_ = false;
    bool writes_receive_ = false;
};

}  // namespace qpchain
