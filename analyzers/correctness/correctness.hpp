// Training that is wrong and still runs, from the ranks' fingerprints. docs/reference/correctness.md has
// the rules.
#pragma once

#include "analyzers/correctness/divergence.hpp"
#include "analyzers/correctness/idle_training.hpp"
#include "analyzers/correctness/repeated_data.hpp"
#include "analyzers/correctness/resumes.hpp"

namespace ampscope {

struct Correctness {
  ReplicaCheck replicas;
  DataCheck data;
  TrainingCheck training;
  Resumes resumes;
};

Correctness check_correctness(const Run& run, const Layout& layout, const Learning& learning);

}  // namespace ampscope
