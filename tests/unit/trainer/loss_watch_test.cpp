#include "instrumented_trainer/training/loss_watch.hpp"

#include <gmock/gmock.h>

#include <fstream>
#include <iterator>
#include <sstream>

#include "instrumented_trainer/setup/text.hpp"

namespace ampscope::trainer {
namespace {

/// A column of "-" has none.
template <typename Number>
std::vector<Number> numbers_in(const std::string& column) {
  std::istringstream words(column);
  return {std::istream_iterator<Number>(words), std::istream_iterator<Number>()};
}

std::vector<int> first_steps_of_spikes(const std::vector<double>& losses) {
  LossWatch watch;
  std::vector<int> steps;
  bool stood_out = false;
  for (std::size_t index = 0; index < losses.size(); ++index) {
    const bool stands_out = watch.stands_out(losses[index]);
    if (stands_out && !stood_out) steps.push_back(static_cast<int>(index) + 1);
    stood_out = stands_out;
  }
  return steps;
}

TEST(LossWatch, GivesTheAnswersOfTheSharedVectors) {
  std::ifstream file(SPIKE_VECTORS);
  int curves = 0;
  for (std::string line; std::getline(file, line);) {
    if (line.starts_with('#')) continue;
    const std::vector<std::string> columns = split(line, '\t');
    EXPECT_EQ(first_steps_of_spikes(numbers_in<double>(columns.at(3))), numbers_in<int>(columns.at(2)))
        << columns[0];
    ++curves;
  }
  EXPECT_GT(curves, 10);
}

}  // namespace
}  // namespace ampscope::trainer
