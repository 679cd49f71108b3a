#include "analyzers/model/job_settings.hpp"

#include "tracer/records/text.hpp"

namespace ampscope {
namespace {

template <typename Number>
std::optional<Number> positive(std::string_view text) {
  const std::optional<Number> number = parse_number<Number>(text);
  return number > Number{0} ? number : std::nullopt;
}

/// "pipeline:2,data:4"
std::map<GroupRole, int> parse_layout(std::string_view text) {
  std::map<GroupRole, int> layout;
  while (!text.empty()) {
    std::string_view dimension = take_until(text, ',');
    const auto role = from_name<GroupRole>(take_until(dimension, ':'));
    const auto size = positive<int>(dimension);
    if (!role || !size) return {};
    layout[*role] = *size;
  }
  return layout;
}

}  // namespace

JobSettings parse_job_settings(const SettingTexts& config, bool on_gpu) {
  const auto text = [&config](const char* key) {
    const auto found = config.find(key);
    return found == config.end() ? std::string_view() : std::string_view(found->second);
  };
  const auto flag = [&text](const char* key) {
    return text(key).empty() ? std::nullopt : std::optional(text(key) != "0");
  };
  return {.framework = from_name<Framework>(text("framework"))
                           .value_or(config.contains("opt_level") ? Framework::trainer : Framework::unknown),
          .on_gpu = on_gpu,
          .dtype = from_name<FloatType>(text("dtype")),
          .locates_overflows = config.contains("locate_overflow"),
          .marks_pauses = config.contains("marks_pauses") && config.at("marks_pauses") != "0",
          .uses_lbfgs = text("optimizer") == "lbfgs",
          .tests_links = text("mode") == "link_test",
          .micro_batches = positive<int>(text("accumulate")),
          .samples_per_step = positive<double>(text("samples_per_step")),
          .max_gradient_norm = positive<double>(text("max_grad_norm")),
          .loss_parts = positive<double>(text("loss_parts")).value_or(1),
          .layout = parse_layout(text("layout")),
          .reduction = from_name<Reduction>(text("allreduce")),
          .bucket_size = positive<std::int64_t>(text("bucket_size")),
          .first_bucket_size = positive<std::int64_t>(text("first_bucket_size")),
          .first_bucket_fixed = positive<int>(text("first_bucket_fixed")).has_value(),
          .sharding = from_name<Sharding>(text("sharding")),
          .fsdp_units = positive<int>(text("fsdp_units")),
          .hybrid_shard = flag("hybrid_shard").value_or(false),
          .reshards_after_forward = flag("reshard_after_forward"),
          .overlaps_comm = flag("overlap_comm"),
          .stages = positive<int>(text("stages")),
          .virtual_stages = positive<int>(text("virtual_stages")),
          .chunks = positive<int>(text("chunks")),
          .schedule = from_name<Schedule>(text("schedule"))};
}

}  // namespace ampscope
