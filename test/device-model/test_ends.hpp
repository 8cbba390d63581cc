// For the model's own tests: the least verbs code that makes two connected ends.
#pragma once

#include <infiniband/verbs.h>

#include <array>
#include <cstdint>
#include <string>
#include <vector>

#include "test/device-model/device_model.hpp"

namespace qpchain::device_model::test {

struct Shape {
    ibv_qp_type type = IBV_QPT_RC;
    std::uint32_t depth = 4;
    int completions = 64;
    bool shared = false;
    std::uint64_t operations = 0;  // for ibv_wr_*
    std::uint8_t rnr_retry = 0;
    std::uint8_t gid_index = 0;
};

inline constexpr unsigned all_access = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE |
                                       IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC;
inline constexpr std::uint32_t test_queue_key = 0x1234;

// One process. It frees nothing: the next reset does.
struct End {
    End(unsigned node, const Shape& wanted);

    ibv_qp* make_queue_pair(ibv_qp_type type, ibv_xrcd* xrc = nullptr) const;
    ibv_ah_attr route_to(const End& peer) const;
    // Takes `ours` from RESET as far as `last`, and returns the first error.
    int connect(ibv_qp* ours, const End& peer, const ibv_qp* theirs,
                ibv_qp_state last = IBV_QPS_RTS) const;

    std::uint64_t address(std::size_t offset) const;
    ibv_sge segment(std::size_t offset, std::uint32_t bytes) const;
    int receive(std::size_t offset, std::uint32_t bytes) const;
    int post(ibv_send_wr request, ibv_sge data) const;
    int send(std::uint32_t bytes, unsigned flags = IBV_SEND_SIGNALED) const;
    // The next asynchronous event, acknowledged; -1 if there is none.
    int next_event() const;

    Shape shape;
    std::vector<std::uint8_t> memory = std::vector<std::uint8_t>(16384);
    ibv_context* context;
    ibv_pd* domain;
    ibv_mr* region;
    ibv_comp_channel* channel;
    ibv_cq* sends;
    ibv_cq* receives;
    ibv_srq* shared = nullptr;
    ibv_qp* queue_pair;
};

// Resets the model, and gives nodes 0 and 1 this device.
void two_nodes(const DeviceConfig& device, std::uint64_t seed = 1);

struct Pair {
    explicit Pair(const DeviceConfig& device = infiniband_device(), const Shape& shape = {},
                  std::uint64_t seed = 1);
    End a;
    End b;
};

ibv_send_wr request_of(ibv_wr_opcode opcode, const End& target, std::size_t offset = 0);
// Settles the model, and takes every completion.
std::vector<ibv_wc> drain(ibv_cq* queue);
// Of the one completion that there must be.
int only_status(ibv_cq* queue);
// All violations since the last call, in one string.
std::string violations();

}  // namespace qpchain::device_model::test
