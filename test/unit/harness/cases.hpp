// Declaring test cases, and what they assert with.
//
// A case fails by throwing an Error, since CMocka's own assertions would skip destructors.
#pragma once

#include <cstdint>
#include <functional>
#include <string>

#include "support/error.hpp"
#include "support/text.hpp"

namespace qpchain::unit {

bool add_case(const char* name, void (*run)());

#define TEST_CASE(name)                                                  \
    void name();                                                         \
    [[maybe_unused]] const bool name##_is_added = add_case(#name, name); \
    void name()

#define EXPECT(condition)                                                                      \
    do {                                                                                       \
        if (!(condition)) throw Error(cat(__FILE__, ':', __LINE__, ": not so: ", #condition)); \
    } while (false)

#define EXPECT_EQUAL(actual, expected) expect_equal((actual), (expected), __LINE__, #actual)

template <class Actual, class Expected>
void expect_equal(const Actual& actual, const Expected& expected, int line, const char* text) {
    if (actual != static_cast<Actual>(expected))
        throw Error(cat("line ", line, ": ", text, " is ", actual, ", not ", expected));
}

void expect_text(std::string_view text, std::string_view part);
// The message of the Error that `action` must throw.
std::string refusal_of(const std::function<void()>& action);
// Puts `context` before the message of a failure.
void within(const std::string& context, const std::function<void()>& action);

// Runs `body` with `count` seeds, times QPCHAIN_CHECK_DEPTH; or only with QPCHAIN_SEED, which a
// failure names. Under a sanitizer it takes a fraction of them.
void for_seeds(std::uint64_t count, const std::function<void(std::uint64_t)>& body);

}  // namespace qpchain::unit
