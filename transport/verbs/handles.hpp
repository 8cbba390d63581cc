// Owners of libibverbs objects.
#pragma once

#include <infiniband/verbs.h>

#include <memory>
#include <utility>

namespace qpchain::verbs {

// A destructor can do nothing about a refusal, and the kernel reclaims the object at exit.
struct Release {
    void operator()(ibv_device** list) const { ibv_free_device_list(list); }
    void operator()(ibv_context* context) const { ibv_close_device(context); }
    void operator()(ibv_pd* domain) const { ibv_dealloc_pd(domain); }
    void operator()(ibv_td* domain) const { ibv_dealloc_td(domain); }
    void operator()(ibv_mr* region) const { ibv_dereg_mr(region); }
    void operator()(ibv_comp_channel* channel) const { ibv_destroy_comp_channel(channel); }
    void operator()(ibv_cq* queue) const { ibv_destroy_cq(queue); }
    void operator()(ibv_qp* pair) const { ibv_destroy_qp(pair); }
    void operator()(ibv_srq* queue) const { ibv_destroy_srq(queue); }
    void operator()(ibv_xrcd* domain) const { ibv_close_xrcd(domain); }
    void operator()(ibv_ah* address) const { ibv_destroy_ah(address); }
};

template <class T>
using Handle = std::unique_ptr<T, Release>;

// For objects that others point to.
class Immovable {
public:
    Immovable(const Immovable&) = delete;
    Immovable& operator=(const Immovable&) = delete;

protected:
    Immovable() = default;
    ~Immovable() = default;
};

}  // namespace qpchain::verbs
