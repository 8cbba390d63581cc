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

#define ASSERT_CONTAINS(text, part)                                            \
    do {                                                                       \
        const std::string whole_text(text);                                    \
        const std::string wanted_part(part);                                   \
        if (whole_text.find(wanted_part) == std::string::npos)                 \
            FAIL_TEST("\"" + whole_text + "\" lacks \"" + wanted_part + "\""); \
    } while (false)
