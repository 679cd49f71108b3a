#pragma once

#include "analyzers/diagnosis/report.hpp"
#include "reports/page.hpp"

namespace ampscope::reports {

enum class Length { one_screen, full };

Page report_page(const Report& report, Length length);

}  // namespace ampscope::reports
