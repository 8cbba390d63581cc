#pragma once

#include <cstddef>
#include <utility>
#include <vector>

namespace qpchain {

// A queue on a growing ring. Unlike std::deque it costs nothing until used and stops allocating
// once it has reached its working size.
template <class T>
class Fifo {
public:
    bool empty() const { return head_ == tail_; }
    std::size_t size() const { return tail_ - head_; }
    T& operator[](std::size_t index) { return items_[(head_ + index) & mask_]; }
    const T& operator[](std::size_t index) const { return items_[(head_ + index) & mask_]; }
    T& front() { return (*this)[0]; }
    const T& front() const { return (*this)[0]; }
    T& back() { return (*this)[size() - 1]; }

    void push(T item) {
        if (size() == items_.size()) grow();
        items_[tail_++ & mask_] = std::move(item);
    }
    // Makes room, so that pushing up to `count` items in all cannot throw.
    void reserve(std::size_t count) {
        while (items_.size() < count) grow();
    }

    void pop() { items_[head_++ & mask_] = T{}; }
    void clear() {
        while (!empty()) pop();
    }

private:
    void grow() {
        std::vector<T> larger(items_.empty() ? 4 : 2 * items_.size());
        for (std::size_t i = 0; i < size(); ++i) larger[i] = std::move((*this)[i]);
        tail_ = size();
        head_ = 0;
        items_ = std::move(larger);
        mask_ = items_.size() - 1;
    }

    std::vector<T> items_;
    std::size_t head_ = 0;
    std::size_t tail_ = 0;
    std::size_t mask_ = 0;
};

}  // namespace qpchain
