// One reader for each outside format. docs/reference/inputs.md says what each takes from its files.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "tracer/import/formats.hpp"
#include "tracer/import/io/byte_stream.hpp"
#include "tracer/records/process_writer.hpp"

namespace ampscope::import {

/// The traces that one process wrote in the cycles of a profiler's schedule, in order. Most have one.
void read_kineto(std::span<const Input> cycles, const ReadContext& context);

/// One source for each process. Their source is the .nsys-rep when the path is that of its temporary export.
std::vector<Source> open_nsys(const Input& input);

void read_nvprof(const Input& input, const ReadContext& context);

bool is_flight_recorder_dump(const Probe& file);
void read_flight_recorder_dump(const Input& input, const ReadContext& context);

/// What torch.cuda.memory._dump_snapshot() writes.
bool is_memory_snapshot(const Probe& file);
void read_memory_snapshot(const Input& input, const ReadContext& context);

/// The most that a text shows of a job. Events alone may as well be those of a benchmark that failed.
enum class Evidence { none, events, training };
Evidence evidence_of_a_job(const std::string& path);
/// One process for the log, and one for each rank whose watchdog speaks in it.
void read_training_log(const Input& input, const ReadContext& context);

bool is_tensorboard_events(const Probe& file);
void read_tensorboard_events(const Input& input, const ReadContext& context);

/// The Hugging Face Trainer's trainer_state.json.
bool is_trainer_state(const Probe& file);
void read_trainer_state(const Input& input, const ReadContext& context);

bool has_nccl_tests_lines(const std::string& path);
void read_nccl_tests(const Input& input, const ReadContext& context);

/// What nccl-tests writes with -J, and rccl-tests with -Z json.
bool is_nccl_tests_json(const Probe& file);
void read_nccl_tests_json(const Input& input, const ReadContext& context);

/// Takes the rank that rank_in_path() finds. Give it the source's name, since the path may be a temporary
/// one.
void take_rank_from_path(const std::string& path, ProcessWriter& writer);

/// Notes that a file stopped early.
void note_if_cut_off(const ByteStream& stream, ProcessWriter& writer);

/// From CUPTI's numbers, which nsys and nvprof keep.
CopyKind copy_kind_of(std::int64_t cupti_kind);

}  // namespace ampscope::import
