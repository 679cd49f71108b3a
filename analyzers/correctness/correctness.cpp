#include "analyzers/correctness/correctness.hpp"

namespace ampscope {

Correctness check_correctness(const Run& run, const Layout& layout, const Learning& learning) {
  return {compare_replicas(run, layout), check_data(run, layout), check_training(run),
          follow_resumes(run, learning)};
}

}  // namespace ampscope
