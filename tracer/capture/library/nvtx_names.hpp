// The handles that NVTX asks a tool to invent. They stay valid in a forked child.
#pragma once

#include <nvtx3/nvToolsExtPayload.h>

#include <cstdint>
#include <string>
#include <string_view>

namespace ampscope::capture {

inline constexpr std::uint16_t kMaxDomains = 4096;

/// A domain's handle is its id. Libraries that use one name share one domain.
std::uint16_t register_domain(std::string_view name);

/// A string's handle is the address of the copy that this returns.
const std::string* register_string(std::string_view text);

std::uint64_t register_schema(std::uint16_t domain, const nvtxPayloadSchemaAttr_t& attributes);

std::string to_utf8(const wchar_t* text);

}  // namespace ampscope::capture
