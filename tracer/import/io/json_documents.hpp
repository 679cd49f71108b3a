// Small JSON files, whose writer may have died before their end.
#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "tracer/import/io/byte_stream.hpp"

namespace ampscope::import {

/// Whether this is the first character but for white space.
bool begins_with(std::string_view text, char first);

/// The whole text. Throws InputError past 256 MiB.
std::string read_document(ByteStream& stream);

/// The text of the first object or array that has this key, or nothing if there is none or it is cut off.
std::string_view member_of(std::string_view text, std::string_view key);

/// The first number or plain string that has this key, without quotes. Empty if there is none.
std::string_view scalar_of(std::string_view text, std::string_view key);

/// Calls `take` with each whole object of the first array that has this key. With no key they are those of
/// the array that is the text, or of its lines. Returns whether none is cut off or garbled.
bool for_each_element(std::string_view text, std::string_view key,
                      const std::function<void(std::string_view)>& take);

}  // namespace ampscope::import
