// One reader for each outside format. docs/inputs.md says what each takes from its files.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "tracer/import/byte_stream.hpp"
#include "tracer/import/formats.hpp"
#include "tracer/records/process_writer.hpp"

namespace ampscope::import {

void read_kineto(const Input& input, const ReadContext& context);

/// One source for each process. Their source is the .nsys-rep when the path is that of its temporary export.
std::vector<Source> open_nsys(const Input& input);

void read_nvprof(const Input& input, const ReadContext& context);

bool is_training_log_line(std::string_view line);
void read_training_log(const Input& input, const ReadContext& context);

bool is_nccl_tests_line(std::string_view line);
void read_nccl_tests(const Input& input, const ReadContext& context);

/// Takes the rank from a name such as "rank-3.json" or "worker3_step5.json", or else from the folder's.
void take_rank_from_path(const std::string& path, ProcessWriter& writer);

/// Notes that a gzip file stopped early.
void note_if_cut_off(const ByteStream& stream, ProcessWriter& writer);

/// From CUPTI's numbers, which nsys and nvprof keep.
CopyKind copy_kind_of(std::int64_t cupti_kind);

}  // namespace ampscope::import
