#include "component/ompi_library.hpp"

#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <sstream>

namespace qpchain {
namespace {

std::string adopt_text(char* text) {
    const std::unique_ptr<char, decltype(&std::free)> owner(text, &std::free);
    return text == nullptr ? "" : text;
}

// Open MPI describes where a process is bound by kind of hwloc object ("NM", "L3", "HT"), each with
// a list of logical indexes. The description is empty if the process is not bound.
std::string locality_field(std::string_view locality, std::string_view kind) {
    for (const std::string_view field : split(locality, ':')) {
        if (field.starts_with(kind)) return std::string(field.substr(kind.size()));
    }
    return {};
}

template <class Object>
Object* object_of(qpchain_handle handle) {
    return reinterpret_cast<Object*>(handle);  // NOLINT(performance-no-int-to-ptr)
}

static_assert(static_cast<int>(Operation::user) == qpchain_user);

struct KnownElement {
    qpchain_number_kind kind;
    Element element;
};

// Within a kind, the size tells the elements apart.
constexpr std::array<KnownElement, 25> known_elements{{
    {qpchain_signed, Element::int8},
    {qpchain_signed, Element::int16},
    {qpchain_signed, Element::int32},
    {qpchain_signed, Element::int64},
    {qpchain_unsigned, Element::uint8},
    {qpchain_unsigned, Element::uint16},
    {qpchain_unsigned, Element::uint32},
    {qpchain_unsigned, Element::uint64},
    {qpchain_real, Element::float16},
    {qpchain_real, Element::float32},
    {qpchain_real, Element::float64},
    {qpchain_real, Element::long_double},
    {qpchain_quad_real, Element::float128},
    {qpchain_complex, Element::complex_float32},
    {qpchain_complex, Element::complex_float64},
    {qpchain_complex, Element::complex_long_double},
    {qpchain_quad_complex, Element::complex_float128},
    {qpchain_real_and_int, Element::float32_int32},
    {qpchain_real_and_int, Element::float64_int32},
    {qpchain_real_and_int, Element::long_double_int32},
    {qpchain_signed_and_int, Element::int16_int32},
    {qpchain_signed_and_int, Element::int32_int32},
    {qpchain_signed_and_int, Element::int64_int32},
    {qpchain_real_and_real, Element::float32_float32},
    {qpchain_real_and_real, Element::float64_float64},
}};

class OmpiConvertor final : public Convertor {
public:
    OmpiConvertor(Direction direction, const void* address, std::size_t count,
                  ompi_datatype_t* type)
        : state_(qpchain_ompi_convertor_create(direction == Direction::pack, address, count, type),
                 &qpchain_ompi_convertor_destroy) {
        if (!state_) throw std::bad_alloc();
    }

    bool convert(std::uint64_t offset, std::byte* packed, std::size_t bytes) override {
        return qpchain_ompi_convert(state_.get(), offset, packed, bytes);
    }

private:
    std::unique_ptr<qpchain_convertor, decltype(&qpchain_ompi_convertor_destroy)> state_;
};

}  // namespace

void OmpiLibrary::stop_job(const std::string& cause) {
    print_in_turn(process_.rank, cause);
    qpchain_ompi_abort();
    _exit(EXIT_FAILURE);
}

std::uint32_t OmpiLibrary::node_of(PeerId peer) {
    if (process_.local_size == process_.job_size) return 0;
    nodes_.resize(process_.job_size);
    if (!nodes_[peer]) {
        // By name, because mpirun gives a process the node number of its local peers only. A
        // launcher that does not say makes every process a node of its own, for all ranks alike.
        std::string host = adopt_text(qpchain_ompi_host_of(peer));
        nodes_[peer] =
            host.empty() ? peer : first_seen_on_.try_emplace(std::move(host), peer).first->second;
    }
    return *nodes_[peer];
}

std::string OmpiLibrary::binding_of(PeerId peer) {
    return locality_field(adopt_text(qpchain_ompi_locality_of(peer)), "HT");
}

std::optional<shm::BoardAddress> OmpiLibrary::board_of(PeerId peer) {
    std::istringstream text(adopt_text(qpchain_ompi_board_of(peer)));
    shm::BoardAddress address;
    if (text >> address.process >> address.descriptor >> address.inode) return address;
    return std::nullopt;
}

Locality OmpiLibrary::locality_of(PeerId peer) {
    if (const auto known = localities_.find(peer); known != localities_.end()) return known->second;
    const std::string locality = adopt_text(qpchain_ompi_locality_of(peer));
    const auto label = [&locality](std::string_view kind) {
        return static_cast<std::uint32_t>(hash_of(locality_field(locality, kind)));
    };
    return localities_[peer] = {label("L3"), label("NM"), label("SK")};
}

PeerLocation OmpiLibrary::locate(PeerId peer) {
    std::string host = adopt_text(qpchain_ompi_host_of(peer));
    if (host.empty()) host = cat("node ", node_of(peer));
    const auto pid =
        peer == process_.rank ? static_cast<std::uint32_t>(getpid()) : qpchain_ompi_pid_of(peer);
    return {std::move(host), is_local(peer), pid};
}

qpchain_type_layout OmpiLibrary::layout_of(qpchain_handle type) const {
    return qpchain_ompi_layout_of(object_of<ompi_datatype_t>(type));
}

std::optional<Element> OmpiLibrary::element_of(qpchain_handle type) const {
    const qpchain_number_kind kind = qpchain_ompi_number_kind_of(object_of<ompi_datatype_t>(type));
    const std::size_t bytes = layout_of(type).size;
    for (const KnownElement& known : known_elements) {
        if (known.kind == kind && size_of(known.element) == bytes) return known.element;
    }
    return std::nullopt;
}

std::unique_ptr<Convertor> OmpiLibrary::open_convertor(Direction direction, const void* address,
                                                       std::size_t count, qpchain_handle type) {
    return std::make_unique<OmpiConvertor>(direction, address, count,
                                           object_of<ompi_datatype_t>(type));
}

Operation OmpiLibrary::operation_of(qpchain_handle op) const {
    return static_cast<Operation>(qpchain_ompi_operation_of(object_of<ompi_op_t>(op)));
}

bool OmpiLibrary::commutes(qpchain_handle op) const {
    return qpchain_ompi_commutes(object_of<ompi_op_t>(op));
}

void OmpiLibrary::reduce(qpchain_handle op, const void* in, void* inout, std::size_t count,
                         qpchain_handle type) {
    qpchain_ompi_reduce(object_of<ompi_op_t>(op), in, inout, count,
                        object_of<ompi_datatype_t>(type));
}

void OmpiLibrary::retain(qpchain_handle object) {
    qpchain_ompi_retain(object_of<void>(object));
}

void OmpiLibrary::release(qpchain_handle object) {
    qpchain_ompi_release(object_of<void>(object));
}

}  // namespace qpchain
