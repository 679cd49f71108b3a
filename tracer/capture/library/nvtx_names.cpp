#include "tracer/capture/library/nvtx_names.hpp"

#include <bit>
#include <map>
#include <set>

#include "tracer/capture/library/recorder.hpp"
#include "tracer/records/nccl_nvtx.hpp"

namespace ampscope::capture {
namespace {

struct Names {
  std::map<std::string, std::uint16_t, std::less<>> domains{
      {"", spool::kDefaultDomain},
      {std::string(kAnnotationDomain), spool::kAnnotationDomainId},
      {std::string(kNcclDomain), spool::kNcclDomainId}};
  std::set<std::string, std::less<>> strings;
  std::set<std::pair<std::uint16_t, std::uint64_t>> schemas;
};

/// Under Recorder::lock_definitions, and never destroyed.
Names* const known = new Names;

}  // namespace

std::uint16_t register_domain(std::string_view name) {
  const auto lock = Recorder::lock_definitions();
  if (const auto found = known->domains.find(name); found != known->domains.end()) return found->second;
  // The domains past the limit share the last id.
  if (known->domains.size() == kMaxDomains) return kMaxDomains - 1;
  const auto id = static_cast<std::uint16_t>(known->domains.size());
  known->domains.emplace(name, id);
  Recorder::define(spool::Kind::domain, id, id == kMaxDomains - 1 ? "(other domains)" : std::string(name));
  return id;
}

const std::string* register_string(std::string_view text) {
  const auto lock = Recorder::lock_definitions();
  return &*known->strings.emplace(text).first;
}

std::uint64_t register_schema(std::uint16_t domain, const nvtxPayloadSchemaAttr_t& attributes) {
  constexpr std::size_t kMaxEntries = 256;
  const auto has = [&](std::uint64_t field) { return (attributes.fieldMask & field) != 0; };
  const auto lock = Recorder::lock_definitions();
  const std::uint64_t id = has(NVTX_PAYLOAD_SCHEMA_ATTR_FIELD_SCHEMA_ID) && attributes.schemaId != 0
                               ? attributes.schemaId
                               : NVTX_PAYLOAD_SCHEMA_ID_DYNAMIC_START + known->schemas.size();
  if (!known->schemas.emplace(domain, id).second) return id;
  if (!has(NVTX_PAYLOAD_SCHEMA_ATTR_FIELD_ENTRIES) || attributes.entries == nullptr) return id;

  // Without a count, an entry of no type ends the list.
  const bool counted = has(NVTX_PAYLOAD_SCHEMA_ATTR_FIELD_NUM_ENTRIES) && attributes.numEntries != 0;
  for (std::size_t index = 0; index < kMaxEntries && (!counted || index < attributes.numEntries); ++index) {
    const nvtxPayloadSchemaEntry_t& entry = attributes.entries[index];
    if (entry.type == NVTX_PAYLOAD_ENTRY_TYPE_INVALID) break;
    const spool::SchemaEntry fixed{id, index, entry.type, entry.offset, entry.flags};
    Recorder::define(spool::Kind::schema, domain,
                     std::string(reinterpret_cast<const char*>(&fixed), sizeof fixed) +
                         (entry.name != nullptr ? entry.name : ""));
  }
  return id;
}

std::string to_utf8(const wchar_t* text) {
  std::string bytes;
  for (; text != nullptr && *text != 0; ++text) {
    auto code = std::bit_cast<std::uint32_t>(*text);
    if (code > 0x10ffff || (code >= 0xd800 && code < 0xe000)) code = 0xfffd;
    const int extra = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
    constexpr std::uint32_t kLead[] = {0, 0xc0, 0xe0, 0xf0};
    bytes += static_cast<char>(kLead[extra] | code >> 6 * extra);
    for (int part = extra - 1; part >= 0; --part)
      bytes += static_cast<char>(0x80 | (code >> 6 * part & 0x3f));
  }
  return bytes;
}

}  // namespace ampscope::capture
