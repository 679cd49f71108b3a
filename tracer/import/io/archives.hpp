// Archives and compressed files, through libarchive.
#pragma once

#include <cstdint>
#include <functional>
#include <string>

namespace ampscope::import {

/// Whether it is a tar, zip or 7z archive, or is compressed in a way that ByteStream does not undo.
bool is_packed(const std::string& path);

/// What may still come out of an archive, and of those inside it.
struct Allowance {
  std::uint64_t bytes = 0;
  std::int64_t entries = 0;
};

Allowance allowance_for(const std::string& path);

struct Unpacked {
  bool is_whole = true;
  std::int64_t links = 0;  ///< They are left out.
};

/// Makes `target` the folder that an archive holds, or the file that a compressed file is. Only regular files
/// are written, and none outside it. `announce` gets each path below it before that is made.
/// Of two members with one name, the later gets a "+" before it. Throws InputError if it is corrupt or past
/// the allowance.
Unpacked unpack(const std::string& path, const std::string& target, Allowance& allowance,
                const std::function<void(const std::string&)>& announce);

}  // namespace ampscope::import
