#include "transport/verbs/queue_pair.hpp"

namespace qpchain::verbs {

VerbsQueuePair::VerbsQueuePair(Resources& resources, const RemotePort& peer,
                               const QpAttributes& attributes)
    : resources_(resources),
      peer_(peer),
      address_{.process = resources.device.identity().process,
               .buffer_bytes = attributes.buffer_bytes,
               .mode = static_cast<std::uint16_t>(attributes.mode),
               .bulk = attributes.bulk},
      send_depth_(attributes.send_depth) {
    max_send_bytes_ = attributes.buffer_bytes;
}

void VerbsQueuePair::connect(Bytes peer_address) {
    constexpr std::uint32_t largest_number = 0xffffff;
    const auto remote = take<Address>(peer_address);
    if (!remote || !peer_address.empty() || remote->process != peer_.identity.process ||
        (remote->send_qp | remote->receive_qp | remote->first_psn) > largest_number) {
        throw Error("the peer's verbs address is malformed");
    }
    if (remote->buffer_bytes != address_.buffer_bytes || remote->mode != address_.mode ||
        remote->bulk != address_.bulk) {
        throw Error("the peer's verbs queue pair has another buffer size or receive mode");
    }
    if (connected_) throw Error("the verbs queue pair is connected already");
    connect_to(*remote);
    connected_ = true;
}

void VerbsQueuePair::fail(std::string_view cause) {
    if (broken_) return;
    if (resources_.quiesced) {
        retired_ = posted_;
    } else {
        resources_.stir(peer_.id);
        failure_ = cat(cause, " on ", resources_.device.name());
    }
    broken_ = true;
    tell_observer();
}

bool VerbsQueuePair::accepts(const Write& write) {
    const auto source = reinterpret_cast<std::uintptr_t>(write.source.data());
    if (!connected_ || address_.bulk == 0) {
        fail("a write was posted on a queue pair that is not set up for it");
    } else if (write.remote_key.size() % sizeof(RailKey) != sizeof(std::uint32_t)) {
        fail("the peer's remote key is malformed");
    } else if (write.source.empty() || write.region == nullptr ||
               !source_of(write).covers(source, write.source.size())) {
        fail("the source of a write is not registered");
    }
    return !broken_;
}

}  // namespace qpchain::verbs
