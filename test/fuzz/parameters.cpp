// Any text as the value of any parameter. It is refused with an Error, or accepted in a spelling
// that reads back as itself.
#include <cstdlib>

#include "core/settings.hpp"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
    if (size == 0) return 0;
    qpchain::Settings settings;
    const qpchain::Parameters parameters = declare_parameters(settings);
    const qpchain::Parameter& parameter = parameters[data[0] % parameters.size()];
    std::string spelling;
    try {
        spelling = parameter.parse({reinterpret_cast<const char*>(data + 1), size - 1});
    } catch (const qpchain::Error&) {
        return 0;
    }
    // Free text that came in quotes may need them again.
    if (spelling.find_first_of("\"'#/\r") != std::string::npos) return 0;
    if (parameter.parse(spelling) != spelling) std::abort();
    return 0;
}
