#include "engine/host/protocols/board.hpp"

#include "support/error.hpp"

namespace qpchain {
namespace {

using PostState = CallState::PostState;
constexpr std::uint32_t no_flag = NodeBoard::none;

// From here on, one copy by the kernel beats two through the pool.
constexpr std::uint64_t shortest_offer = 64 * KiB;
// Long enough to hide the system call, short enough to let other tasks have a turn.
constexpr std::uint64_t attach_bytes = 1 * MiB;
// Finding out whose posts are in the way takes about as long as this many tries.
constexpr std::uint32_t tries_per_look = 16;

bool is_in_window(const CallState& call) {
    return call.sequence - call.plan->stream->oldest() < NodeBoard::calls_at_once;
}

}  // namespace

BoardPost::BoardPost(const TaskContext& context)
    : context_(context),
      board_(*context.state().board),
      index_(context.plan().post_of(context.id())),
      tasks_(context.plan().posts[index_]) {}

BoardPost::~BoardPost() {
    if (kept_ != no_flag) board_.writer.release(kept_);
}

bool BoardPost::gives_way() const {
    return context_.call().posts[index_] == PostState::by_queue_pairs;
}

shm::Post BoardPost::describe() const {
    const HostPlan& plan = context_.plan();
    const CallState& call = context_.call();
    // A bundle's readers know only its capacity.
    const Task& task = plan.chain.tasks[tasks_.first];
    return {plan.address_of(task).in_call(call.number),
            plan.readers_of(index_),
            plan.summary_of(task, call.sequence),
            {plan.stream->key, call.serial, tasks_.first, call.blocked_thread},
            call.next_post == index_ && call.sequence == plan.stream->oldest()};
}

// Many readers do better with one copy in the cache, unless the writer may be computing.
bool BoardPost::may_offer() const {
    const Task& task = context_.task();
    const HostPlan& plan = context_.plan();
    return task.bytes >= shortest_offer && plan.traits.operation == Operation::none &&
           (tasks_.count == 1 || plan.stream->form != Form::blocking) &&
           context_.frontier() == task.bytes && context_.buffers().has_address(task.source) &&
           board_.all_attach(plan.readers_of(index_));
}

bool BoardPost::advance() {
    if (has_offered_) return finish_offer();
    if (!is_in_window(context_.call())) return false;
    const shm::Post post = describe();
    if (fragments_ == 0 && !board_.reaches(post.readers)) {
        note_made(PostState::by_queue_pairs);
        return true;
    }
    const Task& task = context_.task();
    if (task.bytes <= shm::board_slot_bytes) return post_whole(post);
    if (fragments_ > 0 || !may_offer()) return post_fragment(post);
    kept_ = board_.writer.offer(post, {context_.buffers().address(task.source), task.bytes});
    if (kept_ == no_flag) return wait_for_room(post, true, false);
    has_offered_ = true;
    note_made(PostState::made);
    return true;
}

bool BoardPost::post_whole(const shm::Post& post) {
    const Task& task = context_.task();
    if (context_.frontier() < task.bytes) return false;
    const auto claim = board_.writer.claim(post, task.bytes, task.is_bundle);
    if (claim.flag == no_flag)
        return wait_for_room(post, true, task.is_bundle || task.bytes > shm::Flag::capacity);
    if (task.bytes != 0) context_.buffers().read(task.source, 0, {claim.payload, task.bytes});
    board_.writer.publish(post, claim, post.address.tag, task.bytes, false);
    set_done(task.bytes);
    return true;
}

// The post keeps its latest slot, so once begun it never depends on another.
bool BoardPost::post_fragment(const shm::Post& post) {
    const Task& task = context_.task();
    const std::uint64_t done = context_.done();
    const std::uint64_t bytes =
        std::min(context_.plan().piece_within(shm::board_slot_bytes), task.bytes - done);
    if (context_.frontier() < done + bytes) return false;
    const auto claim = board_.writer.claim_slot(post, kept_);
    if (claim.flag == no_flag) return wait_for_room(post, false, fragments_ == 0);
    context_.buffers().read(task.source, done, {claim.payload, bytes});
    const bool has_more = done + bytes < task.bytes;
    board_.writer.publish(post, claim, post.address.tag_of_fragment(fragments_++), task.bytes,
                          has_more);
    if (kept_ != no_flag && kept_ != claim.flag) board_.writer.release(kept_);
    kept_ = has_more ? claim.flag : no_flag;
    set_done(done + bytes);
    return true;
}

// Only the first unmade post of a call keeps trying. A later one is woken when it is the first.
bool BoardPost::wait_for_room(const shm::Post& post, bool needs_flag, bool needs_pool) {
    context_.state().count_stall(context_.call().serial);
    if (post.is_next && ++tries_ % tries_per_look == 0 && (needs_flag || needs_pool) &&
        !board_.writer.may_wait(post, needs_flag, needs_pool)) {
        note_made(PostState::by_queue_pairs);
        return true;
    }
    if (context_.call().next_post == index_) wait_in(board_.waiters);
    return false;
}

bool BoardPost::poll() {
    if (has_offered_ && !board_.writer.has_been_read(kept_)) return false;
    context_.wake();
    return true;
}

bool BoardPost::finish_offer() {
    if (!board_.writer.has_been_read(kept_)) {
        wait_in(board_.waiters);
        return false;
    }
    CallState& call = context_.call();
    for (TaskId id = tasks_.first; id < tasks_.first + tasks_.count; ++id) {
        if (!board_.writer.has_refused(call.plan->board_indexes[call.tasks[id].peer], kept_)) {
            call.graph.finish(id);
        } else if (!gives_way()) {
            note_made(PostState::by_queue_pairs);
        }
    }
    return true;
}

void BoardPost::set_done(std::uint64_t bytes) const {
    TaskGraph& graph = context_.call().graph;
    const bool is_all = bytes == context_.task().bytes;
    for (TaskId id = tasks_.first; id < tasks_.first + tasks_.count; ++id)
        is_all ? graph.finish(id) : graph.set_done(id, bytes);
    context_.state().counters.copied_bytes += is_all ? bytes : 0;
    if (is_all) note_made(PostState::made);
}

void BoardPost::note_made(PostState state) const {
    CallState& call = context_.call();
    call.posts[index_] = state;
    for (TaskId i = 0; state == PostState::by_queue_pairs && i < tasks_.count; ++i)
        call.graph.wake(tasks_.first + i);
    while (call.next_post < call.posts.size() && call.posts[call.next_post] != PostState::unmade)
        ++call.next_post;
    if (call.next_post < call.posts.size()) call.graph.wake(call.plan->posts[call.next_post].first);
}

// The buffer stays until no reader can still copy from it.
bool BoardPost::abort() {
    if (!has_offered_ || board_.writer.has_been_read(kept_)) return true;
    const CallState& call = context_.call();
    for (TaskId id = tasks_.first; id < tasks_.first + tasks_.count; ++id) {
        const std::uint32_t peer = call.tasks[id].peer;
        const std::uint32_t reader = call.plan->board_indexes[peer];
        if (!board_.writer.has_read(reader, kept_) && board_.reaches(reader) &&
            !call.peers[peer].writes_at_abort)
            return false;
    }
    return true;
}

BoardRead::BoardRead(const TaskContext& context)
    : context_(context),
      board_(*context.state().board),
      writer_(context.plan().board_indexes[context.task().peer]),
      address_(context.plan().address_of(context.task()).in_call(context.call().number)) {}

std::uint32_t BoardRead::find() const {
    if (!board_.reaches(writer_)) return no_flag;
    const std::uint32_t flag = fragments_ == 0 ? board_.find(writer_, address_) : no_flag;
    if (flag != no_flag || context_.task().bytes <= shm::board_slot_bytes) return flag;
    return board_.find_fragment(writer_, address_.tag_of_fragment(fragments_));
}

bool BoardRead::poll() {
    if (find() == no_flag) return false;
    context_.wake();
    return true;
}

void BoardRead::open(std::uint32_t flag) {
    Task& task = context_.call().tasks[context_.id()];
    flag_ = flag;
    if (fragments_++ == 0) ++board_.reads;
    if (task.bytes <= shm::Flag::capacity && !task.is_bundle) {
        chunk_ = {board_.flag(writer_, flag).contents.data(), task.bytes};
    } else {
        const shm::Flag::Pointer pointer = board_.pointer_in(writer_, flag);
        if (task.is_bundle) task.bytes = std::min(task.bytes, pointer.bytes);
        if (pointer.is_address != 0) {
            source_ = pointer.at;
            return;
        }
        const std::uint64_t most = flag < shm::first_slot_flag
                                       ? task.bytes
                                       : context_.plan().piece_within(shm::board_slot_bytes);
        chunk_ = {board_.pool(writer_) + pointer.at, std::min(most, task.bytes - shown_)};
    }
    shown_ += chunk_.bytes;
}

// False if the kernel refuses the first part, which then comes by queue pairs.
bool BoardRead::read_by_attach() {
    const Task& task = context_.task();
    const bool is_in_target = sink_.accepts_in_target(false) && context_.frontier() == task.bytes;
    const std::uint64_t bytes =
        std::min(is_in_target ? attach_bytes : shortest_offer, task.bytes - shown_);
    if (!is_in_target && !copy_) copy_ = context_.state().memory.make_bytes(shortest_offer);
    chunk_ = {is_in_target ? context_.buffers().address(task.target, shown_) : copy_.get(), bytes,
              is_in_target};
    const bool copied = board_.read_writer(writer_, {chunk_.data, bytes}, *source_ + shown_);
    if (!copied && shown_ > 0) throw Error("cross-memory attach has failed within a message");
    board_.set_refused(writer_, flag_, !copied);
    shown_ += copied ? bytes : 0;
    return copied;
}

bool BoardRead::advance() {
    const Task& task = context_.task();
    bool worked = false;
    if (flag_ == no_flag && (fragments_ == 0 || shown_ < task.bytes)) {
        if (!is_in_window(context_.call())) return false;
        const std::uint32_t flag = find();
        if (flag == no_flag) wait_in(board_.waiters);
        if (flag != no_flag) open(flag);
    }
    if (flag_ != no_flag) {
        if (source_ && chunk_.used == chunk_.bytes && !read_by_attach()) {
            board_.acknowledge(writer_, std::exchange(flag_, no_flag));
            return true;
        }
        worked = task.bytes == 0 || sink_.take(chunk_);
        if (chunk_.used == chunk_.bytes && (!source_ || shown_ == task.bytes))
            board_.acknowledge(writer_, std::exchange(flag_, no_flag));
    }
    if (sink_.advance()) worked = true;
    if (fragments_ > 0 && context_.done() == task.bytes) context_.finish();
    return worked;
}

}  // namespace qpchain
