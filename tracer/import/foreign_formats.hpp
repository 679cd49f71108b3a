// Formats that people bring along with their traces, and that ampscope does not read.
#pragma once

#include <string_view>

namespace ampscope::import {

/// The format's name and the way out, by a file's first bytes. Null if it is none of them.
const char* why_known_and_unread(std::string_view head);

}  // namespace ampscope::import
