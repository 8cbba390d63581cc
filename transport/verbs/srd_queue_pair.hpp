// An ordered queue pair on top of SRD's unordered packets.
//
// Messages are numbered, and message n belongs in the n-th receive that was posted. Each packet
// carries that number and its offset, so it is copied to its place whenever it comes, and a
// message shows once it and all before it are whole. A send retires when all its packets have
// been accepted, since a refused one needs this side to send it again.
//
// Where the device has RDMA write, a write is its pieces and then, once they are all done, an
// empty message. Otherwise the receiver is sent a description, checks it against the memory that
// it registered for writing, fetches the data with RDMA reads and answers. The notice shows only
// when that answer is through, so the writer never waits for a receiver that has moved on.
#pragma once

#include "transport/verbs/queue_pair.hpp"
#include "transport/verbs/srd_endpoint.hpp"

namespace qpchain::verbs {

std::unique_ptr<ReceiveQueue> make_srd_receive_queue(Resources& resources,
                                                     const QpAttributes& attributes);

std::unique_ptr<QueuePair> make_srd_queue_pair(Resources& resources, SrdEndpoint& endpoint,
                                               const RemotePort& peer,
                                               const QpAttributes& attributes,
                                               ReceiveQueue& receives);

}  // namespace qpchain::verbs
