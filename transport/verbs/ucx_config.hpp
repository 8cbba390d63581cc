// UCX's configuration, read without loading UCX. Sites describe their fabric in it, because their
// MPI library runs on UCX.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

namespace qpchain::verbs {

struct UcxVariable {
    std::string value;
    std::string origin;  // "UCX_IB_SL=3", then the file if it came from one
};

class UcxConfig {
public:
    // Reads the ucx.conf files.
    UcxConfig();

    // The environment overrides the files.
    std::optional<UcxVariable> value_of(const std::string& name) const;
    // The first of `names` that is set.
    std::optional<UcxVariable> find(const std::vector<std::string>& names) const;

private:
    void read_file(const std::string& folder);

    std::map<std::string, UcxVariable> from_files_;
};

// `list` is a value of UCX_NET_DEVICES: all, mlx5_0:1,mlx5_1, mlx5_[0-3]:1, or ^ and such a list.
bool allows_port(std::string_view list, const std::string& device, unsigned port);

}  // namespace qpchain::verbs
