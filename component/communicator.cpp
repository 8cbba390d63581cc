#include "component/communicator.hpp"

#include <mpi.h>

#include <algorithm>

namespace qpchain {
namespace {

// Calls share a stream only if every rank starts them in the same order.
enum StreamNumber : std::uint32_t {
    blocking_stream,
    // Open MPI drops these two on a rank whose counts are 0, whatever other ranks pass.
    even_neighbourhood_stream,
    // Open MPI makes allreduces of one int for each new communicator. Those of MPI_Comm_idup have
    // labels; should a release hide them, they at least stay out of the user's other allreduces.
    one_int_stream,
    labelled_streams,
    first_nonblocking_stream,
    first_persistent_stream = first_nonblocking_stream + collective_count,
};

std::uint32_t blocking_stream_of(const qpchain_arguments& arguments) {
    const bool even = arguments.collective == qpchain_neighbor_allgather ||
                      arguments.collective == qpchain_neighbor_alltoall;
    return even ? even_neighbourhood_stream : blocking_stream;
}

std::uint32_t nonblocking_stream_of(const qpchain_arguments& arguments) {
    const bool like_idup = arguments.collective == qpchain_allreduce && arguments.send.count == 1 &&
                           arguments.send.type == MPI_INT &&
                           (arguments.op == MPI_MAX || arguments.op == MPI_MIN);
    return like_idup ? one_int_stream
                     : first_nonblocking_stream + static_cast<std::uint32_t>(arguments.collective);
}

void list_neighbours(ompi_communicator_t* handle, bool sources, int count,
                     std::vector<Rank>& ranks) {
    for (int i = 0; i < count; ++i)
        ranks.push_back(std::max(no_rank, qpchain_ompi_neighbour(handle, sources, i)));
}

// Clears a binding when a call ends, however it ends.
class Clearing {
public:
    explicit Clearing(Binding& binding) : binding_(binding) {}
    Clearing(const Clearing&) = delete;
    Clearing& operator=(const Clearing&) = delete;
    ~Clearing() { binding_.clear(); }

private:
    Binding& binding_;
};

}  // namespace

int error_code_of(Outcome outcome) {
    switch (outcome) {
        case Outcome::success: return MPI_SUCCESS;
        case Outcome::mismatch: return MPI_ERR_NOT_SAME;
        case Outcome::bad_arguments: return MPI_ERR_ARG;
        case Outcome::out_of_memory: return MPI_ERR_NO_MEM;
        case Outcome::peer_aborted:
        case Outcome::endpoint_failed: break;
    }
    return MPI_ERR_OTHER;
}

Communicator::Communicator(Job& job, const qpchain_membership& membership)
    : job_(job), handle_(membership.handle), name_(membership.name), rank_(membership.rank) {
    std::vector<PeerId> peers(static_cast<std::size_t>(membership.size));
    for (int rank = 0; rank < membership.size; ++rank)
        peers[static_cast<std::size_t>(rank)] = qpchain_ompi_process_of(handle_, rank);
    const Engine::Guard guard(job_.engine());
    group_ = job_.group_of(std::move(peers));
    key_ = job_.name_communicator(membership.context, *group_);
}

Communicator::~Communicator() {
    const Engine::Guard guard(job_.engine());
    StreamTable& streams = guard.workspace().streams;
    if (blocking_.stream) streams.close(*blocking_.stream);
    for (const auto& other : others_) {
        if (other.second.stream) streams.close(*other.second.stream);
    }
    // Streams give their memory back to the engine, so they must go under the guard.
    blocking_ = {};
    others_.clear();
    job_.forget(group_);
}

void Communicator::set_reproducible(bool reproducible) {
    const Engine::Guard guard(job_.engine());
    reproducible_ = reproducible;
    blocking_.plans.forget_keys();
    for (auto& other : others_) other.second.plans.forget_keys();
}

std::string Communicator::name() const {
    return name_[0] != '\0' ? name_
                            : cat("an unnamed communicator of ", group_->peers.size(), " ranks");
}

Rank Communicator::rank_of(PeerId peer) const {
    const std::vector<PeerId>& peers = group_->peers;
    return static_cast<Rank>(std::find(peers.begin(), peers.end(), peer) - peers.begin());
}

Communicator::Scratch& Communicator::scratch() {
    if (!scratch_) {
        auto made = std::make_unique<Scratch>();
        made->shape.call.rank = rank_;
        made->shape.call.size = static_cast<Rank>(group_->peers.size());
        made->shape.call.topology = job_.topology_of(*group_);
        scratch_ = std::move(made);
    }
    return *scratch_;
}

const Shape& Communicator::shape_of(const qpchain_arguments& arguments, bool reproducible,
                                    Binding& binding) {
    Shape& shape = scratch().shape;
    Call& call = shape.call;
    call.sources.clear();
    call.destinations.clear();
    call.cartesian = false;
    if (is_neighbourhood(static_cast<Collective>(arguments.collective))) {
        const qpchain_neighbourhood neighbourhood = qpchain_ompi_neighbourhood(handle_);
        call.cartesian = neighbourhood.cartesian;
        list_neighbours(handle_, true, neighbourhood.sources, call.sources);
        list_neighbours(handle_, false, neighbourhood.destinations, call.destinations);
    }
    call.reproducible =
        arguments.op != nullptr && (reproducible || reproducible_ || job_.settings().reproducible);
    binding.bind(arguments, shape);
    return shape;
}

Prepared Communicator::prepare(Workspace& workspace, const Shape& shape, Form form,
                               const std::shared_ptr<Stream>& stream) {
    const Algorithm& algorithm = *choose(shape.call, job_.settings().algorithms).algorithm;
    Prepared prepared{nullptr,
                      &job_.statistics().calls(shape.call.collective, form, algorithm.name)};
    if (!stream) return prepared;
    prepared.plan = std::make_shared<Plan>(build_chain(shape.call, algorithm), shape.traits, stream,
                                           workspace.network);
    for (const Task& task : prepared.plan->chain.tasks) {
        if (task.kind == TaskKind::send) prepared.bytes_sent += task.bytes;
    }
    return prepared;
}

Communicator::CachedStream& Communicator::open_stream(Engine::Guard& guard, std::uint32_t number,
                                                      Form form) {
    CachedStream& cached = number == blocking_stream ? blocking_ : others_[number];
    if (!cached.stream)
        cached.stream = guard.workspace().streams.open(mix(key_, number), *this, form);
    return cached;
}

template <class Work>
Outcome Communicator::attempt(Engine::Guard& guard, Stream& stream, Collective collective,
                              const Work& work) {
    try {
        work();
        return Outcome::success;
    } catch (const Error& error) {
        return job_.engine().refuse(guard, stream, collective, Outcome::bad_arguments,
                                    error.what());
    } catch (const std::bad_alloc&) {
        return job_.engine().refuse(guard, stream, collective, Outcome::out_of_memory,
                                    "is out of memory");
    }
}

std::shared_ptr<Plan> Communicator::plan_for(Engine::Guard& guard,
                                             const qpchain_arguments& arguments,
                                             CachedStream& cached, Binding& binding) {
    const Form form = cached.stream->form;
    const Shape& shape = shape_of(arguments, false, binding);
    PlanCache::Entry* entry = cached.plans.find(shape);
    if (entry != nullptr) {
        ++job_.statistics().cache_hits;
    } else {
        const bool skipped = shape.may_be_dropped(form);
        entry = &cached.plans.add(
            shape, prepare(guard.workspace(), shape, form, skipped ? nullptr : cached.stream));
    }
    entry->prepared.count_call(job_.statistics());
    // Where there are devices, equal arguments can bring another kind of memory.
    if (entry->prepared.plan && binding.is_plain() && !qpchain_ompi_has_devices()) {
        entry->remember(arguments, binding.clearance());
    }
    return entry->prepared.plan;
}

Outcome Communicator::bind_and_run(Engine::Guard& guard, const qpchain_arguments& arguments) {
    CachedStream& cached = open_stream(guard, blocking_stream_of(arguments), Form::blocking);
    if (const Prepared* known = &cached == &blocking_ ? nullptr : cached.plans.find(arguments)) {
        count_hit(*known);
        return job_.engine().run(guard, *known->plan, plain_operands(arguments));
    }
    Binding& binding = scratch().binding;
    const Clearing clearing(binding);
    std::shared_ptr<Plan> plan;
    Operands operands;
    Outcome outcome =
        attempt(guard, *cached.stream, static_cast<Collective>(arguments.collective), [&] {
            plan = plan_for(guard, arguments, cached, binding);
            // Packing can take long, and other threads need not wait for it.
            if (plan) operands = guard.without_lock([&] { return binding.before_call(); });
        });
    if (outcome != Outcome::success || !plan) return outcome;
    outcome = job_.engine().run(guard, *plan, operands);
    if (outcome == Outcome::success) binding.after_call();
    return outcome;
}

Outcome Communicator::start(const qpchain_arguments& arguments, Binding& binding,
                            Completion& completion) {
    {
        Engine::Guard guard(job_.engine());
        CachedStream& cached =
            open_stream(guard, nonblocking_stream_of(arguments), Form::nonblocking);
        if (const Prepared* known = cached.plans.find(arguments)) {
            count_hit(*known);
            job_.engine().start(guard, *known->plan, plain_operands(arguments), completion);
            return Outcome::success;
        }
        std::shared_ptr<Plan> plan;
        Operands operands;
        const Outcome outcome =
            attempt(guard, *cached.stream, static_cast<Collective>(arguments.collective), [&] {
                plan = plan_for(guard, arguments, cached, binding);
                binding.retain_objects();
                if (plan) operands = guard.without_lock([&] { return binding.before_call(); });
            });
        if (outcome != Outcome::success) return outcome;
        if (plan) {
            job_.engine().start(guard, *plan, operands, completion);
            return Outcome::success;
        }
    }
    binding.clear();
    completion.complete(Outcome::success);
    return Outcome::success;
}

LoneCall Communicator::prepare_alone(const qpchain_arguments& arguments, std::uint64_t label,
                                     bool reproducible, Binding& binding) {
    const Engine::Guard guard(job_.engine());
    Workspace& workspace = guard.workspace();
    const Form form = label == 0 ? Form::persistent : Form::nonblocking;
    LoneCall call;
    call.collective = static_cast<Collective>(arguments.collective);
    const Shape& shape = scratch().shape;
    try {
        shape_of(arguments, reproducible, binding);
        binding.retain_objects();
    } catch (const Error& error) {
        call.contradiction = error.what();
    }
    if (!call.contradiction.empty() || !shape.may_be_dropped(form)) {
        const std::uint64_t key = label == 0
                                      ? mix(key_, first_persistent_stream + persistent_requests_++)
                                      : mix(mix(key_, labelled_streams), label);
        call.stream = workspace.streams.open(key, *this, form);
    }
    try {
        if (call.contradiction.empty())
            call.prepared = prepare(workspace, shape, form, call.stream);
    } catch (...) {
        if (call.stream) workspace.streams.close(*call.stream);
        call.stream.reset();
        throw;
    }
    return call;
}

Outcome Communicator::start(const LoneCall& call, Binding& binding, Completion& completion) {
    if (!call.stream) {
        {
            const Engine::Guard guard(job_.engine());
            call.prepared.count_call(job_.statistics());
        }
        completion.complete(Outcome::success);
        return Outcome::success;
    }
    Engine::Guard guard(job_.engine());
    Operands operands;
    const Outcome outcome = attempt(guard, *call.stream, call.collective, [&] {
        if (!call.contradiction.empty()) throw Error(call.contradiction);
        operands = guard.without_lock([&] { return binding.before_call(); });
    });
    if (outcome != Outcome::success) return outcome;
    call.prepared.count_call(job_.statistics());
    job_.engine().start(guard, *call.prepared.plan, operands, completion);
    return Outcome::success;
}

void Communicator::close(LoneCall& call) {
    const Engine::Guard guard(job_.engine());
    if (call.stream) guard.workspace().streams.close(*call.stream);
    // Under the guard, because a persistent plan holds registered memory.
    call = {};
}

}  // namespace qpchain
