// CMocka for C++ tests. Include it last: it defines macros such as `fail` and `skip`.
#pragma once

#include <csetjmp>
#include <cstdarg>
#include <cstddef>
#include <cstdint>
#include <string>

extern "C" {
#include <cmocka.h>
}
// Both collide with ordinary member names, and a skipped test would count as a pass.
#undef fail
#undef skip

#define FAIL_TEST(text) _assert_true(0, std::string(text).c_str(), __FILE__, __LINE__)

inline void assert_contains_at(std::string_view text, std::string_view part, const char* file,
                               int line) {
    if (text.find(part) != std::string::npos) return;
    const std::string complaint = '"' + std::string(text) + "\" lacks \"" + std::string(part) + '"';
    _assert_true(0, complaint.c_str(), file, line);
}

#define ASSERT_CONTAINS(text, part) assert_contains_at(text, part, __FILE__, __LINE__)
