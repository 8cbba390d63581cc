// The one way to write a unit test. libcase_runner.la has main(), which hands the cases to CMocka.
//
// A case fails by throwing an Error, since CMocka's own assertions would skip destructors.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <type_traits>

#include "support/error.hpp"
#include "support/text.hpp"

namespace qpchain::unit {

bool add_case(const char* name, void (*run)());

#define TEST_CASE(name)                                                                   \
    void name();                                                                          \
    [[maybe_unused]] const bool name##_is_added = ::qpchain::unit::add_case(#name, name); \
    void name()

// A program may define one fixture. It is given each case to run, and may fail it.
struct Fixture {
    explicit Fixture(void (*around)(void (*run)()));
};

// What follows the condition is added to the message of a failure.
#define EXPECT(condition, ...)                                                       \
    do {                                                                             \
        if (!(condition))                                                            \
            ::qpchain::unit::fail_at(__FILE__, __LINE__, "not so: " #condition,      \
                                     ::qpchain::cat("" __VA_OPT__(, ) __VA_ARGS__)); \
    } while (false)

#define EXPECT_EQUAL(actual, ...) \
    ::qpchain::unit::expect_equal((actual), (__VA_ARGS__), __FILE__, __LINE__, #actual)

[[noreturn]] void fail_at(const char* file, int line, std::string_view what,
                          std::string_view detail = {});

template <class Actual, class Expected>
void expect_equal(const Actual& actual, const Expected& expected, const char* file, int line,
                  const char* text) {
    if constexpr (std::is_convertible_v<Actual, std::string_view>) {
        if (std::string_view(actual) != expected)
            fail_at(file, line, cat(text, " is \"", actual, "\", not \"", expected, '"'));
    } else {
        using Number = std::common_type_t<decltype(+actual), decltype(+expected)>;
        if (static_cast<Number>(actual) != static_cast<Number>(expected))
            fail_at(file, line, cat(text, " is ", +actual, ", not ", +expected));
    }
}

// Both ends are allowed.
void expect_between(std::uint64_t value, std::uint64_t least, std::uint64_t most);
void expect_text(std::string_view text, std::string_view part);
// The message of the Error that `action` must throw.
std::string refusal_of(const std::function<void()>& action);
// Puts `context` before the message of a failure.
void within(const std::string& context, const std::function<void()>& action);

// QPCHAIN_CHECK_DEPTH, by which random tests multiply their work.
std::uint64_t check_depth();
// Runs `body` with `count` seeds, times QPCHAIN_CHECK_DEPTH; or only with QPCHAIN_SEED, which a
// failure names. Under a sanitizer it takes a fraction of them.
void for_seeds(std::uint64_t count, const std::function<void(std::uint64_t)>& body);

}  // namespace qpchain::unit
