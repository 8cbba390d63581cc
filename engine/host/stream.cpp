#include "engine/host/stream.hpp"

namespace qpchain {

std::shared_ptr<Stream> StreamTable::open(std::uint64_t key, const Members& members, Form form) {
    Stream& stream = find_or_add(key);
    stream.members = &members;
    stream.form = form;
    return by_key_.at(key);
}

void StreamTable::close(Stream& stream) {
    if (stream.alias != StreamAlias::none) {
        by_alias_[stream.alias] = nullptr;
        // A failed call's signals may still be on their way, and must not reach another stream.
        if (!stream.last_failed) free_aliases_.push_back(stream.alias);
    }
    closed_[closings_++ % closed_.size()] = stream.key;
    stream.unexpected.clear();
    stream.members = nullptr;
    by_key_.erase(stream.key);
}

Stream* StreamTable::find(std::uint64_t key) const {
    const auto found = by_key_.find(key);
    return found == by_key_.end() ? nullptr : found->second.get();
}

Stream& StreamTable::find_or_add(std::uint64_t key) {
    if (Stream* stream = find(key)) return *stream;
    return *by_key_.emplace(key, std::make_shared<Stream>(key, memory_)).first->second;
}

bool StreamTable::give_alias(Stream& stream) {
    if (stream.alias != StreamAlias::none) return true;
    if (free_aliases_.empty()) {
        if (by_alias_.size() == StreamAlias::none) return false;
        by_alias_.push_back(nullptr);
        free_aliases_.reserve(by_alias_.capacity());
        free_aliases_.push_back(static_cast<std::uint32_t>(by_alias_.size() - 1));
    }
    stream.alias = free_aliases_.back();
    free_aliases_.pop_back();
    by_alias_[stream.alias] = &stream;
    return true;
}

}  // namespace qpchain
