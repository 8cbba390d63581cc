#include "transport/verbs/names.hpp"

#include <arpa/inet.h>

#include <charconv>

#include "support/text.hpp"

namespace qpchain::verbs {
namespace {

std::string status_name(ibv_wc_status status) {
    switch (status) {
        case IBV_WC_LOC_LEN_ERR: return "IBV_WC_LOC_LEN_ERR (a message outgrew its buffer)";
        case IBV_WC_LOC_QP_OP_ERR: return "IBV_WC_LOC_QP_OP_ERR";
        case IBV_WC_LOC_PROT_ERR: return "IBV_WC_LOC_PROT_ERR (memory is not registered)";
        case IBV_WC_WR_FLUSH_ERR: return "IBV_WC_WR_FLUSH_ERR (the queue pair is in error)";
        case IBV_WC_BAD_RESP_ERR: return "IBV_WC_BAD_RESP_ERR";
        case IBV_WC_LOC_ACCESS_ERR: return "IBV_WC_LOC_ACCESS_ERR";
        case IBV_WC_REM_INV_REQ_ERR: return "IBV_WC_REM_INV_REQ_ERR (the peer refused a request)";
        case IBV_WC_REM_ACCESS_ERR: return "IBV_WC_REM_ACCESS_ERR (the peer refused access)";
        case IBV_WC_REM_OP_ERR: return "IBV_WC_REM_OP_ERR";
        case IBV_WC_RETRY_EXC_ERR:
            return "IBV_WC_RETRY_EXC_ERR (no answer: the peer or the link is down)";
        case IBV_WC_RNR_RETRY_EXC_ERR:
            return "IBV_WC_RNR_RETRY_EXC_ERR (the peer had no receive posted)";
        case IBV_WC_REM_INV_RD_REQ_ERR: return "IBV_WC_REM_INV_RD_REQ_ERR";
        case IBV_WC_REM_ABORT_ERR: return "IBV_WC_REM_ABORT_ERR";
        case IBV_WC_FATAL_ERR: return "IBV_WC_FATAL_ERR";
        case IBV_WC_RESP_TIMEOUT_ERR: return "IBV_WC_RESP_TIMEOUT_ERR (no answer from the peer)";
        case IBV_WC_GENERAL_ERR: return "IBV_WC_GENERAL_ERR";
        default: return cat("ibv_wc_status ", static_cast<int>(status));
    }
}

}  // namespace

std::string name_of(const ibv_wc& failed) {
    return status_name(failed.status) +
           (failed.vendor_err != 0 ? cat(", vendor code ", failed.vendor_err) : "");
}

std::string name_of(ibv_event_type event) {
    switch (event) {
        case IBV_EVENT_CQ_ERR: return "IBV_EVENT_CQ_ERR";
        case IBV_EVENT_QP_FATAL: return "IBV_EVENT_QP_FATAL";
        case IBV_EVENT_QP_REQ_ERR: return "IBV_EVENT_QP_REQ_ERR (the peer's request was invalid)";
        case IBV_EVENT_QP_ACCESS_ERR: return "IBV_EVENT_QP_ACCESS_ERR (the peer was denied access)";
        case IBV_EVENT_DEVICE_FATAL: return "IBV_EVENT_DEVICE_FATAL (the device failed or is gone)";
        case IBV_EVENT_PORT_ERR: return "IBV_EVENT_PORT_ERR (the link is down)";
        case IBV_EVENT_SRQ_ERR: return "IBV_EVENT_SRQ_ERR";
        default: return cat("ibv_event_type ", static_cast<int>(event));
    }
}

std::string format_gid(const std::uint8_t (&gid)[16]) {
    std::array<char, INET6_ADDRSTRLEN> text{};
    return inet_ntop(AF_INET6, gid, text.data(), text.size());
}

std::string format_pkey(std::uint16_t pkey) {
    std::array<char, 4> digits{};
    const auto end = std::to_chars(digits.begin(), digits.end(), pkey, 16).ptr;
    return "0x" + std::string(digits.begin(), end);
}

std::optional<std::uint16_t> parse_decimal_or_hex(std::string_view text) {
    const std::string digits = lower_case(trim(text));
    const bool hex = digits.starts_with("0x");
    const char* end = digits.data() + digits.size();
    std::uint16_t number = 0;
    const auto result = std::from_chars(digits.data() + (hex ? 2 : 0), end, number, hex ? 16 : 10);
    if (result.ec != std::errc{} || result.ptr != end) return std::nullopt;
    return number;
}

}  // namespace qpchain::verbs
