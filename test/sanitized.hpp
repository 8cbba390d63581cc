#pragma once

namespace qpchain {

// A sanitizer slows the tests about sevenfold, and finds at small sizes what it would at large.
#ifdef QPCHAIN_SANITIZED
inline constexpr bool is_sanitized = true;
#else
inline constexpr bool is_sanitized = false;
#endif

}  // namespace qpchain
