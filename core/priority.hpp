// The one parameter that is a front end's business and not the job's.
#pragma once

#include "support/parameter.hpp"

namespace qpchain {

inline Parameter priority_parameter(int& priority) {
    return {"priority", "75",
            "Priority among coll components; a negative one turns qpchain off (-100 to 100)",
            [&priority](std::string_view text) {
                text = trim(text);
                const bool negative = text.starts_with('-');
                const auto number = parse_number(text.substr(negative ? 1 : 0));
                if (!number || *number > 100) throw Error("use a whole number from -100 to 100");
                priority = static_cast<int>(*number) * (negative ? -1 : 1);
                return cat(priority);
            }};
}

}  // namespace qpchain
