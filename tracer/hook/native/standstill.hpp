#pragma once

namespace ampscope::shim {

/// Takes the text of each range that begins.
void note_progress(const char* text);

}  // namespace ampscope::shim
