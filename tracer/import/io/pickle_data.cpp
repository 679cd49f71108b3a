#include "tracer/import/io/pickle_data.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <unordered_map>
#include <vector>

#include "tracer/records/sink.hpp"
#include "tracer/records/text.hpp"

namespace ampscope::import {
namespace {

constexpr int kDeepest = 32;
constexpr std::size_t kMostValues = 20'000'000;
/// A few kilobytes of gzip can hold millions of values. A real dump has a few for each byte of its file.
constexpr std::size_t kValuesOfAnyFile = 1'000'000;
constexpr std::size_t kMostValuesForAByte = 20;
/// A value may be named many times, so a small pickle can stand for a vast one. Real dumps grow tenfold.
constexpr std::size_t kMostGrowth = 200;
constexpr std::size_t kMostBytes = std::size_t{1} << 30;

/// The names are those of Python's pickletools.
enum class Opcode : unsigned char {
  mark = '(',
  empty_tuple = ')',
  stop = '.',
  binfloat = 'G',
  binint = 'J',
  binint1 = 'K',
  binint2 = 'M',
  none = 'N',
  binstring = 'T',
  short_binstring = 'U',
  binunicode = 'X',
  empty_list = ']',
  append = 'a',
  appends = 'e',
  binget = 'h',
  long_binget = 'j',
  binput = 'q',
  long_binput = 'r',
  setitem = 's',
  tuple = 't',
  setitems = 'u',
  empty_dict = '}',
  proto = 0x80,
  tuple1 = 0x85,
  tuple2 = 0x86,
  tuple3 = 0x87,
  newtrue = 0x88,
  newfalse = 0x89,
  long1 = 0x8a,
  short_binunicode = 0x8c,
  memoize = 0x94,
  frame = 0x95,
};

/// Those that import, call or look up something.
constexpr std::string_view kOpcodesOfCode = "cRbioPQ\x81\x82\x83\x84\x92\x93";

using Node = Pickle::Node;

std::string quoted(std::string_view text) {
  std::string json = "\"";
  for (const char each : text) {
    if (each == '"' || each == '\\' || static_cast<unsigned char>(each) < ' ') {
      json += fmt::format("\\u{:04x}", static_cast<int>(each));
    } else {
      json += each;
    }
  }
  return json + '"';
}

std::size_t most_values_for(std::size_t file_size) {
  return std::clamp(kMostValuesForAByte * file_size, kValuesOfAnyFile, kMostValues);
}

[[noreturn]] void too_large(const std::string& path) {
  throw InputError(path,
                   "is a pickle that is far larger or nested far deeper than any flight recorder's dump or "
                   "memory snapshot. Leave it out.");
}

class Machine {
 public:
  Machine(std::string_view pickle, const std::string& path, std::size_t file_size)
      : rest_(pickle), path_(path), most_values_(most_values_for(file_size)) {}

  /// The last of the nodes is the whole.
  std::vector<Node> run() && {
    for (Opcode opcode = take_opcode(); opcode != Opcode::stop; opcode = take_opcode()) {
      if (!push_scalar(opcode) && !build(opcode) && !remember(opcode)) refuse(static_cast<char>(opcode));
    }
    if (is_pickle(rest_))
      throw InputError(
          path_,
          "holds several dumps, one after another. Pass each rank's file separately, or pack them with tar.");
    nodes_.push_back(Node(nodes_[top()]));
    return std::move(nodes_);
  }

 private:
  [[noreturn]] void damaged() const {
    throw InputError(path_, "is a pickle that is cut off or damaged. Copy it again.");
  }

  [[noreturn]] void refuse(char opcode) const {
    if (!contains(kOpcodesOfCode, {&opcode, 1})) damaged();
    throw InputError(path_,
                     "is a pickle that names Python code to run, which a flight recorder's dump or a memory "
                     "snapshot never does. "
                     "Nothing was run. Give the file that PyTorch wrote.");
  }

  std::string_view take(std::uint64_t bytes) {
    if (bytes > rest_.size()) damaged();
    const std::string_view taken = rest_.substr(0, bytes);
    rest_.remove_prefix(bytes);
    return taken;
  }

  std::uint64_t take_unsigned(std::size_t bytes) {
    std::uint64_t value = 0;
    for (int shift = 0; const char each : take(bytes)) {
      value |= std::uint64_t{static_cast<unsigned char>(each)} << shift;
      shift += 8;
    }
    return value;
  }

  Opcode take_opcode() { return static_cast<Opcode>(take_unsigned(1)); }

  /// Nothing that is read from a dump needs more than 64 bits.
  std::string take_signed(std::size_t bytes) {
    if (bytes > sizeof(std::int64_t)) {
      take(bytes);
      return "null";
    }
    const std::size_t spare = bytes == 0 ? 0 : 64 - 8 * bytes;
    return std::to_string(static_cast<std::int64_t>(take_unsigned(bytes) << spare) >> spare);
  }

  bool push(Node node) {
    if (nodes_.size() == most_values_) too_large(path_);
    stack_.push_back(static_cast<std::uint32_t>(nodes_.size()));
    nodes_.push_back(std::move(node));
    return true;
  }

  std::uint32_t top() const {
    if (stack_.empty()) damaged();
    return stack_.back();
  }

  std::vector<std::uint32_t> pop(std::size_t count) {
    if (count > stack_.size()) damaged();
    std::vector<std::uint32_t> values(stack_.end() - static_cast<std::ptrdiff_t>(count), stack_.end());
    stack_.resize(stack_.size() - count);
    return values;
  }

  std::vector<std::uint32_t> pop_to_mark() {
    if (marks_.empty()) damaged();
    const std::size_t mark = marks_.back();
    marks_.pop_back();
    return pop(stack_.size() - mark);
  }

  bool extend(Node::Kind kind, const std::vector<std::uint32_t>& values) {
    Node& node = nodes_[top()];
    if (node.kind != kind || (kind == Node::Kind::dictionary && values.size() % 2 != 0)) damaged();
    node.members.insert(node.members.end(), values.begin(), values.end());
    return true;
  }

  bool push_scalar(Opcode opcode) {
    using enum Opcode;
    switch (opcode) {
      case none:
        return push({.text = "null"});
      case newtrue:
        return push({.text = "true"});
      case newfalse:
        return push({.text = "false"});
      case binint1:
        return push({.text = std::to_string(take_unsigned(1))});
      case binint2:
        return push({.text = std::to_string(take_unsigned(2))});
      case binint:
        return push({.text = take_signed(4)});
      case long1:
        return push({.text = take_signed(take_unsigned(1))});
      case binfloat: {
        const auto value = std::bit_cast<double>(__builtin_bswap64(take_unsigned(8)));
        return push({.text = std::isfinite(value) ? fmt::format("{:e}", value) : "null"});
      }
      case binstring:
      case binunicode:
        return push({Node::Kind::text, std::string(take(take_unsigned(4)))});
      case short_binstring:
      case short_binunicode:
        return push({Node::Kind::text, std::string(take(take_unsigned(1)))});
      default:
        return false;
    }
  }

  bool build(Opcode opcode) {
    using enum Opcode;
    using enum Node::Kind;
    switch (opcode) {
      case mark:
        marks_.push_back(stack_.size());
        return true;
      case empty_list:
      case empty_tuple:
        return push({list});
      case empty_dict:
        return push({dictionary});
      case tuple:
        return push({list, {}, pop_to_mark()});
      case tuple1:
        return push({list, {}, pop(1)});
      case tuple2:
        return push({list, {}, pop(2)});
      case tuple3:
        return push({list, {}, pop(3)});
      case append:
        return extend(list, pop(1));
      case appends:
        return extend(list, pop_to_mark());
      case setitem:
        return extend(dictionary, pop(2));
      case setitems:
        return extend(dictionary, pop_to_mark());
      default:
        return false;
    }
  }

  bool remember(Opcode opcode) {
    using enum Opcode;
    if (opcode == proto || opcode == frame) {
      take(opcode == proto ? 1 : 8);
    } else if (opcode == binput || opcode == long_binput || opcode == memoize) {
      if (memo_.size() == most_values_) too_large(path_);
      const std::uint64_t key = opcode == memoize ? memo_.size() : take_unsigned(opcode == binput ? 1 : 4);
      memo_[key] = top();
    } else if (opcode == binget || opcode == long_binget) {
      const auto found = memo_.find(take_unsigned(opcode == binget ? 1 : 4));
      if (found == memo_.end()) damaged();
      if (++references_ > 4 * most_values_) too_large(path_);
      stack_.push_back(found->second);
    } else {
      return false;
    }
    return true;
  }

  std::string_view rest_;
  const std::string& path_;
  std::size_t most_values_;
  std::size_t references_ = 0;
  std::vector<Node> nodes_;
  std::vector<std::uint32_t> stack_;
  std::vector<std::size_t> marks_;
  std::unordered_map<std::uint64_t, std::uint32_t> memo_;
};

class JsonText {
 public:
  JsonText(const Pickle& pickle, const std::string& path, std::size_t most_bytes)
      : pickle_(pickle), path_(path), most_bytes_(most_bytes) {}

  std::string take() && {
    write(pickle_.root(), 0);
    return std::move(json_);
  }

 private:
  void write(const Node& node, int depth) {
    if (depth > kDeepest || json_.size() > most_bytes_) too_large(path_);
    const bool is_dictionary = node.kind == Node::Kind::dictionary;
    if (!is_dictionary && node.kind != Node::Kind::list) {
      json_ += node.kind == Node::Kind::text ? quoted(node.text) : node.text;
      return;
    }
    json_ += is_dictionary ? '{' : '[';
    for (std::size_t place = 0; place < node.members.size(); ++place) {
      const Node& member = pickle_[node.members[place]];
      const bool is_key = is_dictionary && place % 2 == 0;
      if (place > 0) json_ += is_dictionary && !is_key ? ':' : ',';
      if (is_key && member.kind != Node::Kind::text) {
        json_ += quoted(member.text);
      } else {
        write(member, depth + 1);
      }
    }
    json_ += is_dictionary ? '}' : ']';
  }

  const Pickle& pickle_;
  const std::string& path_;
  std::size_t most_bytes_;
  std::string json_;
};

}  // namespace

bool is_pickle(std::string_view head) {
  return head.size() > 2 && static_cast<Opcode>(head[0]) == Opcode::proto && head[1] >= 2 && head[1] <= 5;
}

Pickle::Pickle(std::string_view bytes, const std::string& path, std::size_t file_size)
    : nodes_(Machine(bytes, path, file_size).run()) {}

const Node& Pickle::member(const Node& dictionary, std::string_view key) const {
  // A dictionary that is read by its keys has a few dozen, and a search must not go on through millions.
  constexpr std::size_t kMostMembers = 128;
  static const Node kNothing;
  const std::size_t end =
      dictionary.kind == Node::Kind::dictionary ? std::min(dictionary.members.size(), kMostMembers) : 0;
  for (std::size_t place = 0; place < end; place += 2) {
    if (nodes_[dictionary.members[place]].text == key) return nodes_[dictionary.members[place + 1]];
  }
  return kNothing;
}

std::string pickle_as_json(std::string_view pickle, const std::string& path, std::size_t file_size) {
  const std::size_t most_bytes =
      std::min({kMostBytes, kMostGrowth * pickle.size(), kMostGrowth / 2 * most_values_for(file_size)});
  return JsonText(Pickle(pickle, path, file_size), path, most_bytes).take();
}

}  // namespace ampscope::import
