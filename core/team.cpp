#include "core/team.hpp"

#include <algorithm>

#include "core/offload.hpp"

namespace qpchain {
namespace {

// Calls share a stream only if every rank starts them in the same order.
enum StreamNumber : std::uint32_t {
    blocking_stream,
    // For neighbor_allgather and neighbor_alltoall, which a library may drop on a rank whose counts
    // are 0, whatever other ranks pass.
    even_neighbourhood_stream,
    labelled_streams,
    first_nonblocking_stream,
    first_side_stream = first_nonblocking_stream + collective_count,
    first_persistent_stream = first_side_stream + collective_count,
};

std::uint32_t blocking_stream_of(const qpchain_arguments& arguments) {
    const bool even = arguments.collective == qpchain_neighbor_allgather ||
                      arguments.collective == qpchain_neighbor_alltoall;
    return even ? even_neighbourhood_stream : blocking_stream;
}

// Null if no cached plan can be given the new counts.
Prepared* refit(PlanCache& plans, const Shape& shape, const Algorithm& algorithm) {
    PlanCache::Entry* entry = plans.find_to_refit(shape, algorithm);
    if (entry == nullptr) return nullptr;
    Plan& plan = *entry->prepared.plan;
    try {
        if (auto chain = refit_chain(std::move(plan.chain), shape.call, algorithm)) {
            plan.chain = std::move(*chain);
            HostExecutor::refit(plan);
            entry->shape = shape;
            entry->prepared.bytes_sent = bytes_sent_by(plan.chain);
            plans.keep_refitted();
            return &entry->prepared;
        }
    } catch (const std::exception&) {
        // Building the chain afresh meets the same fault, and reports it.
    }
    plans.drop_refitted();
    return nullptr;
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

Team::Team(Context& context, const Communicator& communicator,
           const Communicator::Identity& identity)
    : context_(context), communicator_(communicator), identity_(identity) {
    const Engine::Guard guard(context_.engine());
    group_ = &context_.groups().acquire(communicator, identity);
    key_ = context_.groups().name_communicator(identity.context, *group_);
    if (Profiler* profiler = context_.profiler()) profile_ = &profiler->open(key_, *this);
}

Team::~Team() {
    {
        const Engine::Guard guard(context_.engine());
        if (profile_ != nullptr) context_.profiler()->close(*profile_);
        if (blocking_.stream) guard.close_stream(*blocking_.stream);
        for (const auto& other : others_) {
            if (other.second.stream) guard.close_stream(*other.second.stream);
        }
        blocking_ = {};
        others_.clear();
        context_.groups().release(identity_.group);
    }
    context_.engine().send_notices();
}

void Team::set_reproducible(bool reproducible) {
    const Engine::Guard guard(context_.engine());
    reproducible_ = reproducible;
    blocking_.plans.forget_keys();
    for (auto& other : others_) other.second.plans.forget_keys();
}

std::string Team::name() const {
    const std::string name = communicator_.name();
    return name.empty() ? cat("an unnamed communicator of ", size(), " ranks") : name;
}

Rank Team::rank_of(PeerId peer) const {
    const std::vector<PeerId>& peers = group_->peers;
    return static_cast<Rank>(std::find(peers.begin(), peers.end(), peer) - peers.begin());
}

Team::CallSetup& Team::call_setup() {
    if (!call_setup_) {
        auto made = std::make_unique<CallSetup>(CallSetup{{}, Binding(context_.library())});
        made->shape.call.rank = own_rank();
        made->shape.call.size = size();
        made->shape.call.topology = context_.groups().topology_of(*group_);
        if (profile_ != nullptr)
            profile_->is_on_one_node = made->shape.call.topology->node_count() == 1;
        made->shape.call.network = context_.settings().network;
        call_setup_ = std::move(made);
    }
    return *call_setup_;
}

const Shape& Team::shape_of(const qpchain_arguments& arguments, bool reproducible,
                            Binding& binding) {
    Shape& shape = call_setup().shape;
    Call& call = shape.call;
    call.sources.clear();
    call.destinations.clear();
    call.cartesian = false;
    if (is_neighbourhood(static_cast<Collective>(arguments.collective)))
        communicator_.list_neighbours(call);
    call.reproducible =
        arguments.op != 0 && (reproducible || reproducible_ || context_.settings().reproducible);
    binding.bind(arguments, shape);
    return shape;
}

const Algorithm& Team::algorithm_for(const Shape& shape) const {
    return *choose(shape.call, context_.settings().algorithms).algorithm;
}

Prepared Team::prepare(Engine::Guard& guard, const Shape& shape, const Algorithm& algorithm,
                       Form form, const std::shared_ptr<Stream>& stream) {
    Prepared prepared{
        .plan = nullptr,
        .calls = &context_.statistics().calls(shape.call.collective, form, algorithm.name),
        .algorithm = &algorithm};
    if (profile_ != nullptr)
        prepared.site =
            std::make_shared<CallSite>(profile_->site_for(shape.call, form, algorithm.name, false));
    if (!stream || algorithm.build == nullptr) return prepared;
    context_.finish_joining(guard);
    prepared.plan = guard.bind(build_chain(shape.call, algorithm), shape.traits, stream);
    if (profile_ != nullptr && context_.profiler()->traces()) Engine::Guard::trace(*prepared.plan);
    prepared.bytes_sent = bytes_sent_by(prepared.plan->chain);
    return prepared;
}

Team::CachedStream& Team::open_stream(Engine::Guard& guard, std::uint32_t number, Form form) {
    CachedStream& cached = number == blocking_stream ? blocking_ : others_[number];
    if (cached.stream) return cached;
    std::shared_ptr<Stream> stream = guard.open_stream(mix(key_, number), *this, form);
    if (number >= first_nonblocking_stream && number < first_side_stream &&
        may_offload(context_.settings(), static_cast<Collective>(number - first_nonblocking_stream),
                    size(), form))
        guard.nic().adopt(stream);
    cached.stream = std::move(stream);
    return cached;
}

template <class Work>
Outcome Team::attempt(Engine::Guard& guard, Stream& stream, Collective collective,
                      const Work& work) {
    try {
        work();
        return Outcome::success;
    } catch (const Error& error) {
        return context_.engine().refuse(guard, stream, collective, Outcome::bad_arguments,
                                        error.what());
    } catch (const std::bad_alloc&) {
        return context_.engine().refuse(guard, stream, collective, Outcome::out_of_memory,
                                        "is out of memory");
    }
}

const Prepared& Team::plan_for(Engine::Guard& guard, const qpchain_arguments& arguments, Form form,
                               CachedStream& cached, Binding& binding) {
    const Shape& shape = shape_of(arguments, false, binding);
    PlanCache::Entry* entry = cached.plans.find(shape);
    if (entry != nullptr) {
        ++context_.statistics().cache_hits;
    } else {
        const Algorithm& algorithm = algorithm_for(shape);
        if (Prepared* refitted = refit(cached.plans, shape, algorithm)) {
            if (profile_ != nullptr)
                *refitted->site = profile_->site_for(shape.call, form, algorithm.name, false);
            refitted->count_call(context_.statistics());
            return *refitted;
        }
        const bool skipped = shape.may_be_dropped(form);
        Prepared prepared =
            prepare(guard, shape, algorithm, form, skipped ? nullptr : cached.stream);
        if (prepared.plan && cached.stream->observer != nullptr)
            offer_to_nic(prepared, guard.nic(), shape, form, context_.settings(),
                         context_.statistics(), profile_, true);
        entry = &cached.plans.add(shape, std::move(prepared));
    }
    entry->prepared.count_call(context_.statistics());
    // Where there are devices, equal arguments can bring another kind of memory.
    if (entry->prepared.plan && binding.is_plain() && !context_.library().has_devices()) {
        entry->remember(arguments, binding.clearance());
    }
    return entry->prepared;
}

Outcome Team::run_profiled(const qpchain_arguments& arguments) {
    const Ticks began = ticks_now();
    CallSite site;
    Outcome outcome = Outcome::success;
    // Only calls that count in the stream, refused ones too, are the same on all ranks.
    bool is_sampled = true;
    {
        Engine::Guard guard(context_.engine());
        if (const Prepared* cached = blocking_.plans.find(arguments)) [[likely]] {
            count_hit(*cached);
            site = *cached->site;
            outcome = context_.engine().run(guard, *cached->plan, plain_operands(arguments));
        } else {
            const std::uint64_t calls_before = blocking_.stream ? blocking_.stream->calls : 0;
            outcome = bind_and_run(guard, arguments, &site);
            is_sampled = blocking_.stream && blocking_.stream->calls != calls_before;
            if (site.totals == nullptr) site.totals = &profile_->refused;
        }
    }
    Profiler& profiler = *context_.profiler();
    if (outcome == Outcome::passed_down) {
        profiler.begin_passed_call(*profile_, site, began);
        return outcome;
    }
    if (profile_->is_passing) return outcome;
    profiler.end_blocking(*profile_, site, began, is_sampled);
    if (profile_->samples.size() == TeamProfile::batch &&
        (outcome == Outcome::success || !errors_are_fatal())) [[unlikely]]
        profiler.examine(*profile_);
    return outcome;
}

Outcome Team::bind_and_run(Engine::Guard& guard, const qpchain_arguments& arguments,
                           CallSite* site) {
    CachedStream& cached = open_stream(guard, blocking_stream_of(arguments), Form::blocking);
    if (const Prepared* known = &cached == &blocking_ ? nullptr : cached.plans.find(arguments)) {
        count_hit(*known);
        if (site != nullptr) *site = *known->site;
        return context_.engine().run(guard, *known->plan, plain_operands(arguments));
    }
    Binding& binding = call_setup().binding;
    const Clearing clearing(binding);
    Prepared prepared;
    const std::shared_ptr<Plan>& plan = prepared.plan;
    Operands operands;
    Outcome outcome =
        attempt(guard, *cached.stream, static_cast<Collective>(arguments.collective), [&] {
            prepared = plan_for(guard, arguments, Form::blocking, cached, binding);
            // Packing can take long, and other threads need not wait for it.
            if (plan) operands = guard.without_lock([&] { return binding.before_call({}); });
        });
    if (outcome != Outcome::success) return outcome;
    if (site != nullptr) *site = *prepared.site;
    if (!plan) return prepared.outcome_without_plan();
    outcome = context_.engine().run(guard, *plan, operands);
    if (outcome != Outcome::success) return outcome;
    return finish(binding, plan->traits.collective, Form::blocking);
}

Outcome Team::finish(Binding& binding, Collective collective, Form form) const noexcept {
    try {
        try {
            binding.after_call();
            return Outcome::success;
        } catch (const Error& error) {
            context_.library().print(
                cat("error in ", name_of(collective, form), " on ", name(), ": ", error.what()));
            return Outcome::bad_arguments;
        }
    } catch (const std::exception&) {
        context_.library().print("error in a collective: out of memory");
        return Outcome::out_of_memory;
    }
}

// Only an application thread can pack, so a buffer is staged wherever the call could otherwise move
// while the application computes: on the progress thread, or by a peer that only receives from this
// rank and reads its memory by cross-memory attach.
Operands Team::operands_to_start(Engine::Guard& guard, const Plan& plan, Binding& binding) {
    Binding::ByRange by_range;
    if (!binding.is_plain()) {
        const Topology& topology = *call_setup().shape.call.topology;
        const auto may_read = [&](const ChainPeer& peer) {
            return peer.waits.empty() &&
                   topology.seat(peer.rank).node == topology.seat(own_rank()).node;
        };
        // A sender with no other task copies half of the message itself.
        const bool may_be_read =
            plan.chain.tasks.size() > 1 &&
            std::any_of(plan.chain.peers.begin(), plan.chain.peers.end(), may_read);
        by_range.receive = !plan.needs_addresses && !context_.engine().has_progress_thread();
        by_range.send = by_range.receive && !may_be_read;
    }
    return guard.without_lock([&] { return binding.before_call(by_range); });
}

Outcome Team::start(const qpchain_arguments& arguments, bool has_side_label, Binding& binding,
                    Completion& completion, CallTimer& timer) {
    const std::uint32_t first_stream =
        has_side_label ? first_side_stream : first_nonblocking_stream;
    {
        Engine::Guard guard(context_.engine());
        CachedStream& cached =
            open_stream(guard, first_stream + static_cast<std::uint32_t>(arguments.collective),
                        Form::nonblocking);
        if (const Prepared* known = cached.plans.find(arguments)) {
            count_hit(*known);
            begin_timing(timer, *known);
            context_.engine().start(guard, *known->plan, plain_operands(arguments), completion);
            return Outcome::success;
        }
        Prepared prepared;
        const std::shared_ptr<Plan>& plan = prepared.plan;
        Operands operands;
        const Outcome outcome =
            attempt(guard, *cached.stream, static_cast<Collective>(arguments.collective), [&] {
                prepared = plan_for(guard, arguments, Form::nonblocking, cached, binding);
                binding.retain_objects();
                if (plan) operands = operands_to_start(guard, *plan, binding);
            });
        if (outcome != Outcome::success) return outcome;
        if (prepared.outcome_without_plan() == Outcome::passed_down) return Outcome::passed_down;
        begin_timing(timer, prepared);
        if (plan) {
            context_.engine().start(guard, *plan, operands, completion);
            return Outcome::success;
        }
    }
    completion.complete(Outcome::success);
    return Outcome::success;
}

LoneCall Team::prepare_alone(const qpchain_arguments& arguments, std::uint64_t label,
                             bool reproducible, Binding& binding) {
    std::optional<Engine::Guard> guard(std::in_place, context_.engine());
    const Form form = label == 0 ? Form::persistent : Form::nonblocking;
    LoneCall call;
    call.collective = static_cast<Collective>(arguments.collective);
    const Shape& shape = call_setup().shape;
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
        call.stream = guard->open_stream(key, *this, form);
    }
    try {
        if (call.contradiction.empty())
            call.prepared = prepare(*guard, shape, algorithm_for(shape), form, call.stream);
        if (call.prepared.outcome_without_plan() == Outcome::passed_down)
            call.prepared.count_call(context_.statistics());
        if (call.stream && call.prepared.outcome_without_plan() != Outcome::passed_down &&
            form == Form::persistent &&
            may_offload(context_.settings(), call.collective, size(), form))
            agree_on_executor(*guard, call, binding);
    } catch (...) {
        guard.reset();
        close(call);
        throw;
    }
    return call;
}

// A rank whose arguments contradict each other does not wait, since the others may have dropped the
// call.
void Team::agree_on_executor(Engine::Guard& guard, LoneCall& call, const Binding& binding) {
    guard.nic().adopt(call.stream);
    Agreement::Proposal proposal{.collective = call.collective, .objection = call.contradiction};
    if (call.contradiction.empty()) {
        const std::optional<Operands> buffers = binding.packed_operands();
        offer_to_nic(call.prepared, guard.nic(), call_setup().shape, Form::persistent,
                     context_.settings(), context_.statistics(), profile_, buffers.has_value());
        proposal.plan = std::static_pointer_cast<NicPlan>(call.prepared.plan);
        proposal.buffers = buffers.value_or(Operands());
    }
    context_.engine().agree(guard, *call.stream, std::move(proposal), call.contradiction.empty());
}

Outcome Team::start(const LoneCall& call, Binding& binding, Completion& completion,
                    CallTimer& timer) {
    begin_timing(timer, call.prepared);
    if (!call.stream) {
        {
            const Engine::Guard guard(context_.engine());
            call.prepared.count_call(context_.statistics());
        }
        completion.complete(Outcome::success);
        return Outcome::success;
    }
    Engine::Guard guard(context_.engine());
    Operands operands;
    const Outcome outcome = attempt(guard, *call.stream, call.collective, [&] {
        if (!call.contradiction.empty()) throw Error(call.contradiction);
        operands = operands_to_start(guard, *call.prepared.plan, binding);
    });
    if (outcome != Outcome::success) return outcome;
    call.prepared.count_call(context_.statistics());
    context_.engine().start(guard, *call.prepared.plan, operands, completion);
    return Outcome::success;
}

void Team::close(LoneCall& call) {
    {
        const Engine::Guard guard(context_.engine());
        if (call.stream) guard.close_stream(*call.stream);
        // Under the guard, because a persistent plan holds registered memory.
        call = {};
    }
    context_.engine().send_notices();
}

}  // namespace qpchain
