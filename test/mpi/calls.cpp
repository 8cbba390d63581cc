#include "test/mpi/calls.hpp"

#include <atomic>

#include "support/text.hpp"

namespace qpchain::mpi_test {
namespace {

std::array<std::array<std::atomic<long>, form_count>, collective_count> call_counts;

}  // namespace

void count_call(Collective collective, Form form) {
    ++call_counts[static_cast<std::size_t>(collective)][static_cast<std::size_t>(form)];
}

std::string calls_made() {
    std::string text;
    for (std::size_t index = 0; index < collective_count; ++index) {
        for (const Form form : {Form::blocking, Form::nonblocking, Form::persistent}) {
            const long calls = call_counts[index][static_cast<std::size_t>(form)];
            if (calls == 0) continue;
            text += cat(' ', name_of(static_cast<Collective>(index), form), '=', calls);
        }
    }
    return text;
}

}  // namespace qpchain::mpi_test
