#pragma once

#include "analyzers/endings/logged_attempts.hpp"

namespace ampscope {

/// How an attempt ended, by its logs. A hang has no cause yet, since that needs the ranks' waits.
JobEnd first_cause(const LoggedAttempt& attempt);

}  // namespace ampscope
